"""A preset is a function that returns a recipe. Nothing downstream reads its name."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import torch

from lib.engine.inputs import Trunk
from lib.engine.recipe import Data, Model, Pixels, Recipe, Schedule
from lib.engine.weights import RANDOM
from lib.training.open_set import CrossEntropy, DistilledSmoothing, LabelSmoothing

DINO_SMALL = "vit_small_patch14_dinov2.lvd142m"
RESNET18 = "resnet18.a1_in1k"
TINY = Model("test_resnet", RANDOM, mixed=False)
WIDE = Pixels((112, 224))  # a car's crop is about twice as wide as it is high


@dataclass(frozen=True)
class Preset:
    pixels: Pixels
    model: Model
    schedule: Schedule
    split: str = "random"
    embedder: Trunk = Trunk(Model(RESNET18), (224, 224))  # for the hard split

    def __call__(self, data: Data, seed: int) -> Recipe:
        return Recipe(data, self.pixels, self.model, CrossEntropy(), self.schedule, seed)


OPEN_SET = {
    "smoke": Preset(Pixels((32, 64)), replace(TINY, tuned=0), Schedule(2, 16, 1e-2), embedder=Trunk(TINY, (32, 64))),
    "quick": Preset(WIDE, Model(DINO_SMALL, tuned=0), Schedule(60, 64, 3e-3, warmup=1, least_steps=10)),
    "full": Preset(
        Pixels((224, 224), "centre", "paper", longest=448),
        Model("convnext_tiny.fb_in1k", drop_path=0.1),
        Schedule(30, 32, 1e-3, warmup=2, backbone_rate=0.2, least_steps=20),
        "hard",
    ),
    # Section 4 of Wolf et al. It does not state drop path or the window size; these are mmpretrain's.
    "paper": Preset(
        Pixels((256, 256), "centre", "paper", "photos"),
        Model("swinv2_small_window8_256.ms_in1k", drop_path=0.3),
        Schedule(200, 32, 1e-3, decay=0.05, warmup=2, final_rate=0.01),
        "hard",
    ),
}


DINO_BASE = "vit_base_patch14_dinov2.lvd142m"
_TUNING = Schedule(4, 32, 1e-3, warmup=0.3, backbone_rate=0.1, least_steps=10)
RECOGNISER = {
    "smoke": OPEN_SET["smoke"],
    "quick": Preset(Pixels((126, 252)), Model(DINO_BASE, tuned=3, drop_patches=0.5, warm_head=True), _TUNING),
    "full": Preset(
        Pixels((224, 448), augment="flip"), Model(DINO_BASE, tuned=6, warm_head=True), replace(_TUNING, epochs=10)
    ),
    "paper": OPEN_SET["paper"],
}


def recogniser_recipe(preset: str, data: Data, seed: int, overrides: Mapping[str, Any]) -> Recipe:
    """The best recipe known for a preset. For `paper` that is the paper's best: KD-LS at α = 0.01."""
    recipe = RECOGNISER[preset](data, seed)
    if preset == "paper":
        teacher = recipe.change(**{name: value for name, value in overrides.items() if name != "alpha"})
        return recipe.change(objective=DistilledSmoothing(0.01, teacher), **overrides)
    return recipe.change(objective=LabelSmoothing(0.1), **overrides)


def preset_name(name: str, device: torch.device) -> str:
    """`name`, checked; "auto" is `full` on CUDA and `quick` elsewhere."""
    if name in ("auto", ""):
        return "full" if device.type == "cuda" else "quick"
    if name not in OPEN_SET:
        raise ValueError(f"There is no preset {name!r}. Choose from: auto, {', '.join(OPEN_SET)}.")
    return name
