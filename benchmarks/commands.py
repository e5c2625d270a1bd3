"""Whole commands, start-up included."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import nn

from benchmarks.measuring import carstudy, scratch, seconds
from benchmarks.photos import write_photos
from benchmarks.rows import Row
from lib.engine.weights import RANDOM
from lib.models.arithmetic import arithmetic
from lib.recogniser import Recogniser, fit
from lib.system.devices import inference_batch
from lib.training.presets import DINO_BASE

HELP_LIMIT_SECONDS, PREDICT_SLACK = 0.5, 1.15
TURNS = 2


def untrained_model(out: Path, backbone: str) -> Recogniser:
    """The default model's shape, with random weights, which take as long."""
    overrides = {"backbone": backbone, "weights": RANDOM, "epochs": 1, "steps": 1}
    return fit("rendered:tiny", out, preset="quick", sharp_only=True, overrides=overrides)


def run(photos: int = 1000, backbone: str = DINO_BASE) -> list[Row]:
    answering = min(seconds(carstudy, "--help") for _ in range(5))
    rows = [Row("carstudy --help", answering, HELP_LIMIT_SECONDS, "s", "limit", False)]
    with scratch() as folder:
        model, source = folder / "model", write_photos(folder / "photos", photos, 10)
        recogniser = untrained_model(model, backbone)
        forward = partial(forward_seconds, recogniser.network.experts[0], recogniser.card.size, photos)
        for options in ([], ["--mixed"]):
            name = f"{' '.join(['carstudy predict', *options])}, {photos:,} photos"
            command = partial(seconds, carstudy, "predict", model, source, *options)
            mode = partial(arithmetic, recogniser.device, bool(options))
            # The two take turns and each keeps its best, as a machine's speed drifts by more than the slack.
            turns = [(command(), forward(mode)) for _ in range(TURNS)]
            ours, bare = map(min, zip(*turns, strict=True))
            rows.append(Row(name, ours, bare, "s", f"its bare forward pass (limit: {1 / PREDICT_SLACK:.2f})", False))
            if not options:
                stock = forward(nullcontext)
                rows.append(Row(name, ours, stock, "s", "a bare forward pass in PyTorch's stock float32", False))
    return rows


@torch.inference_mode()
def forward_seconds(
    network: nn.Module, size: Sequence[int], photos: int, mode: Callable[[], AbstractContextManager[Any]]
) -> float:
    """On ready tensors, at the best of three batch sizes."""
    device = next(network.parameters()).device
    ready, usual = torch.randint(256, (photos, 3, *size), dtype=torch.uint8, device=device), inference_batch(device)

    def forward(batch: int, count: int) -> None:
        with mode():
            torch.cat([network(pixels) for pixels in ready[:count].split(batch)]).cpu()

    def trial(batch: int) -> float:
        forward(batch, batch)
        return seconds(forward, batch, 2 * usual)

    return seconds(forward, min((usual // 2, usual, 2 * usual), key=trial), photos)
