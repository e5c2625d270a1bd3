"""Paired 95% intervals that cover both the training seed and the sampling of the test photos.

"Trials" are a DataFrame with a row for each test photo and seed, and the columns `seed`, `group` (its track or
group of duplicates), `known`, `label`, `prediction` and `score`. All figures are in percent.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse, special

RESAMPLES = 320
RESAMPLES_AT_ONCE = 32
KEPT = 0.95
_MEASURED = ("known", "label", "prediction", "score")

# A metric as a function of how often each group is drawn: groups × resamples in, one value a resample out.
Weighted = Callable[[np.ndarray], np.ndarray]


class Interval(NamedTuple):
    estimate: float
    low: float
    high: float


def measure(trials: pd.DataFrame) -> dict[str, float]:
    """One seed's f1 and accuracy and, where there are unknowns, auroc, oscr and false_accepts_at_95_kept."""
    _check(trials, _MEASURED)
    if "seed" in trials and trials["seed"].nunique() > 1:
        raise ValueError("These trials hold several seeds; measure each seed's rows apart.")
    one_group = trials.assign(group=0, known=trials["known"].astype(bool))
    metrics = _CLOSED_SET if one_group["known"].all() else _CLOSED_SET | _OPEN_SET
    known, unknown = _sides(one_group)
    return {name: 100 * metric(known, unknown, 1)(np.ones((1, 1))).item() for name, metric in metrics.items()}


