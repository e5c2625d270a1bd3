"""The open-set scores against pytorch-ood, on simulated outputs the size of the paper's CompCars Web split.

Every time is the better of two, and includes fitting.
The peer scores a slice of the test rows, and that time is scaled to all of them.
"""

import multiprocessing
import sys
import timeit
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from typing import Any

import torch
import torch.nn.functional as F

from benchmarks.rows import Row
from lib.scores import KNN_RANK, SCORES, Outputs

CLASSES, WIDTH, TRAIN_ROWS, TEST_ROWS = 858, 768, 38_000, 41_000
MAHALANOBIS_SLICE, KNN_SLICE = 256, 8_192
LIMIT_SECONDS, LIMIT_GB = 90.0, 2.0


def run() -> list[Row]:
    # A fork server's child starts with a clean peak; a spawned one inherits this process's on Linux.
    with ProcessPoolExecutor(1, mp_context=multiprocessing.get_context("forkserver")) as pool:
        ours, peak_gb = pool.submit(_time_ours).result()
    return [
        *(Row(name, ours[name], seconds, "s", "pytorch-ood", False) for name, seconds in _time_peer().items()),
        Row("all scores, time", sum(ours.values()), LIMIT_SECONDS, "s", "limit", False),
        Row("all scores, peak memory", peak_gb, LIMIT_GB, "GB", "limit", False),
    ]


def _time_ours() -> tuple[dict[str, float], float]:
    """Seconds a score, and the peak memory of the whole process, with its inputs and torch itself."""
    import resource  # Unix only, and the other benchmarks should still import elsewhere

    test, train = _simulated()
    seconds = {name: _seconds(score, test, train) for name, score in SCORES.items()}
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return seconds, peak * (1 if sys.platform == "darwin" else 1024) / 1e9


def _time_peer() -> dict[str, float]:
    from pytorch_ood.detector import KNN, RMD, Mahalanobis  # here, so that it does not count in our memory

    test, train = _simulated()

    def fit_and_score(detector: Any, rows: int, prepare: Callable[..., torch.Tensor] = torch.Tensor.detach) -> float:
        fitting = _seconds(detector.fit_features, prepare(train.features), train.labels)
        return fitting + _seconds(detector.predict_features, prepare(test.features[:rows])) * TEST_ROWS / rows

    return {
        "mahalanobis": fit_and_score(Mahalanobis(None), MAHALANOBIS_SLICE),
        "relative_mahalanobis": fit_and_score(RMD(None), MAHALANOBIS_SLICE),
        "mahalanobis++": fit_and_score(Mahalanobis(None), MAHALANOBIS_SLICE, F.normalize),
        "relative_mahalanobis++": fit_and_score(RMD(None), MAHALANOBIS_SLICE, F.normalize),
        "knn": fit_and_score(KNN(None, k=KNN_RANK), KNN_SLICE),
    }


def _simulated() -> tuple[Outputs, Outputs]:
    """Test and training outputs: noisy clusters, of which half the test rows' are unknown."""
    generator = torch.Generator().manual_seed(0)
    centres = torch.randn(2 * CLASSES, WIDTH, generator=generator)
    weight = centres[:CLASSES] * 10 / WIDTH

    def outputs(rows: int, classes: int) -> Outputs:
        labels = torch.arange(rows) % classes
        features = torch.randn(rows, WIDTH, generator=generator).add_(centres[labels])
        return Outputs(features @ weight.T, features, labels.where(labels < CLASSES, -1), weight)

    return outputs(TEST_ROWS, 2 * CLASSES), outputs(TRAIN_ROWS, CLASSES)


def _seconds(function: Callable[..., object], *arguments: object) -> float:
    return min(timeit.repeat(lambda: function(*arguments), number=1, repeat=2))
