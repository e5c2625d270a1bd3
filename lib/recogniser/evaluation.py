"""What a model promised, beside what it does on labelled photos. A class that it does not know is an unknown."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from lib.data.notices import notify
from lib.intervals import contrast
from lib.metrics import calibration_error
from lib.recogniser.looking import Source, answers_on, opened, rows_of
from lib.recogniser.model import Recogniser
from lib.recogniser.predicting import answer_rows
from lib.system.hints import did_you_mean

SHOWN = 10


@dataclass(frozen=True)
class Evaluation:
    """`trials` has a row a photo: `known` is the truth, and `accepted` the model's word. Figures are in percent."""

    trials: pd.DataFrame
    expected: dict[str, Any]

    @property
    def figures(self) -> pd.DataFrame:
        trials, rows = self.trials, []
        known, unknown = trials[trials["known"]], trials[~trials["known"]]
        measures = {"accuracy": (known, "accuracy")}
        measures |= {name: (trials, name) for name in ("auroc", "oscr") if len(known) and len(unknown)}
        for name, own in (("knowns_kept", known), ("unknowns_let_through", unknown)):
            measures[name] = own.assign(known=True, score=own["accepted"].astype(float)), "mean_score"
        for name, (own, metric) in measures.items():
            if len(own):
                promised = 100 * self.expected[name] if name in self.expected else None
                rows.append({"figure": name, "promised": promised} | _with_interval(own, metric))
        if trials["confidence"].notna().all():
            right = trials["label"] == trials["prediction"]
            rows.append({"figure": "ece", "measured": 100 * calibration_error(trials["confidence"], right)})
        return pd.DataFrame(rows)

    @property
    def classes(self) -> pd.DataFrame:
        """Each known class, the worst first."""
        known = self.trials[self.trials["known"]]
        rates = known.assign(right=100.0 * (known["label"] == known["prediction"]), kept=100.0 * known["accepted"])
        table = rates.groupby("label").agg(photos=("right", "size"), accuracy=("right", "mean"), kept=("kept", "mean"))
        return table.sort_values(["accuracy", "kept"]).rename_axis("class").reset_index()

    @property
    def confusions(self) -> pd.DataFrame:
        trials = self.trials
        return self._pairs(trials[trials["known"] & (trials["label"] != trials["prediction"])], "taken_for")

    @property
    def impostors(self) -> pd.DataFrame:
        """Which unknown cars pass as which class."""
        return self._pairs(self.trials[~self.trials["known"] & self.trials["accepted"]], "passes_as")

    def _pairs(self, wrong: pd.DataFrame, verb: str) -> pd.DataFrame:
        pairs = wrong.value_counts(["label", "prediction"]).rename_axis(["class", verb]).reset_index(name="photos")
        return pairs.assign(of=pairs["class"].map(self.trials["label"].value_counts()))

    def as_json(self) -> dict[str, Any]:
        figures = self.figures.set_index("figure")
        names = ("accuracy", "auroc", "oscr", "knowns_kept", "unknowns_let_through", "ece")
        tables = {"figures": self.figures, "classes": self.classes, "confusions": self.confusions}
        tables["impostors"] = self.impostors
        rows = {
            name: table.astype(object).where(table.notna(), None).to_dict("records") for name, table in tables.items()
        }
        return {name: figures["measured"].get(name) for name in names} | {"photos": len(self.trials)} | rows

    def tables(self) -> dict[str, tuple[str, pd.DataFrame]]:
        """What a reader wants first: a title and a table under each name."""
        count = self.trials["known"].sum()
        tables = {
            "figures": (
                f"In percent, on {count:,} known and {len(self.trials) - count:,} unknown photos",
                self.figures,
            ),
            "classes": ("The classes that fare worst", self.classes.head(SHOWN)),
            "confusions": ("The commonest confusions", self.confusions.head(SHOWN)),
            "impostors": ("The unknowns that pass most often", self.impostors.head(SHOWN)),
        }
        return {name: titled for name, titled in tables.items() if len(titled[1])}


def _with_interval(trials: pd.DataFrame, metric: str) -> dict[str, float]:
    groups = trials["group"].nunique()
    interval = contrast([(1, trials if groups > 1 else pd.concat([trials, trials.assign(group="")]))], metric)
    # Where no photo differs the jackknife sees no spread, but n of them still leave a chance of about 3 / n.
    reach = 300 / groups * (interval.low == interval.high)
    low, high = max(interval.low - reach, 0), min(interval.high + reach, 100)
    return {"measured": interval.estimate, "measured_low": low, "measured_high": high}


def unseen_rows(recogniser: Recogniser, source: Source, **reading: Any) -> pd.DataFrame:
    """The photos to judge a model on: a source's test photos if it marks any, since `fit` learns from the others."""
    rows = rows_of(source, recogniser.device, **reading)
    if rows["split"].eq("test").any():
        notify("Left out, because the source does not mark them test", rows["path"][rows["split"] != "test"])
        rows = rows[rows["split"] == "test"]
    spellings = {"".join(name.casefold().replace("_", " ").split()): name for name in recogniser.card.classes}
    for label in sorted(set(rows["label"]) - set(recogniser.card.classes)):
        if own := spellings.get("".join(label.casefold().replace("_", " ").split())):
            raise ValueError(f"The class {label!r} would count as unknown.{did_you_mean(own, [own])} Rename it.")
    return rows


def evaluate(model: str | Path | Recogniser, source: Source, *, device: str = "auto", **reading: Any) -> Evaluation:
    """`reading` is `level`, `track_pattern`, `camera_pattern` or `detector`, as for `fit`."""
    recogniser = opened(model, device)
    rows = unseen_rows(recogniser, source, **reading)
    answers = answer_rows(recogniser.card, rows, *answers_on(recogniser, rows)).rename(columns={"known": "accepted"})
    truth = {"label": rows["label"], "known": rows["label"].isin(recogniser.card.classes), "group": rows["group"]}
    return Evaluation(answers.assign(seed=0, **truth), recogniser.card.expected)
