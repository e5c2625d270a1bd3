"""Training in steady state, from generated 800 × 567 JPEGs and random weights. It needs no Jupyter and no network.

Contenders take turns, a whole epoch each, so that drift hits all alike and no loader works ahead on another's time.
The first turn warms up and compiles. A speed is the median of the later ones.
"""

import gc
import os
import statistics
import sys
from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import NamedTuple

import pandas as pd
import torch

from benchmarks.contenders import Epoch, kit_epoch, kit_stepper, plain_hallucination, timm_loader, timm_loop
from benchmarks.measuring import scratch, seconds
from benchmarks.photos import write_photos
from benchmarks.rows import Row
from lib.data.cameras import Degrade
from lib.data.catalog import load_catalog
from lib.data.views import derive, join
from lib.engine.recipe import Data, Model, Recipe
from lib.engine.store import train_one
from lib.engine.weights import RANDOM
from lib.models.arithmetic import cudnn_settings
from lib.system.processes import core_count
from lib.system.workspace import Workspace
from lib.training.presets import OPEN_SET
from lib.training.stages import CROSS_DOMAIN, Stages

CLASSES, PAIRS = 858, 512
PAPER, CACHED_SIDE = OPEN_SET["paper"], 448
BARE, ORIGINALS, CACHED = "ready tensors", "from the originals", f"from a {CACHED_SIDE} px cache"


@dataclass(frozen=True)
class Settings:
    device: str
    models: tuple[tuple[Model, int], ...]  # each with its photos' side; the rest of its recipe is `paper`
    steps: int  # an epoch
    workers: tuple[int, ...]  # timm's best of these counts
    modes: tuple[str | None, ...]  # and of these torch.compile modes; None is eager
    hallucination: str  # a preset
    hallucination_steps: int
    batch: int = PAPER.schedule.batch
    repeats: int = 3


