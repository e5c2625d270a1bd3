"""Paired 95% intervals that cover both the training seed and the sampling of the test photos.

"Trials" are a DataFrame with a row for each test photo and seed, and the columns `seed`, `group` (its track or
group of duplicates), `known`, `label`, `prediction` and `score`. All figures are in percent.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import special

from lib import metrics

FEWEST_SEEDS = 3  # fewer say too little about how far seeds differ
_MEASURED = ("known", "label", "prediction", "score")


class _Photos(NamedTuple):
    label: np.ndarray
    prediction: np.ndarray
    score: np.ndarray


_CLOSED_SET: dict[str, Callable[[_Photos, _Photos], metrics.Metric]] = {
    "f1": lambda known, _: metrics.macro_f1(known.label, known.prediction),
    "accuracy": lambda known, _: metrics.accuracy(known.label, known.prediction),
}
_OPEN_SET: dict[str, Callable[[_Photos, _Photos], metrics.Metric]] = {
    "auroc": lambda known, unknown: metrics.auroc(known.score, unknown.score),
    "oscr": lambda known, unknown: metrics.oscr(known.score, known.label == known.prediction, unknown.score),
    "false_accepts_at_95_kept": lambda known, unknown: metrics.false_accepts(known.score, unknown.score),
}
_METRICS = _CLOSED_SET | _OPEN_SET | {"mean_score": lambda known, _: metrics.mean(known.score)}


@dataclass(frozen=True)
class Interval:
    estimate: float
    low: float
    high: float
    seeds: int = 0
    made_by: frozenset[str] = frozenset()  # the studies whose trials it comes from
    void: str = ""  # why it can support no verdict

    @property
    def bounds(self) -> tuple[float, float, float]:
        return self.estimate, self.low, self.high


def verdict(interval: Interval) -> tuple[str, str]:
    """Whether the claim that it is above zero "holds", "fails" or is "inconclusive"; or why it is not judged."""
    if interval.void:
        return "not judged", interval.void
    if interval.seeds < FEWEST_SEEDS:
        return "not judged", f"A verdict needs {FEWEST_SEEDS} seeds or more, and this has {interval.seeds}."
    return "holds" if interval.low > 0 else "fails" if interval.high < 0 else "inconclusive", ""


def measure(trials: pd.DataFrame) -> dict[str, float]:
    """One seed's f1 and accuracy and, where there are unknowns, auroc, oscr and false_accepts_at_95_kept."""
    photos, known = _photos(trials, _MEASURED)
    if "seed" in trials and trials["seed"].nunique() > 1:
        raise ValueError("These trials hold several seeds; measure each seed's rows apart.")
    names = _CLOSED_SET if known.all() else _CLOSED_SET | _OPEN_SET
    return {name: 100 * _measured(name, photos, np.flatnonzero(known), np.flatnonzero(~known)) for name in names}


def contrast(terms: Sequence[tuple[float, pd.DataFrame]], metric: str) -> Interval:
    """Σ weight × the arm's metric, averaged over seeds: `[(1, a), (-1, b)]` is how far a is above b.

    Test sampling is a jackknife over whole groups, which are the same groups in every arm and seed. The spread between
    seeds adds to it what that does not already explain. With one seed the interval covers test sampling alone.
    """
    if metric not in _METRICS:
        raise ValueError(f"Unknown metric {metric!r}; choose from {', '.join(_METRICS)}.")
    if not terms:
        raise ValueError("A contrast needs at least one (weight, trials) term.")
    arms = [_photos(trials, (*_MEASURED, "seed", "group")) for _, trials in terms]
    seeds = [sorted(trials["seed"].unique().tolist()) for _, trials in terms]
    if any(own != seeds[0] for own in seeds):
        raise ValueError(f"Arms are paired by seed, but theirs differ: {seeds}. Keep the seeds that all have.")

    codes, groups = pd.factorize(pd.concat([trials["group"] for _, trials in terms]))
    codes_by_arm = np.split(codes, np.cumsum([len(trials) for _, trials in terms])[:-1])
    observed, influence = np.zeros(len(seeds[0])), np.zeros((len(seeds[0]), len(groups)))
    for (weight, trials), (photos, known), group in zip(terms, arms, codes_by_arm, strict=True):
        for number, own in enumerate(trials["seed"].to_numpy() == np.array(seeds[0])[:, None]):
            sides = np.flatnonzero(own & known), np.flatnonzero(own & ~known)
            value = _measured(metric, photos, *sides)
            observed[number] += 100 * weight * value
            rows = np.concatenate(sides)[: len(value.influence)]
            influence[number] += 100 * weight * np.bincount(group[rows], value.influence, len(groups))
    estimate, half_width = float(observed.mean()), _half_width(observed, influence)
    made_by = frozenset(name for _, trials in terms if "made_by" in trials for name in trials["made_by"].unique())
    return Interval(estimate, estimate - half_width, estimate + half_width, len(observed), made_by)


