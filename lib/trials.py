"""From arms to tidy tables, all computed from "trials": a row for each arm, seed and test photo."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor
from torch.nn.functional import normalize

from lib.data.stores import remembered
from lib.engine.classification import outputs
from lib.engine.recipe import Recipe
from lib.intervals import Interval, contrast, measure
from lib.metrics import Values, pool_tracks
from lib.scores import SCORES, Gaussians, Outputs, Score
from lib.system.files import PACKAGE
from lib.system.hints import require_known
from lib.system.keys import file_key
from lib.system.workspace import Workspace

PHOTO_COLUMNS = ["seed", "photo", "group", "known", "label", "prediction", "score", "made_by"]
_OF_FEATURES = [score for name, score in SCORES.items() if "mahalanobis" in name or name == "knn"]
_SCORES_CODE = file_key(PACKAGE / "scores.py")


@dataclass(frozen=True, eq=False)
class Arm:
    """A recipe, the view that it is tested on, and what its rows in a table say: its method and what it varies.

    With a `gallery` of training photos, the nearest class among their features answers in place of the head.
    """

    recipe: Recipe
    test: pd.DataFrame
    tags: dict[str, Any]
    gallery: pd.DataFrame | None = None

    def answers(self, rows: pd.DataFrame, workspace: Workspace) -> tuple[pd.DataFrame, Tensor]:
        """Each row's probability of each class, and its score: the largest of them, or relative Mahalanobis++."""
        seen, classes = outputs(self.recipe, rows, workspace), self.recipe.data.classes
        if self.gallery is None:
            probabilities = seen.logits.double().softmax(1)
            return pd.DataFrame(probabilities.numpy(), rows.index, classes), probabilities.amax(1)
        known = outputs(self.recipe, self.gallery, workspace)
        gaussians = Gaussians.fit(normalize(known.features), known.labels, len(classes))
        distances, background = gaussians(normalize(seen.features))
        probabilities = (-distances.double() / 2).softmax(1)
        return pd.DataFrame(probabilities.numpy(), rows.index, classes), background - distances.amin(1)

    def trials(self, logits: Tensor | pd.DataFrame, score: Values | None = None, /, **tags: Any) -> pd.DataFrame:
        """`logits`, or probabilities, have a row a test photo. The default score is the largest of them."""
        values = self._in_order(logits)
        return self._trials(self.test, values, values.amax(1) if score is None else score, tags)

    def track_trials(self, probabilities: pd.DataFrame, score: Tensor | None = None, /, **tags: Any) -> pd.DataFrame:
        """One trial a track, from the means of its photos' probabilities and, if given, of their scores."""
        tracks = (self.test["track"] + "\0" + self.test["label"]).where(self.test["track"] != "", "").tolist()
        pooled, firsts = pool_tracks(self._in_order(probabilities), tracks)
        scores = pooled.amax(1) if score is None else pool_tracks(score, tracks)[0]
        return self._trials(self.test.iloc[firsts.numpy()], pooled, scores, tags)

    def _in_order(self, values: Tensor | pd.DataFrame) -> Tensor:
        if isinstance(values, Tensor):
            return values
        return torch.tensor(values.loc[self.test.index, list(self.recipe.data.classes)].to_numpy())

    def _trials(self, rows: pd.DataFrame, logits: Tensor, score: Values, tags: dict[str, Any]) -> pd.DataFrame:
        score = np.asarray(score.detach().cpu().double() if isinstance(score, Tensor) else score, np.float64)
        if score.shape != (len(rows),):
            raise ValueError(f"A score is one number for each of {len(rows)} photos, not of shape {score.shape}.")
        classes = self.recipe.data.classes
        # A tag may be called `score`, as the column of numbers is.
        named = {"score_name" if name == "score" else name: value for name, value in (self.tags | tags).items()}
        answers = {"known": rows["label"].isin(classes), "prediction": pd.array(classes).take(logits.argmax(1).numpy())}
        return per_photo_trials(rows, score, self.recipe.seed, **named).assign(**answers).reset_index(drop=True)


def arm(recipe: Recipe, test: pd.DataFrame, gallery: pd.DataFrame | None = None, **tags: Any) -> Arm:
    if taken := [name for name in tags if name in PHOTO_COLUMNS and name != "score"]:
        raise ValueError(f"The trials have a column `{taken[0]}` of their own. Give that tag another name.")
    return Arm(recipe, test, tags, gallery)


def trials_of(arm: Arm, workspace: Workspace, scores: Mapping[str, Score] | None, tracks: bool) -> list[pd.DataFrame]:
    """A finished arm's trials: once for each of `scores`, or else by its own score."""
    if scores is not None:
        test, seen = (outputs(arm.recipe, rows, workspace) for rows in (arm.test, arm.recipe.data.train))
        return [
            arm.trials(test.logits, _scored(each, test, seen, workspace), score=name) for name, each in scores.items()
        ]
    probabilities, score = arm.answers(arm.test, workspace)
    if not tracks:
        return [arm.trials(probabilities, score)]
    by_track = arm.track_trials(probabilities, None if arm.gallery is None else score, per="track")
    return [arm.trials(probabilities, score, per="photo"), by_track]


def _scored(score: Score, test: Outputs, seen: Outputs, workspace: Workspace) -> Tensor:
    """The slow scores read only features, which arms on one frozen backbone share, so they are cached."""
    if score not in _OF_FEATURES:
        return score(test, seen)
    inputs = _SCORES_CODE, score.__name__, test.features, seen.features, seen.labels
    return remembered(workspace.cache, lambda: {"score": score(test, seen)}, *inputs)["score"]