ON_CPU = Settings("cpu", ((Model("resnet18"), 224),), 5, (0, 1, 2), (None,), "quick", 8)
ON_CUDA = Settings(
    "cuda",
    ((PAPER.model, PAPER.pixels.size[0]), (Model("resnet50"), 224)),
    128,
    (min(16, -(-core_count() // 2)), min(32, core_count())),
    (None, "reduce-overhead"),
    "paper",
    500,
)


class Timing(NamedTuple):
    speed: float  # photos a second
    warm_up: float  # seconds that the first epoch took beyond a steady one


def run(settings: Settings | None = None) -> list[Row]:
    settings = settings or (ON_CUDA if torch.cuda.is_available() else ON_CPU)
    rows = []
    with scratch() as folder, cudnn_settings(exact=False, benchmark=True):
        if any(settings.modes):  # a run as long as the paper's compiles, and these few epochs stand for one
            os.environ.setdefault("CARSTUDY_COMPILE", "1")
        workspace = Workspace.at(folder, settings.device)
        source = write_photos(folder / "photos", settings.steps * settings.batch, CLASSES)
        catalog = load_catalog(source)
        for model, side in settings.models:
            recipe = PAPER(Data(with_sides(catalog), sorted(set(catalog["label"]))), 0)
            recipe = recipe.change(model=model, weights=RANDOM, size=side, batch=settings.batch, steps=settings.steps)
            rows += _fine_tuning(recipe, source, settings, workspace)
            _release()
        rows += _hallucination(catalog.head(PAIRS), settings, workspace)
        _release()
    return rows


def with_sides(rows: pd.DataFrame) -> pd.DataFrame:
    """Every photo trains, as in timm's folder. A recipe wants validation rows too, which no race reads."""
    return join(rows.assign(side="train"), rows.head(2).assign(side="val"))


def _release() -> None:
    """End a race's loader processes, and give back its graphs and memory."""
    gc.collect()
    torch.compiler.reset()
    torch.cuda.empty_cache()


def race(title: str, contenders: Mapping[str, Epoch], photos: int, settings: Settings) -> dict[str, Timing]:
    def finished(epoch: Epoch) -> None:
        epoch()
        if settings.device == "cuda":
            torch.cuda.synchronize()

    finished(lambda: None)
    first = {}
    for name, epoch in contenders.items():
        try:
            first[name] = seconds(finished, epoch)
        except torch._dynamo.exc.TorchDynamoException as error:
            print(f"{title}, {name}: left out, because compiling failed: {error}"[:500], file=sys.stderr)
        else:
            print(f"{title}, {name}: the first epoch took {first[name]:.1f} s", file=sys.stderr)
    turns = [{name: seconds(finished, contenders[name]) for name in first} for _ in range(settings.repeats)]
    timings = {}
    for name in first:
        steady = statistics.median(turn[name] for turn in turns)
        timings[name] = Timing(photos / steady, max(first[name] - steady, 0))
        print(f"{title}, {name}: {', '.join(f'{photos / turn[name]:.1f}' for turn in turns)} photos/s", file=sys.stderr)
    return timings


def _fine_tuning(recipe: Recipe, source: Path, settings: Settings, workspace: Workspace) -> list[Row]:
    title, device = f"{recipe.model.backbone.partition('.')[0]}, {recipe.pixels.size[0]} px", workspace.device
    stepper = kit_stepper(recipe, workspace)
    # Ours goes first, so it is the one that meets an empty compiler cache.
    contenders = {
        ORIGINALS: kit_epoch(stepper, recipe, workspace),
        CACHED: kit_epoch(stepper, recipe.change(longest=CACHED_SIDE), workspace),
    }
    loaders = {f"{workers} workers": timm_loader(source, recipe, device, workers) for workers in settings.workers}
    loaders = {BARE: [next(iter(timm_loader(source, recipe, device, 0)))] * settings.steps} | loaders
    for mode in settings.modes:
        loop, how = timm_loop(recipe, device, mode), f"compiled ({mode})" if mode else "eager"
        contenders |= {f"timm, {how}, {name}": partial(loop, batches) for name, batches in loaders.items()}
    timings = race(title, contenders, settings.steps * settings.batch, settings)

    def fastest(start: str, end: str) -> list[str]:
        names = [name for name in timings if name.startswith(start) and name.endswith(end)]
        return sorted(names, key=lambda name: timings[name].speed)[-1:]

    rivals = dict.fromkeys([*fastest("timm", "workers"), *fastest("timm, eager", "workers"), *fastest("timm", BARE)])
    rows = [
        Row(f"{title}, {ours}", timings[ours].speed, timings[rival].speed, "photos/s", rival, True)
        for ours in (ORIGINALS, CACHED)
        for rival in rivals
    ]
    # A mode compiles on its first contender, which is the one with ready tensors.
    compiling = [name for name in timings if name.startswith("timm, compiled") and name.endswith(BARE)]
    return rows + [
        Row(f"{title}, compile time", timings[ORIGINALS].warm_up, timings[rival].warm_up, "s", rival, False)
        for rival in compiling
    ]


def _hallucination(web: pd.DataFrame, settings: Settings, workspace: Workspace) -> list[Row]:
    preset, steps = CROSS_DOMAIN[settings.hallucination], settings.hallucination_steps
    rows = join(with_sides(web), with_sides(derive(web, Degrade()).assign(domain="surveillance")))
    shared = {"weights": RANDOM, "mixed": True, "batch": min(preset.stage_one.batch, len(web))}
    overrides = {"pretraining": shared | {"epochs": 1, "steps": 1}, "stage_one": shared | {"steps": steps}}
    stages = Stages(preset, rows, tuple(sorted(set(web["label"]))), 0, overrides)
    train_one(stages.pretraining, workspace)
    recipe, title = stages.stage_one, f"hallucination stage, {settings.hallucination}"
    contenders = {
        "ours": kit_epoch(kit_stepper(recipe, workspace), recipe, workspace),
        "plain": plain_hallucination(recipe, workspace),
    }
    timings = race(title, contenders, steps * recipe.schedule.batch, settings)
    ours, plain, against = timings["ours"], timings["plain"], f"plain eager loop, {BARE}"
    compiling = [Row(f"{title}, compile time", ours.warm_up, plain.warm_up, "s", "an eager loop's warm-up", False)]
    return [Row(title, ours.speed, plain.speed, "pairs/s", against, True), *(compiling if any(settings.modes) else [])]
