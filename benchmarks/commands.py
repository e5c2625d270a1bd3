"""Whole commands, start-up included. Each time is the best of several."""

from pathlib import Path

import torch

from benchmarks.measuring import carstudy, scratch, seconds
from benchmarks.photos import write_photos
from benchmarks.rows import Row
from lib.models.weights import RANDOM
from lib.recogniser import Recogniser, fit
from lib.training.presets import DINO_SMALL

HELP_LIMIT_SECONDS, PREDICT_SLACK = 0.5, 1.15
BATCHES = (4, 8, 16, 32, 64, 128)


def run(photos: int = 1000, backbone: str = DINO_SMALL, repeats: int = 2) -> list[Row]:
    answering = min(seconds(carstudy, "--help") for _ in range(5))
    with scratch() as folder:
        overrides = {"backbone": backbone, "weights": RANDOM, "epochs": 1, "steps": 1}
        fit("rendered:tiny", folder / "model", preset="quick", overrides=overrides)
        ours, bare, batch = _predicting(folder / "model", write_photos(folder / "photos", photos, 10), photos, repeats)
    against = f"bare forward pass, float32, batch {batch} (limit: {1 / PREDICT_SLACK:.2f})"
    return [
        Row("carstudy --help", answering, HELP_LIMIT_SECONDS, "s", "limit", False),
        Row(f"carstudy predict, {photos:,} photos", ours, bare, "s", against, False),
    ]


def _predicting(model: Path, folder: Path, photos: int, repeats: int) -> tuple[float, float, int]:
    """The command's seconds, the bare network's, and the batch size that suits the bare network best."""
    recogniser = Recogniser.load(model)
    ready = torch.randint(256, (photos, 3, *recogniser.card.size), dtype=torch.uint8, device=recogniser.device)

    @torch.inference_mode()
    def forward(batch: int, count: int) -> None:
        torch.cat([recogniser.network(pixels)[1] for pixels in ready[:count].split(batch)]).cpu()

    def trial(batch: int) -> float:
        forward(batch, batch)
        return seconds(forward, batch, max(BATCHES))

    best = min(BATCHES, key=trial)
    times = [(seconds(carstudy, "predict", model, folder), seconds(forward, best, photos)) for _ in range(repeats)]
    ours, bare = map(min, zip(*times, strict=True))
    return ours, bare, best
