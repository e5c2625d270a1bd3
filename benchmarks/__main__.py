"""python -m benchmarks [NAME...] [--json]"""

import json
import os
import platform
import sys
import traceback
from argparse import ArgumentParser
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from dataclasses import asdict
from importlib import import_module
from importlib.metadata import version
from pathlib import Path

import torch

from benchmarks.rows import Row
from lib.models.arithmetic import half_type
from lib.system.processes import core_count

NAMES = ("training", "feed", "accuracy", "scores", "listing", "commands", "after_fit", "busy", "scale", "notebooks")


def machine() -> str:
    described = Path("/proc/cpuinfo")
    lines = described.read_text().splitlines() if described.exists() else []
    processor = next((line.partition(": ")[2] for line in lines if line.startswith("model name")), platform.machine())
    half = "with" if half_type(torch.device("cpu")) else "without"
    card = torch.cuda.get_device_name() if torch.cuda.is_available() else "no CUDA"
    versions = ", ".join(f"{name} {version(name)}" for name in ("torch", "timm", "pillow"))
    return (
        f"{processor} {half} bfloat16, {core_count()} cores, {torch.get_num_threads()} threads; {card}\n"
        f"{platform.system()}, Python {platform.python_version()}, {versions}"
    )


def table(rows: list[Row]) -> str:
    width = max(len(name) for name in ("name", *(row.name for row in rows)))
    lines = [f"{'name':<{width}}  {'ours':>9}  {'baseline':>9}  {'ratio':>7}  {'unit':<8}  against"]
    lines += [
        f"{row.name:<{width}}  {row.ours:>9.4g}  {row.baseline:>9.4g}  {row.ratio:>7.2f}  {row.unit:<8}  {row.against}"
        for row in rows
    ]
    return "\n".join(lines)


@contextmanager
def _stdout_kept_clear() -> Iterator[None]:
    """The descriptor is turned too, for the sake of compilers and child processes."""
    kept = os.dup(1)
    os.dup2(2, 1)
    try:
        with redirect_stdout(sys.stderr):
            yield
    finally:
        os.dup2(kept, 1)
        os.close(kept)


def main(argv: list[str] | None = None) -> int:
    parser = ArgumentParser(prog="python -m benchmarks", description="A ratio above 1 means that we lead.")
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"{', '.join(NAMES)} (default: all)")
    parser.add_argument("--json", action="store_true", help="print the rows as a list of objects")
    arguments = parser.parse_args(argv)
    if unknown := [name for name in arguments.names if name not in NAMES]:
        parser.error(f"There is no benchmark {unknown[0]!r}. Choose from: {', '.join(NAMES)}.")
    rows: list[Row] = []
    failed = []
    with _stdout_kept_clear():
        print(machine())
        for name in arguments.names or NAMES:
            print(f"Measuring {name}", flush=True)
            try:
                rows += import_module(f"benchmarks.{name}").run()
            except Exception:
                traceback.print_exc()
                failed.append(name)
    print(json.dumps([asdict(row) | {"ratio": row.ratio} for row in rows], indent=1) if arguments.json else table(rows))
    if failed:
        print(f"These benchmarks failed: {', '.join(failed)}.", file=sys.stderr)
    return int(bool(failed))


if __name__ == "__main__":
    sys.exit(main())
