"""The `carstudy` command. Each subcommand imports what it needs, so that `--help` answers at once."""

import io
import json
import os
import re
import sys
from argparse import ArgumentParser, ArgumentTypeError, Namespace
from collections.abc import Callable
from pathlib import Path
from typing import Any

from lib.cli import models
from lib.cli.models import given

_OPTIONS = {
    "--data": ("SOURCE", "a folder, a CSV, a public data set or hf:owner/name (default: the built-in rendered set)"),
    "--web": ("SOURCE", "web photos of the same classes"),
    "--preset": ("P", "smoke, quick, full or paper (default: quick)"),
    "--device": ("D", "cpu, cuda, cuda:1 or mps (default: the best one present)"),
    "--level": ("L", "which level of nested class names is the class, such as make"),
    "--track-pattern": ("REGEX", "finds the track in a photo's path"),
    "--camera-pattern": ("REGEX", "finds the camera in a photo's path"),
    "--detector": ("NAME", "crop each photo to the vehicle that this detector finds"),
}
_SHORTCUTS = ("data", "web", "preset", "device")


def _run(arguments: Namespace) -> int:
    from lib.cli.copies import renew_copies
    from lib.cli.jobs import plan
    from lib.system.files import default_out

    chosen = given(arguments, *_SHORTCUTS, "out") | dict(arguments.parameters)
    out = Path(chosen.pop("out", "") or default_out()).expanduser().absolute()
    if empty := [name for name, *values in arguments.grid if not values]:
        raise ValueError(f"--grid {empty[0]} needs its values, as in `--grid preset quick full`.")
    renew_copies(add=False)
    jobs, left_out = plan(arguments.notebooks, chosen, {name: values for name, *values in arguments.grid})
    if arguments.slurm and arguments.executor not in (None, "slurm"):
        raise ValueError(f"--slurm does not go with --executor {arguments.executor}.")
    settings = {
        "CARSTUDY_EXECUTOR": "slurm" if arguments.slurm else arguments.executor,
        "CARSTUDY_SLURM": arguments.slurm and json.dumps(dict(arguments.slurm)),
        "CARSTUDY_PER_GPU": arguments.per_gpu,
    }
    # papermill would take a second to load these, for cloud storage and for URLs in schemas. It does without them.
    unused = {"azure", "boto3", "gcsfs", "github", "pyarrow", "rfc3987_syntax"} - sys.modules.keys()
    sys.modules.update(dict.fromkeys(unused))  # type: ignore[arg-type]
    from lib.cli.runner import Runner

    for name in unused:
        del sys.modules[name]
    settings = {name: str(value) for name, value in settings.items() if value}
    runner = Runner(out, arguments.jobs, arguments.dry_run, settings)
    outcomes = runner.run(jobs)
    print(runner.summary(outcomes, left_out))
    return int(any(outcome.error for outcome in outcomes))


def _lab(arguments: Namespace) -> None:
    from jupyterlab.labapp import LabApp

    from lib.cli.copies import renew_copies
    from lib.cli.lab import lab_arguments

    LabApp.launch_instance(lab_arguments(renew_copies(add=True), arguments.further))


def _cache(arguments: Namespace) -> None:
    from lib.cli.caches import clear_caches, describe_caches

    print(describe_caches())
    if arguments.clear:
        clear_caches()
        print("Cleared. Runs and results are kept.")


def _report(arguments: Namespace) -> None:
    from lib.show.report import write_report
    from lib.system.files import default_out

    print(write_report(Path(arguments.folder or default_out()).expanduser()))


def _runs(arguments: Namespace) -> None:
    from lib.cli.runs import describe_runs

    print(describe_runs(arguments.folder or ""))


