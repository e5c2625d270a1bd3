"""Listing a tree with the shape of CompCars' web part. Its files are empty and new, so the system has them cached."""

import time
from pathlib import Path

import numpy as np
from scipy.io import savemat

from benchmarks.measuring import scratch
from benchmarks.rows import Row
from lib.data.sources import list_source

MAKES, MODELS, YEARS = 163, 1716, ("2012", "2013", "2014")
LIMIT_SECONDS = 10.0


def run(files: int = 137_000) -> list[Row]:
    with scratch() as folder:
        _write_tree(folder / "data", files)
        started = time.perf_counter()
        listed = len(list_source(folder / "data"))
        took = time.perf_counter() - started
    return [Row(f"listing {listed:,} CompCars files", took, LIMIT_SECONDS, "s", "limit", False)]


def _write_tree(root: Path, files: int) -> None:
    (root / "misc").mkdir(parents=True)
    names = {
        f"{kind}_names": np.array([[f"{kind} {number}"] for number in range(count)], object)
        for kind, count in (("make", MAKES), ("model", MODELS))
    }
    savemat(root / "misc/make_model_name.mat", names)
    for model in range(min(MODELS, files)):
        years = [root / f"image/{model % MAKES + 1}/{model + 1}/{year}" for year in YEARS]
        for year in years:
            year.mkdir(parents=True)
        for turn, number in enumerate(range(model, files, MODELS)):
            (years[turn % len(years)] / f"{number:014x}.jpg").write_bytes(b"")
