"""`evaluate`, `calibrate`, `enrol` and `check --labels` from empty caches, over one bare pass of their network.

The functions are timed, so the 3 s in which a command starts are not. Growth is measured with a tiny backbone, which
cannot hide it.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path

from benchmarks.commands import PREDICT_SLACK, forward_seconds, untrained_model
from benchmarks.measuring import scratch, seconds
from benchmarks.photos import blotches, write_photos
from benchmarks.rows import Row
from lib.engine.inputs import Trunk
from lib.models.arithmetic import arithmetic
from lib.recogniser import Recogniser, calibrate, enrol, evaluate, fit, suspect_labels
from lib.training.presets import DINO_BASE, OPEN_SET

CLASSES, FACTOR, LABELS = 20, 10, "check --labels"


def run(photos: int = 600, many: int = 30_000, backbone: str = DINO_BASE, preset: str = "quick") -> list[Row]:
    with scratch() as folder:
        model, source = untrained_model(folder / "model", backbone), write_photos(folder / "photos", photos, CLASSES)
        frozen, rows = OPEN_SET[preset], []
        checker = Trunk(frozen.model, frozen.pixels.size).network().to(model.device)
        for name, work in _works(model, preset).items():
            if name == LABELS:
                bare = forward_seconds(checker, frozen.pixels.size, photos, partial(arithmetic, model.device, True))
            else:
                exact = partial(arithmetic, model.device, False)
                bare = forward_seconds(model.network.experts[0], model.card.size, photos, exact)
            against = f"a bare pass (limit: {1 / PREDICT_SLACK:.2f})"
            rows.append(Row(f"{name}, {photos:,} photos", _cold(work, source), bare, "s", against, False))
        sources = [write_photos(folder / str(count), count, CLASSES, blotches) for count in (many // FACTOR, many)]
        for name, work in _works(fit("rendered:tiny", preset="smoke", sharp_only=True), "smoke").items():
            few, all_of_them = (_cold(work, each) for each in sources)
            title, against = f"{name}, time for {many:,} photos over {many // FACTOR:,}", "linear growth"
            rows.append(Row(title, all_of_them / few, FACTOR, "times", against, False))
    return rows


def _works(model: Recogniser, preset: str) -> dict[str, Callable[[Path], object]]:
    model.card.classes = [f"class{kind:04}" for kind in range(len(model.card.classes))]  # so that some are known
    strangers = Recogniser(
        replace(model.card, classes=[f"other {n}" for n in model.card.classes]), model.network, model.device
    )
    return {
        "evaluate": lambda source: evaluate(model, source).as_json(),
        "calibrate": partial(calibrate, model, keep=0.9),
        "enrol": partial(enrol, strangers),
        LABELS: partial(suspect_labels, preset=preset),
    }


def _cold(work: Callable[[Path], object], source: Path) -> float:
    with scratch():
        return seconds(work, source)
