"""Commands beside another busy process, as on a laptop with a browser. Each starts with the same caches."""

import os
import shutil
import subprocess
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from pathlib import Path
from unittest.mock import patch

import numpy as np

from benchmarks.measuring import carstudy, scratch, seconds
from benchmarks.photos import write_photos
from benchmarks.rows import Row
from lib.system.processes import core_count
from lib.training.presets import DINO_SMALL

BUSY_LIMIT, IDLE_LIMIT = 2, 1.05
STOCK_WAITING = {"GOMP_SPINCOUNT": "300000", "KMP_BLOCKTIME": "200"}  # OpenMP's own defaults
TURNS, PHOTOS = 2, 160


@contextmanager
def neighbours() -> Iterator[None]:
    """They take half of the cores."""
    spinning = [subprocess.Popen([sys.executable, "-c", "while True: pass"]) for _ in range(max(core_count() // 2, 1))]
    try:
        yield
    finally:
        for process in spinning:
            process.kill()
            process.wait()


def run(preset: str = "quick", names: Sequence[str] = ("run alpha_sweep", "fit", "predict")) -> list[Row]:
    rows = []
    with scratch() as folder:
        out, model, cache = folder / "out", folder / "model", Path(os.environ["CARSTUDY_CACHE"])
        # The small backbone is the harder case: its threads meet more often.
        small = ("--set", "backbone", DINO_SMALL, "--set", "steps", "3") if preset == "quick" else ()
        fitting = ("fit", "rendered:tiny", "--preset", preset, "--sharp-only", *small, "--out")
        carstudy(*fitting, model)
        commands: dict[str, tuple[str | Path, ...]] = {
            "predict": ("predict", model, write_photos(folder / "photos", PHOTOS, 4)),
            "fit": (*fitting, out),
            "run alpha_sweep": ("run", "alpha_sweep", "--preset", preset, "-p", "seeds", "0", "--out", out),
        }

        def timed(name: str, environment: Mapping[str, str], crowded: bool = False) -> float:
            for runs in (out, cache / "fitting"):
                shutil.rmtree(runs, ignore_errors=True)
            with patch.dict(os.environ, environment), neighbours() if crowded else nullcontext():
                return seconds(carstudy, *commands[name])

        for name in names:
            timed(name, {})  # it fills the caches of photos and features
            # They take turns and each keeps its best, as a shared machine's own speed drifts.
            turns = [(timed(name, STOCK_WAITING), timed(name, {}), timed(name, {}, True)) for _ in range(TURNS)]
            print(f"{name}, seconds when spinning, idle and busy: {np.round(turns, 1).tolist()}", file=sys.stderr)
            stock, idle, busy = map(min, zip(*turns, strict=True))
            rows += [
                Row(f"{name}, beside a busy process", busy, idle, "s", f"idle (limit: {1 / BUSY_LIMIT:.2f})", False),
                Row(f"{name}, idle", idle, stock, "s", f"threads that spin (limit: {1 / IDLE_LIMIT:.2f})", False),
            ]
    return rows
