"""Ten times the photos, through catalog, split, a tiny frozen backbone, its head and the test, with its intervals.

Each size runs in a new process with empty caches. Imports are off the clock, as a fixed cost would flatter the ratio.
"""

from pathlib import Path

from benchmarks.measuring import scratch, seconds, with_peak_memory
from benchmarks.photos import blotches, write_photos
from benchmarks.rows import Row
from lib.data.catalog import load_catalog
from lib.data.splits import split_catalog
from lib.engine.classification import outputs
from lib.engine.recipe import Data
from lib.engine.store import train_one
from lib.scores import msp
from lib.system.workspace import Workspace
from lib.training.presets import OPEN_SET
from lib.trials import arm, summary

FACTOR, LIMIT_GB = 10, 6.0


def run(photos: int = 80_000, classes: int = 200) -> list[Row]:
    (few, _), (many, peak_gb) = (_measured(count, classes) for count in (photos // FACTOR, photos))
    name = f"time for {photos:,} photos over {photos // FACTOR:,}"
    return [
        Row(name, many / few, FACTOR, "times", f"linear growth ({many:.1f} s over {few:.1f} s)", False),
        Row(f"peak memory for {photos:,} photos", peak_gb, LIMIT_GB, "GB", "limit", False),
    ]


def _measured(photos: int, classes: int) -> tuple[float, float]:
    with scratch() as folder:
        return with_peak_memory(_timed_study, write_photos(folder / "photos", photos, classes, blotches))


def _timed_study(source: Path) -> float:
    with scratch() as folder:  # a fork server's child has the server's environment, not ours
        return seconds(_study, source, Workspace.at(folder))


def _study(source: Path, workspace: Workspace) -> None:
    split = split_catalog(load_catalog(source), 0)
    recipe = OPEN_SET["smoke"](Data(split.rows, split.known), 0)
    train_one(recipe, workspace)
    test = outputs(recipe, split.test, workspace)
    summary(arm(recipe, split.test, method="baseline").trials(test.logits, msp(test, test)))
