"""Time to accuracy: `carstudy fit` against a plain timm fine-tune of the same backbone that is given half an hour.

CARSTUDY_BENCHMARK_PHOTOS names real photos, such as Stanford Cars. Both train on 70% of the photos of 49 classes for
each core, from nothing but downloaded weights, and name the other 30%. timm trains on `fit`'s validation photos too.
"""

import math
import os
import sys
import time
from collections.abc import Sequence
from io import BytesIO
from itertools import chain, repeat
from pathlib import Path

import pandas as pd
import timm
import torch
from timm.data import ImageDataset, create_loader
from timm.optim import create_optimizer_v2
from torch.nn.functional import cross_entropy

from benchmarks.contenders import Batches, descent, mixed_precision
from benchmarks.measuring import scratch
from benchmarks.recogniser import fitted
from benchmarks.rows import Row
from lib.data.catalog import load_catalog
from lib.data.splits import Split, sample_classes, split_catalog
from lib.engine.weights import RANDOM
from lib.recogniser import Recogniser, evaluate
from lib.system.devices import pick_device
from lib.system.processes import core_count
from lib.training.presets import DINO_SMALL, RECOGNISER

# What is usual for DINOv2: a low rate that falls off towards the first layer, and a higher one for the new head.
RATE, HEAD_RATE, LAYER_DECAY, DECAY, BATCH, WARMUP = 5e-5, 1e-3, 0.85, 0.05, 16, 0.1
CLASSES_A_CORE = 49
# timm's model has no second network for small photos either.
FITS = (("--sharp-only", "--set", "backbone", DINO_SMALL), ("--sharp-only",))


def run(minutes: float = 30, preset: str = "quick") -> list[Row]:
    if not (source := os.environ.get("CARSTUDY_BENCHMARK_PHOTOS")):
        print("Left out: set CARSTUDY_BENCHMARK_PHOTOS to real photos.", file=sys.stderr)
        return []
    with scratch() as folder:
        split = split_catalog(sample_classes(load_catalog(source), CLASSES_A_CORE * core_count()), 0, known=1.0)
        theirs, against, rows = _timm_accuracy(split, split.test, minutes, preset), "a timm fine-tune", []
        print(f"timm names {theirs:.1f}% of {len(split.test)} photos", file=sys.stderr)
        for number, options in enumerate(FITS if preset == "quick" else FITS[-1:]):
            model, name = folder / str(number), " ".join(["fit", *options])
            took = fitted(split, 0, model, "--preset", preset, *options)
            ours = evaluate(Recogniser.load(model, mixed=True), split.test.assign(split="")).as_json()["accuracy"]
            print(f"{name} names {ours:.1f}% after {took:.1f} min", file=sys.stderr)
            rows += [
                Row(f"{name}, time", took, minutes, "min", against, False),
                Row(f"{name}, accuracy", ours, theirs, "%", against, True),
            ]
    return rows


def _timm_accuracy(split: Split, test: pd.DataFrame, minutes: float, preset: str) -> float:
    ours, device, started = RECOGNISER[preset], pick_device("auto"), time.perf_counter()
    name, size = ours.model.backbone, ours.pixels.size
    sized: dict = {"img_size": size} if name.startswith("vit") else {}
    model = timm.create_model(name, ours.model.weights != RANDOM, num_classes=len(split.known), **sized).to(device)

    def loader(rows: pd.DataFrame, training: bool) -> Batches:
        photos = ImageDataset("", reader=_Listed(rows, split.known))
        whole_car: dict = {
            "scale": (0.7, 1),
            "ratio": (1.3, 2.4),
            "crop_pct": 1,
            "crop_mode": "squash",
            "color_jitter": 0,
        }
        return create_loader(
            photos, (3, *size), BATCH, training, num_workers=0, persistent_workers=False, device=device, **whole_car
        )

    optimiser = create_optimizer_v2(model, "adamw", RATE, DECAY, layer_decay=LAYER_DECAY, fused=True)
    descend, head = descent(optimiser, device), set(model.get_classifier().parameters())  # type: ignore[operator]
    for group in optimiser.param_groups:
        group["params"] = [each for each in group["params"] if each not in head]
    optimiser.add_param_group({"params": list(head), "lr_scale": HEAD_RATE / RATE})
    for photos, labels in chain.from_iterable(repeat(loader(split.rows[split.rows["side"] != "test"], True))):
        if (done := (time.perf_counter() - started) / 60 / minutes) >= 1:
            break
        for group in optimiser.param_groups:
            group["lr"] = RATE * group["lr_scale"] * min(done / WARMUP, (1 + math.cos(math.pi * done)) / 2)
        with mixed_precision(device):
            loss = cross_entropy(model(photos), labels, label_smoothing=0.1)
        descend(loss)
    with torch.no_grad(), mixed_precision(device):
        right = [model.eval()(photos).argmax(1) == labels for photos, labels in loader(test, False)]
    return 100 * torch.cat(right).float().mean().item()


class _Listed:
    """A reader for timm's data set."""

    def __init__(self, rows: pd.DataFrame, classes: Sequence[str]) -> None:
        self.samples = list(zip(rows["path"], pd.Index(classes).get_indexer(rows["label"]), strict=True))

    def __len__(self) -> int:
        return len(self.samples)

    def __getitem__(self, at: int) -> tuple[BytesIO, int]:
        return BytesIO(Path(self.samples[at][0]).read_bytes()), self.samples[at][1]
