"""The open-set scores against pytorch-ood, on simulated outputs the size of the paper's CompCars Web split.

Every time is the better of two, and includes fitting.
The peer scores a slice of the test rows, and that time is scaled to all of them.
"""

import timeit
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F

from benchmarks.measuring import with_peak_memory
from benchmarks.rows import Row
from lib.scores import KNN_RANK, SCORES, Outputs

MAHALANOBIS_SLICE, KNN_SLICE = 256, 8_192
LIMIT_SECONDS, LIMIT_GB = 90.0, 2.0


class Size(NamedTuple):
    classes: int
    width: int
    train_rows: int
    test_rows: int


PAPER = Size(858, 768, 38_000, 41_000)


def run(size: Size = PAPER) -> list[Row]:
    ours, peak_gb = with_peak_memory(_time_ours, size)
    return [
        *(Row(name, ours[name], seconds, "s", "pytorch-ood", False) for name, seconds in _time_peer(size).items()),
        Row("all scores, time", sum(ours.values()), LIMIT_SECONDS, "s", "limit", False),
        Row("all scores, peak memory", peak_gb, LIMIT_GB, "GB", "limit", False),
    ]


def _time_ours(size: Size) -> dict[str, float]:
    test, train = _simulated(size)
    return {name: _seconds(score, test, train) for name, score in SCORES.items()}


def _time_peer(size: Size) -> dict[str, float]:
    from pytorch_ood.detector import KNN, RMD, Mahalanobis  # here, so that it does not count in our memory

    test, train = _simulated(size)

    def fit_and_score(detector: Any, rows: int, prepare: Callable[..., torch.Tensor] = torch.Tensor.detach) -> float:
        fitting = _seconds(detector.fit_features, prepare(train.features), train.labels)
        some = prepare(test.features[:rows])
        return fitting + _seconds(detector.predict_features, some) * size.test_rows / len(some)

    return {
        "mahalanobis": fit_and_score(Mahalanobis(None), MAHALANOBIS_SLICE),
        "relative_mahalanobis": fit_and_score(RMD(None), MAHALANOBIS_SLICE),
        "mahalanobis++": fit_and_score(Mahalanobis(None), MAHALANOBIS_SLICE, F.normalize),
        "relative_mahalanobis++": fit_and_score(RMD(None), MAHALANOBIS_SLICE, F.normalize),
        "knn": fit_and_score(KNN(None, k=KNN_RANK), KNN_SLICE),
    }


def _simulated(size: Size) -> tuple[Outputs, Outputs]:
    """Test and training outputs: noisy clusters, of which half the test rows' are unknown."""
    generator = torch.Generator().manual_seed(0)
    centres = torch.randn(2 * size.classes, size.width, generator=generator)
    weight = centres[: size.classes] * 10 / size.width

    def outputs(rows: int, classes: int) -> Outputs:
        labels = torch.arange(rows) % classes
        features = torch.randn(rows, size.width, generator=generator).add_(centres[labels])
        return Outputs(features @ weight.T, features, labels.where(labels < size.classes, -1), weight)

    return outputs(size.test_rows, 2 * size.classes), outputs(size.train_rows, size.classes)


def _seconds(function: Callable[..., object], *arguments: object) -> float:
    return min(timeit.repeat(lambda: function(*arguments), number=1, repeat=2))
