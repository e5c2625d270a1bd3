"""The recogniser's OSCR on Stanford Cars: `python -m benchmarks.recogniser PHOTOS SSB_FILE`. It needs the data.

For each seed, `carstudy fit` starts from an empty cache on 70% of each SSB known class, and `carstudy predict` answers
for the other 30% of every class.
"""

import argparse
import io
import os
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import pandas as pd

from lib.data.catalog import load_catalog
from lib.data.sources.stanford import ssb_classes
from lib.data.splits import Split, split_catalog
from lib.intervals import measure


def fit_and_test(split: Split, seed: int, folder: Path) -> dict[str, float]:
    def carstudy(*arguments: str | Path) -> str:
        command, environment = [sys.executable, "-m", "lib", *arguments], {"CARSTUDY_CACHE": str(folder / "cache")}
        return subprocess.run(
            command, env=os.environ | environment, stdout=subprocess.PIPE, text=True, check=True
        ).stdout

    training = split.rows[split.rows["side"] != "test"]
    training[["path", "label"]].rename(columns={"label": "class"}).to_csv(folder / "photos.csv", index=False)
    started = time.perf_counter()
    print(carstudy("fit", folder / "photos.csv", "--out", folder / "model", "--seed", str(seed)), file=sys.stderr)
    minutes = (time.perf_counter() - started) / 60
    answers = pd.read_csv(io.StringIO(carstudy("predict", folder / "model", *split.test["path"], "--mixed")))
    trials = split.test[["path", "label"]].merge(answers.rename(columns={"known": "accepted"}), validate="1:1")
    trials["known"] = trials["label"].isin(split.known)
    accepted = 100 * trials.groupby("known")["accepted"].mean()
    rates = {"knowns_kept": accepted[True], "unknowns_let_through": accepted[False]}
    return {"seed": seed, "fit_minutes": minutes} | measure(trials) | rates


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photos")
    parser.add_argument("ssb_file")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    given = parser.parse_args()
    catalog = load_catalog(given.photos)
    known = ssb_classes(given.ssb_file, catalog["label"].unique(), source=given.photos)["known"]
    for number, seed in enumerate(given.seeds):
        with TemporaryDirectory() as folder:
            row = fit_and_test(split_catalog(catalog, seed, known=known), seed, Path(folder))
        print(pd.DataFrame([row]).round(2).to_csv(index=False, header=number == 0), end="", flush=True)


if __name__ == "__main__":
    main()
