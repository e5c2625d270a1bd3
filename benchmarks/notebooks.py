"""The demo from cold, each notebook again with its runs stored, and every control of its widgets.

Pretrained weights come from the usual hub cache, so their download counts only if it has never been made. If
CARSTUDY_BENCHMARK_OUT names a results folder that holds a demo, a copy of it and the user's own cache stand in for
the cold pass.
"""

import json
import os
import shutil
import sys
import time
from collections.abc import Sequence
from pathlib import Path

import nbformat
import torch

from benchmarks.measuring import carstudy, scratch, seconds
from benchmarks.photos import scene
from benchmarks.rows import Row
from lib.cli.jobs import Job, plan
from lib.models.arithmetic import half_type

FIRST_FIGURE_MINUTES, FIRST_PAPER_MINUTES, STORED_SECONDS, REDRAW_MS = 2.0, 5.0, 10.0, 200.0
FIRST_PAPER = {"label_smoothing", "alpha_sweep", "open_set_scores", "architectures", "scaling"}
UPLOAD_SIZE = (4032, 3024)  # a phone's photo


def run(notebooks: Sequence[str] = (), options: Sequence[str] = ()) -> list[Row]:
    """`notebooks` and `options` are as for `carstudy run`; the default is all of them, as in `make demo`."""
    jobs, _ = plan(list(notebooks), {}, {})
    demo = os.environ.get("CARSTUDY_BENCHMARK_OUT")
    with scratch(private_cache=not demo) as folder:
        out, upload = folder / "out", folder / "upload.jpg"
        if demo:
            _copy_demo(Path(demo).expanduser().absolute(), out)
        rows = [] if demo else _cold([str(job.notebook.absolute()) for job in jobs], options, out)
        scene(0, UPLOAD_SIZE).save(upload, quality=90)
        again = [row for job in jobs for row in _stored(job, options, out, upload)]
    for unit, name in (("s", "slowest notebook with its runs stored"), ("ms", "slowest widget change")):
        if alike := [row for row in again if row.unit == unit]:
            worst = max(alike, key=lambda row: row.ours)
            rows += [Row(name, worst.ours, worst.baseline, unit, "limit", False), *alike]
    return rows


def _copy_demo(demo: Path, out: Path) -> None:
    """The executed copies, with their extra cell, must not replace the user's notebooks."""
    if not any(demo.glob("*/study.json")):
        raise FileNotFoundError(f"{demo} holds no demo. Run `carstudy run --out` there, or unset the variable.")
    shutil.copytree(demo, out, ignore=shutil.ignore_patterns("runs", "earlier", "failed"))
    if (demo / "runs").exists():
        (out / "runs").symlink_to(demo / "runs")


def _cold(notebooks: Sequence[str], options: Sequence[str], out: Path) -> list[Row]:
    started = time.time()
    total = seconds(carstudy, "run", *notebooks, "--out", out, "--jobs", "2", *options)
    first = min(figure.stat().st_mtime for figure in out.glob("*/*.png")) - started
    limit = 20.0 if half_type(torch.device("cpu")) else 30.0
    ended = {record.parent.name: record.stat().st_mtime - started for record in out.glob("*/study.json")}
    for name in sorted(ended, key=ended.__getitem__):
        print(f"From cold, {name} ended after {ended[name]:.0f} s", file=sys.stderr)
    rows = [
        Row(f"demo from cold, {len(notebooks)} notebooks", total / 60, limit, "min", "limit", False),
        Row("demo from cold, first figure", first / 60, FIRST_FIGURE_MINUTES, "min", "limit", False),
    ]
    if ended.keys() >= FIRST_PAPER:
        paper = max(ended[name] for name in FIRST_PAPER)
        rows.append(Row("demo from cold, first paper", paper / 60, FIRST_PAPER_MINUTES, "min", "limit", False))
    return rows


def _stored(job: Job, options: Sequence[str], out: Path, upload: Path) -> list[Row]:
    """The whole command's time, less that of the added cell, and the slowest redraw that the cell met."""
    copy, report = out.parent / job.notebook.name, out.parent / f"{job.name}.json"
    notebook = nbformat.read(job.notebook, as_version=4)
    cell = (
        f"import sys; sys.path.append({str(Path(__file__).parent.parent)!r})\n"
        f"import benchmarks.controls; benchmarks.controls.report({str(upload)!r}, {str(report)!r})"
    )
    notebook.cells.append(nbformat.v4.new_code_cell(cell))
    nbformat.write(notebook, copy)
    total = seconds(carstudy, "run", copy, "--out", out, *options)
    moved = json.loads(report.read_bytes())
    rows = [Row(f"{job.name}, runs stored", total - moved["seconds"], STORED_SECONDS, "s", "limit", False)]
    if changes := moved["changes"]:
        slowest, control = max(changes)
        name = f"{job.name}, slowest of {len(changes)} widget changes ({control})"
        rows.append(Row(name, 1000 * slowest, REDRAW_MS, "ms", "limit", False))
    return rows
