"""From arms to tidy tables, all computed from "trials": a row for each arm, seed and test photo."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from torch import Tensor

from lib.engine.recipe import Recipe
from lib.intervals import Interval, contrast, measure
from lib.metrics import pool_tracks

PHOTO_COLUMNS = ["seed", "photo", "group", "known", "label", "prediction", "score"]


@dataclass(frozen=True, eq=False)
class Arm:
    """A recipe, the view that it is tested on, and what its rows in a table say: its method and what it varies."""

    recipe: Recipe
    test: pd.DataFrame
    tags: dict[str, Any]

    def trials(self, evidence: Tensor, score: Tensor | None = None, /, **tags: Any) -> pd.DataFrame:
        """`evidence` is logits or probabilities, a row a test photo. The default score is the largest of them."""
        return self._trials(self.test, evidence, evidence.amax(1) if score is None else score, tags)

    def track_trials(self, probabilities: Tensor, **tags: Any) -> pd.DataFrame:
        """One trial a track, from the mean of its photos' probabilities."""
        tracks = (self.test["track"] + "\0" + self.test["label"]).where(self.test["track"] != "", "")
        pooled, firsts = pool_tracks(probabilities, tracks.tolist())
        return self._trials(self.test.iloc[firsts.numpy()], pooled, pooled.amax(1), tags)

    def _trials(self, rows: pd.DataFrame, evidence: Tensor, score: Tensor, tags: dict[str, Any]) -> pd.DataFrame:
        if tuple(score.shape) != (len(rows),):
            raise ValueError(
                f"A score is one number for each of {len(rows)} photos, not of shape {tuple(score.shape)}."
            )
        classes = self.recipe.data.classes
        # A tag may be called `score`, as the column of numbers is.
        named = {"score_name" if name == "score" else name: value for name, value in (self.tags | tags).items()}
        photos = {
            "seed": self.recipe.seed,
            "photo": rows.index.to_numpy(),
            "group": rows["group"].array,
            "known": rows["label"].isin(classes).to_numpy(),
            "label": rows["label"].array,
            "prediction": pd.array(classes).take(evidence.argmax(1).numpy()),
            "score": score.double().numpy(),
        }
        return pd.DataFrame(named | photos)


def arm(recipe: Recipe, test: pd.DataFrame, **tags: Any) -> Arm:
    return Arm(recipe, test, tags)


def measured(rows: pd.DataFrame, shares: Tensor, seed: int, **tags: Any) -> pd.DataFrame:
    """Trials of any share that is measured on each photo, for the metric "mean_score"."""
    photos = {"group": rows["group"], "known": True, "label": rows["label"], "prediction": rows["label"]}
    return pd.DataFrame(tags | {"seed": seed} | photos | {"score": shares.double().numpy()})


def class_accuracies(trials: pd.DataFrame, mistakes_of: str) -> pd.DataFrame:
    """A row a class: what the method `mistakes_of` most often takes it for, and each method's accuracy in percent."""
    right = trials.assign(right=100 * (trials["label"] == trials["prediction"]).astype(float))
    table = right.pivot_table("right", "label", "method", sort=False)
    wrong = pick(right, method=mistakes_of, right=0)
    table.insert(0, "taken_for", wrong.groupby("label")["prediction"].agg(lambda names: names.mode().iloc[0]))
    return table.fillna({"taken_for": "nothing else"}).rename_axis(index="class", columns=None).reset_index()


def pick(trials: pd.DataFrame, **tags: Any) -> pd.DataFrame:
    """The rows with these tags."""
    wanted = np.ones(len(trials), bool)
    for name, value in tags.items():
        wanted &= (trials["score_name" if name == "score" and "score_name" in trials else name] == value).to_numpy()
    return trials[wanted]


def _by_arm(trials: pd.DataFrame, *further: str) -> Iterable[tuple[dict[str, Any], pd.DataFrame]]:
    tags = [name for name in trials if name not in PHOTO_COLUMNS] + list(further)
    names = ["score" if name == "score_name" else name for name in tags]
    for values, rows in trials.groupby(tags, sort=False, dropna=False):
        yield dict(zip(names, values, strict=True)), rows


def metrics_table(trials: pd.DataFrame) -> pd.DataFrame:
    """A row for each arm and seed, with metrics in percent."""
    return pd.DataFrame([tags | measure(rows) for tags, rows in _by_arm(trials, "seed")])


def summary(
    trials: pd.DataFrame, metrics: Sequence[str] = ("f1", "auroc", "oscr"), over: pd.DataFrame | None = None
) -> pd.DataFrame:
    """A row an arm: each metric's mean over seeds, with its 95% interval in `<metric>_low` and `<metric>_high`.

    With `over`, another arm's trials, there is also `<metric>_gain`: the paired lead over it, with its interval.
    """
    table = []
    for tags, rows in _by_arm(trials):
        for metric in metrics:
            estimate, low, high = contrast([(1, rows)], metric)
            tags |= {metric: estimate, f"{metric}_low": max(low, 0), f"{metric}_high": min(high, 100)}
        for metric in metrics if over is not None else ():
            names = (f"{metric}_gain{end}" for end in ("", "_low", "_high"))
            tags |= dict(zip(names, lead(rows, over, metric), strict=True))
        table.append(tags)
    return pd.DataFrame(table)


def lead(first: pd.DataFrame, second: pd.DataFrame, metric: str) -> Interval:
    """How far `first` is above `second`, paired by seed and by test photo."""
    return contrast([(1, first), (-1, second)], metric)


def best_per_seed(metrics: pd.DataFrame, metric: str, within: str) -> pd.DataFrame:
    """For each seed and each value of `within`, the row of a metrics table with the highest `metric`."""
    tags = metrics.columns[: metrics.columns.get_loc("seed") + 1]
    return metrics.loc[metrics.groupby([within, "seed"], sort=False)[metric].idxmax(), [*tags, metric]]


def chosen_per_seed(trials: pd.DataFrame, choices: pd.DataFrame, setting: str) -> pd.DataFrame:
    """The trials of the arms that `best_per_seed` chose, without the tag `setting`, which now varies by seed."""
    return trials.merge(choices).drop(columns=[setting, choices.columns[-1]])
