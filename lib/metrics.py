"""Closed-set and open-set metrics, from 0 to 1 and exact under ties. A larger score always means "known".

Inputs may be tensors on any device, arrays, Series or lists, with one value a photo.
"""

import math
from collections.abc import Sequence

import numpy as np
import pandas as pd
import torch
from numpy.typing import ArrayLike
from torch import Tensor

Values = Tensor | ArrayLike


class Metric(float):
    """A metric's value, with each photo's `influence`: about how much lower the value would be without that photo.

    Intervals are made from it. Where there are unknown photos, theirs come after those of the known ones.
    """

    influence: np.ndarray


def _metric(value: float, *influences: np.ndarray) -> Metric:
    metric = Metric(value)
    metric.influence = np.concatenate([(each - each.mean()) / max(len(each) - 1, 1) for each in influences])
    return metric


def mean(values: Values) -> Metric:
    """The mean of anything that is measured on each photo."""
    numbers = _numbers(values, "values")
    return _metric(numbers.mean(), numbers)


def accuracy(labels: Values, predictions: Values) -> Metric:
    """The share of photos that are classified rightly."""
    truth, guess = _class_codes(labels, predictions)
    return mean(truth == guess)


def macro_f1(labels: Values, predictions: Values) -> Metric:
    """The mean of 2 TP / (2 TP + FP + FN) over the classes that occur in `labels`."""
    truth, guess = _class_codes(labels, predictions)
    right, size = truth == guess, max(truth.max(), guess.max()) + 1
    hits, actual = np.bincount(truth, right, size), np.bincount(truth, minlength=size)
    both = actual + np.bincount(guess, minlength=size)
    f1, classes = 2 * hits / both, np.count_nonzero(actual)
    # Leaving a photo out changes the F1 of its own class, and of the class that it was mistaken for.
    own = 2 * (hits[truth] - right) / np.maximum(both[truth] - 1 - right, 1) - f1[truth]
    other = np.where(right, 0, 2 * hits[guess] / np.maximum(both[guess] - 1, 1) - f1[guess])
    without = (f1.sum() + own + other) / np.maximum(classes - (actual[truth] == 1), 1)
    return _metric(f1.sum() / classes, (1 - len(truth)) * without)


def auroc(known_scores: Values, unknown_scores: Values) -> Metric:
    """The chance that a known photo scores above an unknown one; a tie counts half."""
    return oscr(known_scores, np.ones(len(_numbers(known_scores, "known scores"))), unknown_scores)


def oscr(known_scores: Values, correct: Values, unknown_scores: Values) -> Metric:
    """The area under `oscr_curve` (Dhamija et al. 2018): as `auroc`, but a misclassified known photo never wins."""
    known, unknown = _numbers(known_scores, "known scores"), _numbers(unknown_scores, "unknown scores")
    right = _flags(correct, len(known))
    wins, defeats = right * _beaten(known, unknown), _beaten(-unknown, -known[right])
    return _metric(wins.sum() / (len(known) * len(unknown)), wins / len(unknown), defeats / len(known))


def roc_curve(known: Values, unknown: Values) -> tuple[Tensor, Tensor]:
    """The shares of unknowns accepted and of knowns kept, as the threshold falls through every distinct score."""
    return oscr_curve(known, np.ones(len(_numbers(known, "known scores"))), unknown)


def oscr_curve(known: Values, correct: Values, unknown: Values) -> tuple[Tensor, Tensor]:
    """The shares of unknowns accepted and of knowns both kept and right, from (0, 0) to (1, accuracy)."""
    knowns, unknowns = _numbers(known, "known scores"), _numbers(unknown, "unknown scores")
    thresholds = np.unique(np.concatenate([knowns, unknowns]))[::-1]

    def accepted(scores: np.ndarray) -> Tensor:
        return torch.from_numpy(np.r_[0.0, len(scores) - np.sort(scores).searchsorted(thresholds)])

    return accepted(unknowns) / len(unknowns), accepted(knowns[_flags(correct, len(knowns))]) / len(knowns)


def threshold_keeping(known_scores: Values, share: float) -> float:
    """The highest threshold for which `score >= threshold` keeps at least `share` of the knowns."""
    if not 0 < share <= 1:
        raise ValueError(f"The share of knowns to keep must be above 0 and at most 1, such as 0.95; got {share}.")
    falling = np.sort(_numbers(known_scores, "known scores"))[::-1]
    kept = np.arange(1, len(falling) + 1) / len(falling)
    return float(falling[kept.searchsorted(share)])