def slope(points: Sequence[tuple[float, pd.DataFrame]], metric: str) -> Interval:
    """The least-squares slope of the arms' metric over their given x.

    The arms are a sample of all possible arms, so the interval also covers their scatter about the line.
    """
    x = np.array([place for place, _ in points], float)
    x -= x.mean()
    weights = x / (x @ x or 1)
    paired = contrast([(weight, trials) for weight, (_, trials) in zip(weights, points, strict=True)], metric)
    if len(x) < 3 or not x.any():
        return replace(paired, void="A slope needs three arms or more, which differ.")
    y = np.array([contrast([(1, trials)], metric).estimate for _, trials in points])
    residuals = y - y.mean() - paired.estimate * x
    scatter = special.stdtrit(len(x) - 2, 0.975) * np.sqrt(residuals @ residuals / (len(x) - 2) / (x @ x))
    half_width = max(float(scatter), paired.high - paired.estimate)
    return replace(paired, low=paired.estimate - half_width, high=paired.estimate + half_width)


def _half_width(observed: np.ndarray, influence: np.ndarray) -> float:
    """From each seed's value, and each group's influence on it."""
    seeds, groups = influence.shape
    if groups < 2:
        raise ValueError("An interval needs more test photos: these come from too few tracks or groups.")
    sampling = np.square(influence.mean(0)).sum()
    by_sampling = special.stdtrit(groups - 1, 0.975) ** 2 * sampling
    if seeds == 1 or not (between_seeds := observed.var(ddof=1) / seeds):
        return float(np.sqrt(by_sampling))
    # Seeds err on different photos, and that part of their spread is in `sampling` already.
    further = max(between_seeds - influence.var(0, ddof=1).sum() / seeds, 0)
    freedom = max((sampling + further) ** 2 / (sampling**2 / (groups - 1) + between_seeds**2 / (seeds - 1)), seeds - 1)
    # With three seeds, Satterthwaite's rule and Cochran's are each wrong up to 9% of the time, but in different cases.
    satterthwaite = special.stdtrit(freedom, 0.975) ** 2 * (sampling + further)
    cochran = by_sampling + special.stdtrit(seeds - 1, 0.975) ** 2 * further
    return float(np.sqrt(max(satterthwaite, cochran)))


def _measured(metric: str, photos: _Photos, known: np.ndarray, unknown: np.ndarray) -> metrics.Metric:
    if not len(known):
        raise ValueError("The trials hold no photo of a known class.")
    if metric in _OPEN_SET and not len(unknown):
        raise ValueError(f"{metric} needs test photos of unknown classes; use f1 or accuracy without them.")
    return _METRICS[metric](*(_Photos(*(column[rows] for column in photos)) for rows in (known, unknown)))


def _photos(trials: pd.DataFrame, columns: Sequence[str]) -> tuple[_Photos, np.ndarray]:
    """The trials with their classes as integers, and which of them are known."""
    if missing := set(columns).difference(trials.columns):
        raise ValueError(f"The trials lack the columns {', '.join(sorted(missing))}.")
    if trials.empty:
        raise ValueError("The trials are empty; a metric needs test photos.")
    if broken := [name for name in columns if trials[name].isna().any()]:
        raise ValueError(f"The trials' {broken[0]} column holds NaN; every photo needs a value.")
    if {"seed", "photo"} <= set(trials) and trials.duplicated(["seed", "photo"]).any():
        raise ValueError(
            "These trials hold several arms, which would be pooled. Select one, or give each its own tags."
        )
    labels, predictions = np.split(pd.factorize(pd.concat([trials["label"], trials["prediction"]]))[0], 2)
    return _Photos(labels, predictions, trials["score"].to_numpy(np.float64)), trials["known"].to_numpy(bool)