def contrast(terms: Sequence[tuple[float, pd.DataFrame]], metric: str) -> Interval:
    """Σ weight × the arm's metric, averaged over seeds: `[(1, a), (-1, b)]` is a's lead over b.

    Test sampling is a bootstrap of whole groups, drawn alike in every arm and seed. The spread between seeds adds
    to it only what the bootstrap does not already explain. With one seed the interval covers test sampling alone.
    Two seeds say too little about their spread, and the interval is then somewhat too narrow; use three or more.
    """
    metrics = _CLOSED_SET | _OPEN_SET | {"mean_score": _mean_score}
    if metric not in metrics:
        raise ValueError(f"Unknown metric {metric!r}; choose from {', '.join(metrics)}.")
    if not terms:
        raise ValueError("A contrast needs at least one (weight, trials) term.")
    for _, trials in terms:
        _check(trials, (*_MEASURED, "seed", "group"))
    seeds = [sorted(trials["seed"].unique().tolist()) for _, trials in terms]
    if any(own != seeds[0] for own in seeds):
        raise ValueError(f"Arms are paired by seed, but theirs differ: {seeds}. Keep the seeds that all have.")

    # Sorted, so that the order of rows and terms does not change the draws.
    codes, groups = pd.factorize(pd.concat([trials["group"] for _, trials in terms]), sort=True)
    codes_by_arm = np.split(codes, np.cumsum([len(trials) for _, trials in terms])[:-1])
    parts: list[list[tuple[float, Weighted]]] = [[] for _ in seeds[0]]
    for (weight, trials), own_codes in zip(terms, codes_by_arm, strict=True):
        arm = trials.assign(group=own_codes, known=trials["known"].astype(bool))
        for part, (_, rows) in zip(parts, arm.groupby("seed"), strict=True):
            if metric in _OPEN_SET and rows["known"].all():
                raise ValueError(f"{metric} needs test photos of unknown classes; use f1 or accuracy without them.")
            part.append((100 * weight, metrics[metric](*_sides(rows), len(groups))))

    def by_seed(draws: np.ndarray) -> np.ndarray:
        return np.array([sum(weight * value(draws) for weight, value in part) for part in parts])

    observed = by_seed(np.ones((len(groups), 1)))[:, 0]
    generator = np.random.default_rng(0)
    with np.errstate(invalid="ignore"):
        resampled = np.hstack([by_seed(_draw(len(groups), generator)) for _ in range(RESAMPLES // RESAMPLES_AT_ONCE)])
    # A resample of a tiny test set may lack knowns or unknowns altogether.
    half_width = _half_width(observed, resampled[:, np.isfinite(resampled).all(0)], len(groups))
    estimate = float(observed.mean())
    return Interval(estimate, estimate - half_width, estimate + half_width)


def verdict(interval: Interval) -> str:
    """Whether the claim that the contrast is above zero "holds", "fails" or is "inconclusive"."""
    return "holds" if interval.low > 0 else "fails" if interval.high < 0 else "inconclusive"


def _half_width(observed: np.ndarray, resampled: np.ndarray, groups: int) -> float:
    """Student's t with Satterthwaite's degrees of freedom, from each seed's value and its resampled values."""
    seeds, resamples = resampled.shape
    if min(groups, resamples) < 2:
        raise ValueError("An interval needs more test photos: these come from too few tracks or groups.")
    noise = resampled - resampled.mean(1, keepdims=True)
    variance = noise.mean(0).var(ddof=1)
    uncertainty = variance**2 / (min(groups, resamples) - 1)
    if seeds > 1:
        between_seeds = observed.var(ddof=1) / seeds
        # Seeds err on different photos, and that part of their spread is in the bootstrap already.
        counted = noise.var(0, ddof=1).mean() / seeds
        variance += max(between_seeds - counted, 0)
        uncertainty += between_seeds**2 / (seeds - 1)
    return float(special.stdtrit(variance**2 / uncertainty, 0.975) * np.sqrt(variance)) if uncertainty else 0.0


def _draw(groups: int, generator: np.random.Generator) -> np.ndarray:
    """How often each group is drawn, groups × resamples, when each resample draws `groups` with replacement."""
    cells = generator.integers(groups, size=(groups, RESAMPLES_AT_ONCE)) * RESAMPLES_AT_ONCE
    counts = np.bincount((cells + np.arange(RESAMPLES_AT_ONCE)).ravel(), minlength=cells.size)
    return counts.reshape(cells.shape).astype(np.float64)


class _Side(NamedTuple):
    """The known or the unknown rows by falling score, with groups and classes as integers."""

    group: np.ndarray
    score: np.ndarray
    label: np.ndarray
    prediction: np.ndarray


def _sides(trials: pd.DataFrame) -> tuple[_Side, _Side]:
    known, score = trials["known"].to_numpy(), trials["score"].to_numpy(np.float64)
    if not known.any():
        raise ValueError("The trials hold no photo of a known class.")
    classes = pd.factorize(pd.concat([trials["label"], trials["prediction"]]))[0]
    columns = (trials["group"].to_numpy(), score, *np.split(classes, 2))
    order = np.argsort(-score)
    known_rows, unknown_rows = order[known[order]], order[~known[order]]
    return _Side(*(column[known_rows] for column in columns)), _Side(*(column[unknown_rows] for column in columns))


def _accuracy(known: _Side, unknown: _Side, groups: int) -> Weighted:
    right = np.bincount(known.group, known.label == known.prediction, minlength=groups)
    photos = np.bincount(known.group, minlength=groups)
    return lambda draws: right @ draws / (photos @ draws)


def _mean_score(known: _Side, unknown: _Side, groups: int) -> Weighted:
    """For any share that is measured on each photo, and given as its score."""
    total, photos = (np.bincount(known.group, weights, minlength=groups) for weights in (known.score, None))
    return lambda draws: total @ draws / (photos @ draws)


def _f1(known: _Side, unknown: _Side, groups: int) -> Weighted:
    shape = (max(known.label.max(), known.prediction.max()) + 1, groups)
    ones, right = np.ones(len(known.group)), (known.label == known.prediction).astype(np.float64)
    tallies = [
        sparse.csr_array((counts, (classes, known.group)), shape)
        for counts, classes in ((right, known.label), (ones, known.label), (ones, known.prediction))
    ]

    def value(draws: np.ndarray) -> np.ndarray:
        hits, actual, predicted = (tally @ draws for tally in tallies)
        return (2 * hits / np.maximum(actual + predicted, 1)).sum(0) / (actual > 0).sum(0)

    return value


def _area(known: _Side, unknown: _Side, groups: int, *, right_only: bool) -> Weighted:
    """The share of (known, unknown) pairs that the known photo wins, a tie counting half."""
    counted = known.label == known.prediction if right_only else slice(None)
    group, photos = known.group[counted], np.bincount(known.group, minlength=groups)
    above, not_below = (np.searchsorted(-unknown.score, -known.score[counted], side) for side in ("left", "right"))

    def value(draws: np.ndarray) -> np.ndarray:
        unknowns = _running_total(draws[unknown.group])
        beaten = unknowns[-1] - (unknowns[above] + unknowns[not_below]) / 2
        return np.einsum("ij,ij->j", draws[group], beaten) / (photos @ draws * unknowns[-1])

    return value


def _false_accepts(known: _Side, unknown: _Side, groups: int) -> Weighted:
    not_below = np.searchsorted(-unknown.score, -known.score, "right")

    def value(draws: np.ndarray) -> np.ndarray:
        knowns, unknowns = draws[known.group].cumsum(0), _running_total(draws[unknown.group])
        last_kept = (knowns / knowns[-1] >= KEPT).argmax(0)
        accepted = unknowns[not_below[last_kept], np.arange(draws.shape[1])]
        return np.where(knowns[-1] > 0, accepted / unknowns[-1], np.nan)

    return value


def _running_total(draws: np.ndarray) -> np.ndarray:
    """Row i is the sum of the first i rows."""
    totals = np.zeros((len(draws) + 1, draws.shape[1]))
    draws.cumsum(0, out=totals[1:])
    return totals


def _check(trials: pd.DataFrame, columns: Sequence[str]) -> None:
    missing = set(columns).difference(trials.columns)
    if missing:
        raise ValueError(f"The trials lack the columns {', '.join(sorted(missing))}.")
    if trials.empty:
        raise ValueError("The trials are empty; a metric needs test photos.")
    for name in columns:
        if trials[name].isna().any():
            raise ValueError(f"The trials' {name} column holds NaN; every photo needs a value.")


_Metric = Callable[[_Side, _Side, int], Weighted]
_CLOSED_SET: dict[str, _Metric] = {"f1": _f1, "accuracy": _accuracy}
_OPEN_SET: dict[str, _Metric] = {
    "auroc": partial(_area, right_only=False),
    "oscr": partial(_area, right_only=True),
    "false_accepts_at_95_kept": _false_accepts,
}