def _count(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise ArgumentTypeError(f"wants a whole number from 1, not {text!r}")
    return int(text)


def _key_and_value(text: str) -> list[str]:
    if "=" not in text:
        raise ArgumentTypeError(f"wants KEY=VALUE, as in partition=gpu, not {text!r}")
    return text.split("=", 1)


def make_parser() -> ArgumentParser:
    parser = ArgumentParser(prog="carstudy", description="A study kit for fine-grained and open-set car recognition.")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    def command(action: Callable[[Namespace], int | None], purpose: str, *options: str) -> Callable[..., Any]:
        own = commands.add_parser(action.__name__.lstrip("_"), help=purpose, description=purpose, allow_abbrev=False)
        own.set_defaults(action=action)
        own._negative_number_matcher = re.compile(r"-\.?(\d|inf$)")  # -inf and -1e-3 are values, not options
        for option in options:
            own.add_argument(option, metavar=_OPTIONS[option][0], help=_OPTIONS[option][1])
        return own.add_argument

    repeated: dict[str, Any] = {"action": "append", "default": []}
    pair = repeated | {"nargs": 2, "metavar": ("NAME", "VALUE")}
    reading = ("--level", "--track-pattern", "--camera-pattern")

    add = command(_run, "execute notebooks and save their results", *(f"--{name}" for name in _SHORTCUTS))
    add("notebooks", nargs="*", metavar="NOTEBOOK", help="a name, FILE.ipynb or FILE.yaml (default: all, in order)")
    add("--out", metavar="DIR", help="the results folder (default: results/local)")
    add("-p", dest="parameters", help="a notebook's parameter, or an input of a YAML file", **pair)
    add("--grid", nargs="+", metavar=("NAME", "VALUE"), help="run once for each value", **repeated)
    add("--dry-run", action="store_true", help="list what is stored and what would be trained next")
    add("--jobs", type=_count, default=1, metavar="N", help="notebooks at a time (default: 1)")
    add("--executor", choices=("inline", "gpus", "slurm"), help="where runs train (default: gpus if there are several)")
    add("--per-gpu", type=_count, metavar="N", help="runs that share one GPU (default: 1)")
    add("--slurm", type=_key_and_value, metavar="KEY=VALUE", help="an sbatch option, as partition=gpu", **repeated)

    command(_lab, "open the notebooks in JupyterLab, which gets any further arguments")

    mixed = {"action": "store_true", "help": "16-bit arithmetic where the device has it"}
    add = command(
        models.check, "find what is wrong with a source, before any training", *reading, "--preset", "--device"
    )
    add("source", metavar="SOURCE")
    add("--labels", action="store_true", help="also rank the photos that are probably mislabelled or no vehicle")
    add("--sheet", metavar="FILE", help="where their contact sheet goes (default: results/local/suspect-labels.jpg)")
    add("--json", action="store_true", help="the full report, as JSON")

    add = command(models.fit, "train a recogniser on a source", "--web", "--preset", "--device", *reading, "--detector")
    add("source", metavar="SOURCE")
    add("--out", required=True, metavar="MODEL", help="the folder to save it in")
    add("--keep", type=float, metavar="SHARE", help="the share of known vehicles to accept (default: 0.95)")
    add("--small", action="store_true", help="distil it into a quicker backbone, for live cameras")
    add("--sharp-only", action="store_true", help="save time, and leave out the expert for small photos")
    add("--seed", type=int, metavar="N")
    add("--set", help="a recipe setting, as `--set epochs 10`", **pair)

    def on_model(action: Callable[[Namespace], None], purpose: str, *options: str) -> Callable[..., Any]:
        add = command(action, purpose, "--device", *options)
        add("model", metavar="MODEL")
        add("--mixed", **mixed)
        return add

    add = on_model(models.predict, "name the vehicles in photos, as CSV", "--track-pattern", "--detector")
    add("paths", nargs="+", metavar="PATH", help="photos or folders")
    add("--largest", action="store_true", help="with a detector, keep each photo's largest vehicle alone")
    add("--json", action="store_true", help="a line of JSON for each row, with names and paths exactly as they are")

    add = on_model(
        models.evaluate, "measure a model on labelled photos, beside what it promised", *reading, "--detector"
    )
    add("source", metavar="SOURCE", help="a class that the model does not know is an unknown")
    add("--json", action="store_true", help="all figures and tables, as JSON")

    add = on_model(models.calibrate, "set a model's threshold on your own photos", *reading, "--detector")
    add("source", metavar="SOURCE", help="a class that the model does not know is an unknown")
    add("--out", required=True, metavar="MODEL", help="the folder for the new model")
    add("--keep", type=float, metavar="SHARE", help="the share of known vehicles to accept")
    add("--let-through", type=float, metavar="SHARE", help="or the most of the unknown ones to accept")

    add = on_model(models.enrol, "add classes from a few photos each, without training", *reading, "--detector")
    add("source", metavar="SOURCE")
    add("--out", required=True, metavar="MODEL", help="the folder for the new model")
    add("--refuse", action="store_true", help="the source's classes are cars that must never pass as known")

    add = on_model(models.explain, "show why a photo gets its answer", "--level")
    add("photo", metavar="PHOTO")
    add("--source", metavar="SOURCE", help="the training photos, to show the nearest of them")
    add("--sheet", metavar="FILE", help="where the picture goes (default: results/local/explanation.jpg)")

    command(models.export, "write a recogniser as MODEL/model.onnx")("model", metavar="MODEL")
    command(_runs, "list the stored runs in words")("folder", nargs="?", metavar="DIR", help="(default: results/local)")
    add = command(_report, "gather a results folder into one HTML page")
    add("folder", nargs="?", metavar="DIR", help="(default: results/local)")
    add = command(_cache, "show what the caches take")
    add("--clear", action="store_true", help="remove them; runs and results are kept")
    return parser


def main(argv: list[str] | None = None) -> int:
    parser = make_parser()
    arguments, further = parser.parse_known_args(argv)
    if further and arguments.action is not _lab:
        parser.error(f"unrecognized arguments: {' '.join(further)}")
    arguments.further = further
    for stream in (sys.stdout, sys.stderr):  # Windows' own code page lacks most letters, and a file name may be no text
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(encoding="utf-8", errors="backslashreplace")
    # OpenMP reads this as torch loads, here and in each kernel. A thread that spins for long steals the core that
    # the thread it waits for needs, as soon as anything else runs.
    os.environ.setdefault("GOMP_SPINCOUNT", "1000")
    os.environ.setdefault("KMP_BLOCKTIME", "0")
    try:
        return arguments.action(arguments) or 0
    except BrokenPipeError:  # the reader has enough, as `head` does
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except (ValueError, OSError, MemoryError, FloatingPointError) as error:
        print(f"carstudy: {str(error) or type(error).__name__}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print("\ncarstudy: Interrupted. Finished runs are kept, and the same command resumes.", file=sys.stderr)
        return 130
