"""A preset is a function that returns a recipe. Nothing downstream reads its name."""

from dataclasses import dataclass, replace

import torch

from lib.models.weights import RANDOM
from lib.training.open_set import CrossEntropy
from lib.training.recipe import Data, Model, Pixels, Recipe, Schedule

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

    def __call__(self, data: Data, seed: int) -> Recipe:
        return Recipe(data, self.pixels, self.model, CrossEntropy(), self.schedule, seed)


OPEN_SET = {
    "smoke": Preset(Pixels((32, 64)), replace(TINY, tuned=0), Schedule(2, 16, 1e-2)),
    "quick": Preset(WIDE, Model(DINO_SMALL, tuned=0), Schedule(30, 128, 3e-3, warmup=1, least_steps=10)),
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


def preset_name(name: str, device: torch.device) -> str:
    """`name`, checked; "auto" is `full` on CUDA and `quick` elsewhere."""
    if name in ("auto", ""):
        return "full" if device.type == "cuda" else "quick"
    if name not in OPEN_SET:
        raise ValueError(f"There is no preset {name!r}. Choose from: auto, {', '.join(OPEN_SET)}.")
    return name
