"""What a recogniser promises at each width of photo: its threshold, its confidence and its expected figures."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import torch
from scipy.optimize import minimize
from scipy.special import log_expit, log_softmax
from torch import Tensor

from lib.metrics import accuracy, false_accepts, threshold_keeping
from lib.recogniser.model import Recogniser


def just_below(score: float, scores: Tensor) -> float:
    """A hair under `score`, so that rounding cannot move its photo across, but above the next of `scores`."""
    hair, gaps = 1e-3 * (float(scores.std(correction=0)) or 1), score - scores[scores < score]
    return score - min([hair, *(gaps / 2).tolist()])


@dataclass(frozen=True)
class Check:
    """An expert's logits and raw scores on photos that it has not learned from. An unknown car's label is -1."""

    logits: Tensor
    scores: Tensor
    labels: Tensor

    @property
    def known(self) -> Tensor:
        return self.scores[self.labels >= 0]

    @property
    def accuracy(self) -> float:
        return float(accuracy(self.labels, self.logits.argmax(1)))

    def scale(self, keep: float) -> tuple[float, float]:
        """The threshold, and the spread of the known cars' scores."""
        return just_below(threshold_keeping(self.known, keep), self.known), float(self.known.std(correction=0)) or 1.0

    def unknowns_as_if(self, other: "Check") -> Tensor:
        """The unknown cars' scores, on the scale of another model: as far below its known cars as below ours."""
        (ours, our_spread), (theirs, their_spread) = self.scale(0.9), other.scale(0.9)
        return (self.scores[self.labels < 0] - ours) / our_spread * their_spread + theirs


def fit_cooling(logits: Tensor, labels: Tensor) -> float:
    """Temperature scaling (Guo et al. 2017): the factor on the logits that makes the true classes likeliest."""
    centred = (logits - logits.amax(1, keepdim=True)).double().numpy()
    scale = 1 / (float(-np.median(np.sort(centred)[:, -2])) or 1)
    # Platt's targets: n photos, all of them right, show a chance of (n + 1) / (n + 2) and not of 1.
    doubt, runner_up = 1 / (len(labels) + 2), np.argsort(centred)[:, -2]

    def surprise(exponent: np.ndarray) -> float:
        chances, rows = log_softmax(scale * np.exp(exponent) * centred, 1), np.arange(len(labels))
        return -((1 - doubt) * chances[rows, labels.numpy()] + doubt * chances[rows, runner_up]).mean()

    return scale * float(np.exp(minimize(surprise, [1.0], method="Nelder-Mead", bounds=[(-5, 6)]).x[0]))


def fit_known(known: Tensor, unknown: Tensor, unknown_share: float = 0.5) -> tuple[float, float]:
    """Platt scaling: the slope and bias of the log-odds that a score is a known car's."""
    centre, spread = float(known.mean()), float(torch.cat([known, unknown]).std()) or 1.0
    sides = [((scores.double().numpy() - centre) / spread, 1 / (len(scores) + 2)) for scores in (known, unknown)]

    def surprise(line: np.ndarray) -> float:
        total = 0.0
        for (scores, doubt), sign, weight in zip(sides, (1, -1), (1 - unknown_share, unknown_share), strict=True):
            odds = sign * (line[0] * scores + line[1])
            total -= weight * ((1 - doubt) * log_expit(odds) + doubt * log_expit(-odds)).mean()
        return total

    slope, bias = minimize(surprise, [1.0, 0.0], bounds=[(0, None), (None, None)]).x
    return float(slope / spread), float(bias - slope * centre / spread)


def promise(
    recogniser: Recogniser, checks: Mapping[int, Check], rehearsals: Mapping[int, Check], keep: float
) -> dict[str, Any]:
    """Set the threshold and the confidence from a check at each width, the widest being the photos as they are.

    The model knows every class, so only its `rehearsals`, the same checks of a second model, have met unknown cars.
    Returns the expected figures.
    """
    native = max(checks)
    threshold, spread = checks[native].scale(keep)
    rows, figures = {}, {}
    for width, check in sorted(checks.items()):
        own_threshold, own_spread = check.scale(keep)
        gain = spread / own_spread
        shift = threshold - gain * own_threshold
        unknown = rehearsals[width].unknowns_as_if(check) if rehearsals else _without_own_class(check)
        line = fit_known(gain * check.scores + shift, gain * unknown + shift)
        rows[width] = gain, shift, fit_cooling(check.logits, check.labels), *line
        figures[width] = {"accuracy": check.accuracy}
        figures[width]["knowns_kept"] = float((check.scores >= own_threshold).double().mean())
        if rehearsal := rehearsals.get(width):
            through = false_accepts(rehearsal.known, rehearsal.scores[rehearsal.labels < 0], keep)
            figures[width]["unknowns_let_through"] = float(through)
    table, small_below = recogniser.network.by_width, recogniser.card.small_below
    for served in (
        range(small_below),
        range(small_below, len(table)),
    ):  # one expert's figures say nothing of the other's
        if anchors := [width for width in rows if min(width, len(table) - 1) in served]:
            columns = np.transpose([rows[width] for width in anchors])
            values = [np.interp(np.log1p(served), np.log1p(anchors), column) for column in columns]
            table[served.start : served.stop] = torch.tensor(np.transpose(values), dtype=torch.float32)
    recogniser.set_threshold(threshold)
    recogniser.card.calibrated = True
    return figures.pop(native) | {"by_width": [{"width": width} | own for width, own in figures.items()]}


def _without_own_class(check: Check) -> Tensor:
    """Failing a second model, a known car plays an unknown one, and loses what its class led the next one by."""
    best, second = check.logits.topk(2).values.T
    return check.scores - 2 * (best - second)


def trade_off(known: Tensor, unknown: Tensor, chosen: float) -> pd.DataFrame:
    """Thresholds about the `chosen` one, and in percent what each keeps and lets through."""
    thresholds = sorted({chosen, *(threshold_keeping(known, share) for share in (0.5, 0.7, 0.8, 0.9, 0.95, 0.99))})
    shares = {"knowns_kept": known} | ({"unknowns_let_through": unknown} if len(unknown) else {})
    columns = {name: [100 * float((s >= each).double().mean()) for each in thresholds] for name, s in shares.items()}
    return pd.DataFrame(
        {"threshold": thresholds, **columns, "chosen": ["yes" * (each == chosen) for each in thresholds]}
    )