def false_accepts(known_scores: Values, unknown_scores: Values, kept: float = 0.95) -> Metric:
    """The share of unknowns accepted at the threshold that keeps the share `kept` of the knowns."""
    known, unknown = _numbers(known_scores, "known scores"), _numbers(unknown_scores, "unknown scores")
    threshold = threshold_keeping(known, kept)
    # The knowns act through the threshold. The slope is taken over their share's own uncertainty (Woodruff 1952).
    reach = max(2 * math.sqrt(kept * (1 - kept) / len(known)), 1 / len(known))
    fewer, more = max(kept - reach, 1e-9), min(kept + reach, 1)
    slope = np.diff([(unknown >= threshold_keeping(known, share)).mean() for share in (fewer, more)]) / (more - fewer)
    return _metric((unknown >= threshold).mean(), -slope * (known >= threshold), 1.0 * (unknown >= threshold))


def reliability(confidence: Values, correct: Values, bins: int = 15) -> tuple[Tensor, Tensor, Tensor]:
    """Mean confidence, accuracy and count in each of `bins` equal steps of (0, 1]. An empty bin's means are NaN."""
    confidences = _numbers(confidence, "confidences")
    if confidences.min() < 0 or confidences.max() > 1 + 1e-6:
        raise ValueError("Confidences must be probabilities from 0 to 1, such as the largest softmax value.")
    if bins < 1:
        raise ValueError(f"There must be at least one bin, not {bins}.")
    index = (np.arange(1, bins) / bins).searchsorted(confidences)
    count, believed, right = (
        torch.from_numpy(np.bincount(index, weights, minlength=bins))
        for weights in (None, confidences, _flags(correct, len(index)))
    )
    return believed / count, right / count, count


def calibration_error(confidence: Values, correct: Values, bins: int = 15) -> float:
    """Expected calibration error (Guo et al. 2017): |confidence − accuracy| a bin, weighted by its photos."""
    believed, right, count = reliability(confidence, correct, bins)
    return float(((believed - right).abs() * count).nansum() / count.sum())


def openness(known_classes: int, unknown_classes: int) -> float:
    """1 − √(2K / (2K + U)) for K known and U unknown classes (Scheirer et al. 2013); 0 is a closed set."""
    if known_classes < 1 or unknown_classes < 0:
        raise ValueError(f"Openness needs known > 0 and unknown >= 0; got {known_classes} and {unknown_classes}.")
    return 1 - math.sqrt(2 * known_classes / (2 * known_classes + unknown_classes))


def pool_tracks(values: Tensor, tracks: Sequence[str]) -> tuple[Tensor, Tensor]:
    """Each track's mean row and the index of its first row, in order of appearance. A "" is a track of its own."""
    names = _column(tracks, "tracks")
    if len(names) != len(values) or values.isnan().any():
        raise ValueError(f"Expected a row without NaN for each of {len(names)} track ids; got {len(values)} rows.")
    codes = np.where(names == "", -1 - np.arange(len(names)), pd.factorize(names)[0])
    order = pd.factorize(codes)[0]
    first_rows = torch.from_numpy(np.unique(order, return_index=True)[1]).to(values.device)
    index = torch.tensor(order, device=values.device)
    values = values.to(torch.promote_types(values.dtype, torch.float32))
    sums = values.new_zeros(len(first_rows), *values.shape[1:]).index_add(0, index, values)
    return sums / index.bincount().view(-1, *[1] * (values.ndim - 1)), first_rows


def _beaten(scores: np.ndarray, rivals: np.ndarray) -> np.ndarray:
    """How many of `rivals` lie below each score, a tie counting half."""
    rivals = np.sort(rivals)
    return (rivals.searchsorted(scores, "left") + rivals.searchsorted(scores, "right")) / 2


def _class_codes(labels: Values, predictions: Values) -> list[np.ndarray]:
    """Both columns as integers, in which the classes that occur in `labels` come first."""
    truth, guess = _column(labels, "labels"), _column(predictions, "predictions")
    if len(truth) != len(guess):
        raise ValueError(f"Expected one prediction a label; got {len(guess)} for {len(truth)}.")
    return np.split(pd.factorize(np.concatenate([truth, guess]))[0], 2)


def _flags(correct: Values, length: int) -> np.ndarray:
    flags = _numbers(correct, "`correct` flags")
    if len(flags) != length or not np.isin(flags, (0, 1)).all():
        raise ValueError(f"`correct` must hold one true or false for each of the {length} known photos.")
    return flags.astype(bool)


def _numbers(values: Values, name: str) -> np.ndarray:
    return _column(values, name).astype(np.float64)


def _column(values: Values, name: str) -> np.ndarray:
    if isinstance(values, Tensor):
        values = values.detach().cpu()
        values = values.double() if values.is_floating_point() else values  # numpy has no bfloat16
    column = np.asarray(values)
    if column.ndim != 1:
        raise ValueError(f"The {name} must be one value a photo, not of shape {column.shape}.")
    if not len(column):
        raise ValueError(f"There are no {name}; the metric needs at least one such photo.")
    if pd.isna(column).any():
        raise ValueError(f"The {name} hold NaN; check whether training diverged.")
    return column