def per_photo_trials(rows: pd.DataFrame, shares: Values, seed: int, **tags: Any) -> pd.DataFrame:
    """Trials of any share that is measured on each photo, for the metric "mean_score"."""
    photos = {"photo": rows.index, "group": rows["group"], "known": True, "label": rows["label"]}
    answers = {"prediction": rows["label"], "score": np.asarray(shares, np.float64), "made_by": rows.get("made_by", "")}
    return pd.DataFrame(tags | {"seed": seed} | photos | answers, rows.index)


def class_accuracies(trials: pd.DataFrame, mistakes_of: str) -> pd.DataFrame:
    """A row a class: what the method `mistakes_of` most often takes it for, and each method's accuracy in percent."""
    right = trials.assign(right=100 * (trials["label"] == trials["prediction"]).astype(float))
    table = right.pivot_table("right", "label", "method", sort=False)
    wrong = select(right, method=mistakes_of, right=0)
    table.insert(0, "taken_for", wrong.groupby("label")["prediction"].agg(lambda names: names.mode().iloc[0]))
    table = table.fillna({"taken_for": "nothing else"}).rename_axis(index="class", columns=None).reset_index()
    return table.assign(**_origin(trials))


def select(trials: pd.DataFrame, **tags: Any) -> pd.DataFrame:
    """The rows with these tags. A list stands for any of its values."""
    require_known(tags, list(trials), "The table has no column")
    wanted = np.ones(len(trials), bool)
    for name, value in tags.items():
        column = trials["score_name" if name == "score" and "score_name" in trials else name]
        wanted &= (column.isin(value) if isinstance(value, list) else column == value).to_numpy()
    return trials[wanted]


def _tags(trials: pd.DataFrame) -> list[str]:
    return [name for name in trials if name not in PHOTO_COLUMNS]


def _origin(rows: pd.DataFrame) -> dict[str, Any]:
    """A table carries what made it, so that its caption and its checks never rest on a notebook's variables."""
    return {"seeds": rows["seed"].nunique(), "made_by": " ".join(sorted(rows["made_by"].unique()))}


def _by_arm(trials: pd.DataFrame, *further: str) -> Iterable[tuple[dict[str, Any], pd.DataFrame]]:
    tags = _tags(trials) + list(further)
    names = ["score" if name == "score_name" else name for name in tags]
    for values, rows in trials.groupby(tags, sort=False, dropna=False) if tags else [((), trials)]:
        yield dict(zip(names, values, strict=True)), rows


def metrics_table(trials: pd.DataFrame) -> pd.DataFrame:
    """A row for each arm and seed, with metrics in percent."""
    rows = _by_arm(trials, "seed")
    return pd.DataFrame([tags | measure(own) | {"made_by": _origin(own)["made_by"]} for tags, own in rows])


def summary(
    trials: pd.DataFrame, metrics: Sequence[str] = ("f1", "auroc", "oscr"), over: pd.DataFrame | None = None
) -> pd.DataFrame:
    """A row an arm: each metric's mean over seeds, with its 95% interval in `<metric>_low` and `<metric>_high`.

    With `over`, another arm's trials, there is also `<metric>_gain`: the paired difference to it, with its interval.
    """
    table = []
    for row, own in _by_arm(trials):
        for metric in metrics:
            estimate, low, high = contrast([(1, own)], metric).bounds
            row |= {metric: estimate, f"{metric}_low": max(low, min(estimate, 0)), f"{metric}_high": min(high, 100)}
        for metric in metrics if over is not None else ():
            names = (f"{metric}_gain{end}" for end in ("", "_low", "_high"))
            row |= dict(zip(names, paired_difference(own, over, metric).bounds, strict=True))
        table.append(row | _origin(own))
    return pd.DataFrame(table)


def paired_difference(first: pd.DataFrame, second: pd.DataFrame, metric: str) -> Interval:
    """How far the arm `first` is above the arm `second`, paired by seed and by test photo."""
    for side in (first, second):
        if varied := [name for name in _tags(side) if side[name].nunique(dropna=False) > 1]:
            raise ValueError(f"One side holds several arms, which differ in `{varied[0]}`. Select one of them.")
    interval = contrast([(1, first), (-1, second)], metric)
    answers = (side.sort_values(["seed", "photo"])[["prediction", "score"]].to_numpy() for side in (first, second))
    if interval.low == interval.high and np.array_equal(*answers):
        return replace(interval, void="Both sides are the same arm.")
    return interval


def best_per_seed(metrics: pd.DataFrame, metric: str, within: str) -> pd.DataFrame:
    """For each seed and each value of `within`, the row of a metrics table with the highest `metric`."""
    tags = metrics.columns[: metrics.columns.get_loc("seed") + 1]
    return metrics.loc[metrics.groupby([within, "seed"], sort=False)[metric].idxmax(), [*tags, metric, "made_by"]]


def chosen_per_seed(trials: pd.DataFrame, choices: pd.DataFrame, setting: str) -> pd.DataFrame:
    """The trials of the arms that `best_per_seed` chose, without the tag `setting`, which now varies by seed."""
    return trials.merge(choices[choices.columns.intersection(trials.columns)]).drop(columns=setting)


def edge_note(choices: pd.DataFrame, setting: str, grid: Sequence[float]) -> str:
    """A sentence if any choice lies at an end of its grid, where a better value may lie beyond."""
    at_edge = int(choices[setting].isin([min(grid), max(grid)]).sum())
    note = f"{at_edge} of {len(choices)} choices of {setting} lie at the grid's edge; a better one may lie beyond it."
    return note if at_edge else ""
