"""How good a recogniser is: `python -m benchmarks.recogniser PHOTOS SSB_FILE`. It needs Stanford Cars.

For each seed, `carstudy fit` starts from an empty cache on 70% of each SSB known class. The other 30% of every class
test it. Figures are in percent.
"""

import argparse
import os
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest.mock import patch

import numpy as np
import pandas as pd
import torch

from benchmarks.measuring import carstudy, seconds
from lib.data.cameras import Degrade, UnseenCamera
from lib.data.catalog import load_catalog
from lib.data.sources.stanford import ssb_classes
from lib.data.splits import Split, split_catalog
from lib.data.views import derive
from lib.metrics import calibration_error
from lib.recogniser import Recogniser, enrol, evaluate, suspect_labels
from lib.recogniser.looking import answers_on

FIGURES = ("accuracy", "auroc", "oscr", "knowns_kept", "unknowns_let_through")
ENROLLED_CLASSES, ENROLLED_PHOTOS, PLANTED, TIMED_PHOTOS = 49, 5, 0.05, 256
Figures = dict[str, float]


def fitted(split: Split, seed: int, model: Path, *options: str) -> float:
    """The minutes that the command takes."""
    listed = model.with_suffix(".csv")
    rows = split.rows[split.rows["side"] != "test"]
    rows[["path", "label"]].rename(columns={"label": "class"}).to_csv(listed, index=False)
    with patch.dict(os.environ, CARSTUDY_CACHE=f"{model}-cache"):
        return seconds(carstudy, "fit", listed, "--out", model, "--seed", str(seed), *options) / 60


def tested(model: Recogniser, rows: pd.DataFrame) -> Figures:
    found = evaluate(model, rows.assign(split="")).as_json()
    chances, scores = answers_on(model, rows)
    labels = torch.tensor(pd.Index(model.card.classes).get_indexer(rows["label"]))
    through = scores[labels < 0] >= scores[labels >= 0].quantile(0.05)
    return {name: found[name] for name in FIGURES} | {
        "let_through_at_95": 100 * float(through.double().mean()),
        "calibration_error": 100 * float(calibration_error(chances.amax(1), chances.argmax(1) == labels)),
    }


def enrolled(model: Recogniser, catalog: pd.DataFrame, split: Split, seed: int) -> Figures:
    """Each accuracy is among all classes, old and new."""
    others = catalog[~catalog["label"].isin(split.known) & ~catalog["group"].isin(split.test["group"])]
    new = np.random.default_rng(seed).choice(others["label"].unique(), ENROLLED_CLASSES, replace=False)
    more = enrol(model, others[others["label"].isin(new)].groupby("label").sample(ENROLLED_PHOTOS, random_state=seed))
    right = np.take(more.card.classes, answers_on(more, split.test)[0].argmax(1).numpy()) == split.test["label"]
    classes = {"accuracy": split.known, "accuracy_on_enrolled": new}
    return {name: 100 * right[split.test["label"].isin(own)].mean() for name, own in classes.items()}


def planted_labels_found(rows: pd.DataFrame, seed: int) -> Figures:
    dice, (codes, names) = np.random.default_rng(seed), pd.factorize(rows["label"])
    wrong = dice.choice(len(rows), round(PLANTED * len(rows)), replace=False)
    codes[wrong] = (codes[wrong] + dice.integers(1, len(names), len(wrong))) % len(names)
    suspects = suspect_labels(rows.assign(label=names[codes])).head(len(wrong))
    return {"planted_found": 100 * suspects["path"].isin(rows["path"].iloc[wrong]).mean()}


def measured(
    catalog: pd.DataFrame, split: Split, seed: int, folder: Path, small: bool
) -> Iterator[tuple[str, Figures]]:
    path = folder / f"{'small' if small else 'default'}-{seed}"
    timing = {} if path.exists() else {"fit_minutes": fitted(split, seed, path, *["--small"] * small)}
    model = Recogniser.load(path)
    paths = split.test["path"][split.test["width"] >= 128].head(TIMED_PHOTOS).tolist()
    timing["photos_a_second"] = len(paths) / seconds(model.predict, paths)
    model.mixed = True  # for the benchmark's own time
    yield "sharp", tested(model, split.test) | timing
    yield "simulated camera", tested(model, derive(split.test, Degrade()))
    yield "unseen faults", tested(model, derive(split.test, UnseenCamera(Degrade().width)))
    if not small:
        yield "enrolled", enrolled(model, catalog, split, seed)
        yield "wrong labels", planted_labels_found(split.rows[split.rows["side"] != "test"], seed)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photos")
    parser.add_argument("ssb_file")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--small", action="store_true", help="measure `fit --small`")
    parser.add_argument("--models", type=Path, help="keep the models in this folder, and reuse those that it has")
    given = parser.parse_args()
    catalog = load_catalog(given.photos)
    known = ssb_classes(given.ssb_file, catalog["label"].unique(), source=given.photos)["known"]
    print("model,seed,test,figure,value")
    with TemporaryDirectory() as temporary:
        (folder := (given.models or Path(temporary)).absolute()).mkdir(parents=True, exist_ok=True)
        for seed in given.seeds:
            for test, figures in measured(
                catalog, split_catalog(catalog, seed, known=known), seed, folder, given.small
            ):
                for name, value in figures.items():
                    print(f"{'small' if given.small else 'default'},{seed},{test},{name},{value:.2f}", flush=True)


if __name__ == "__main__":
    main()
