"""The `carstudy` command. Each subcommand imports what it needs, so that `--help` answers at once."""

import gc
import json
import os
import re
import sys
from argparse import ArgumentParser, ArgumentTypeError, Namespace
from collections.abc import Callable
from pathlib import Path
from typing import Any

_OPTIONS = {
    "--data": ("SOURCE", "a folder, a CSV, a public data set or hf:owner/name (default: the built-in rendered set)"),
    "--web": ("SOURCE", "the web photos of a cross-domain experiment"),
    "--preset": ("P", "smoke, quick, full or paper (default: full with CUDA, else quick)"),
    "--device": ("D", "cpu, cuda, cuda:1 or mps (default: the best one present)"),
    "--level": ("L", "which level of nested class names is the class, such as make"),
    "--track-pattern": ("REGEX", "finds the track in a photo's path"),
    "--camera-pattern": ("REGEX", "finds the camera in a photo's path"),
    "--detector": ("NAME", "crop each photo to the vehicle that this detector finds"),
}
_SHORTCUTS = ("data", "web", "preset", "device")


def _given(arguments: Namespace, *names: str) -> dict[str, Any]:
    """Options that were left out are not passed on, so each default is stated once, where it is used."""
    return {name: value for name in names if (value := getattr(arguments, name)) is not None}


def _run(arguments: Namespace) -> int:
    from lib.cli.copies import renew_copies
    from lib.cli.jobs import plan
    from lib.system.files import default_out

    given = _given(arguments, *_SHORTCUTS, "out") | dict(arguments.parameters)
    out = Path(given.pop("out", "") or default_out()).expanduser().absolute()
    if empty := [name for name, *values in arguments.grid if not values]:
        raise ValueError(f"--grid {empty[0]} needs its values, as in `--grid preset quick full`.")
    renew_copies(add=False)
    jobs, left_out = plan(arguments.notebooks, given, {name: values for name, *values in arguments.grid})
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


def _check(arguments: Namespace) -> None:
    from lib.data.check import check_source, describe_check

    report = check_source(arguments.source, **_given(arguments, "level", "track_pattern", "camera_pattern"))
    print(json.dumps(report, indent=1) if arguments.json else describe_check(report))


def _cache(arguments: Namespace) -> None:
    from lib.cli.caches import clear_caches, describe_caches

    print(describe_caches())
    if arguments.clear:
        clear_caches()
        print("Cleared. Runs and results are kept.")


def _fit(arguments: Namespace) -> None:
    from lib.recogniser import fit
    from lib.study.parameters import read_value

    names = ("preset", "keep", "seed", "device", "level", "track_pattern", "camera_pattern", "detector")
    overrides = {name: read_value(text) for name, text in arguments.set}
    print(fit(arguments.source, arguments.out, overrides=overrides, **_given(arguments, *names)).summary())


def _predict(arguments: Namespace) -> None:
    # Importing torch makes many objects and no garbage. Searching them, now and at exit, would take a second.
    gc.disable()
    from lib.recogniser import Recogniser
    from lib.show.tables import as_csv

    gc.freeze()
    gc.enable()
    recogniser = Recogniser.load(arguments.model, arguments.device or "auto", mixed=arguments.mixed)
    sys.stdout.write(as_csv(recogniser.predict(arguments.paths, **_given(arguments, "track_pattern", "detector"))))


def _export(arguments: Namespace) -> None:
    from lib.recogniser import Recogniser

    target = Path(arguments.model) / "model.onnx"
    Recogniser.load(arguments.model, "cpu").export_onnx(target)
    print(target)


def _report(arguments: Namespace) -> None:
    from lib.show.report import write_report
    from lib.system.files import default_out

    print(write_report(Path(arguments.folder or default_out()).expanduser()))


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
        own = commands.add_parser(action.__name__[1:], help=purpose, description=purpose, allow_abbrev=False)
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

    add = command(_check, "find what is wrong with a source, before any training", *reading)
    add("source", metavar="SOURCE")
    add("--json", action="store_true", help="the full report, as JSON")

    add = command(_fit, "train a recogniser on a source", "--preset", "--device", *reading, "--detector")
    add("source", metavar="SOURCE")
    add("--out", required=True, metavar="MODEL", help="the folder to save it in")
    add("--keep", type=float, metavar="SHARE", help="the share of known vehicles to accept (default: 0.95)")
    add("--seed", type=int, metavar="N")
    add("--set", help="a recipe setting, as `--set epochs 10`", **pair)

    add = command(_predict, "name the vehicles in photos, as CSV", "--device", "--track-pattern", "--detector")
    add("model", metavar="MODEL")
    add("paths", nargs="+", metavar="PATH", help="photos or folders")
    add("--mixed", action="store_true", help="16-bit arithmetic where the device has it")

    command(_export, "write a recogniser as MODEL/model.onnx")("model", metavar="MODEL")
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
