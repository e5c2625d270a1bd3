"""A preset is a function that returns a recipe. Nothing downstream reads its name."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from lib.data.cameras import AnyCamera
from lib.engine.inputs import Trunk
from lib.engine.recipe import Data, Model, Pixels, Recipe, Schedule
from lib.engine.weights import RANDOM
from lib.system.hints import require_known
from lib.training.mixing import Mixing
from lib.training.open_set import CrossEntropy, DistilledSmoothing
from lib.training.student import Student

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
    embedder: Trunk = Trunk(Model(RESNET18, mixed=False), (224, 224))  # for the hard split, alike on any hardware

    def __call__(self, data: Data, seed: int) -> Recipe:
        return Recipe(data, self.pixels, self.model, CrossEntropy(), self.schedule, seed)


OPEN_SET = {
    "smoke": Preset(Pixels((32, 64)), replace(TINY, tuned=0), Schedule(2, 16, 1e-2), embedder=Trunk(TINY, (32, 64))),
    "quick": Preset(WIDE, Model(DINO_SMALL, tuned=0), Schedule(60, 64, 3e-3, warmup=1, least_steps=10)),
    "full": Preset(
        Pixels((168, 336), augment="flip"),
        Model(DINO_SMALL, warm_head=True),
        Schedule(10, 32, 5e-4, warmup=1, backbone_rate=0.12, layer_decay=0.9, least_steps=20),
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
_TUNING = Schedule(6, 32, 1e-3, warmup=0.5, backbone_rate=0.15, least_steps=10)
RECOGNISER = {
    "smoke": OPEN_SET["smoke"],
    "quick": Preset(Pixels((126, 252)), Model(DINO_BASE, tuned=3, drop_patches=0.6, warm_head=True), _TUNING),
    "full": Preset(
        Pixels((224, 448), augment="flip"), Model(DINO_BASE, tuned=6, warm_head=True), replace(_TUNING, epochs=10)
    ),
    "paper": OPEN_SET["paper"],
}


SMALL_BELOW = 128  # pixels of width
_DISTILLING = Schedule(4, 16, 5e-4, decay=0, warmup=0.6, backbone_rate=0.2, layer_decay=0.9, least_steps=15)
_STUDENT = Model(DINO_SMALL, warm_head=True)
# For each preset: the expert for small photos, and the model of `fit --small`.
STUDENTS = {
    "smoke": (Preset(Pixels((16, 32)), replace(TINY, warm_head=True), Schedule(2, 8, 1e-4, steps=2)),) * 2,
    "quick": (Preset(Pixels((98, 196)), _STUDENT, _DISTILLING), Preset(WIDE, _STUDENT, replace(_DISTILLING, epochs=8))),
    "full": (Preset(Pixels((126, 252)), _STUDENT, replace(_DISTILLING, epochs=30, batch=32, warmup=3)),) * 2,
}


def recogniser_recipes(
    preset: str, data: Data, seed: int, overrides: Mapping[str, Any], small: bool, rehearsal: bool
) -> dict[str, Recipe]:
    """The best "teacher" known for a preset, and its "student". For `paper` that is the paper's best: KD-LS at 0.01.

    `overrides` are the student's if it is to be the `small` model, or else the teacher's. The student of a `rehearsal`,
    which only estimates how unknown cars will fare, takes half the epochs.
    """
    teacher = RECOGNISER[preset](data, seed)
    # What says how much the machine can do, or where weights are to be had without a network, holds for both.
    names = ("mixed", "steps", "batch", *(("backbone", "weights") if "weights" in overrides else ()))
    shared = {name: overrides[name] for name in names if name in overrides}
    ours, theirs = (shared, overrides) if small else (overrides, shared)
    if preset == "paper":
        plain = teacher.change(**{name: value for name, value in ours.items() if name != "alpha"})
        teacher = teacher.change(objective=DistilledSmoothing(0.01, plain), **ours)
    else:
        teacher = teacher.change(objective=Mixing(), **ours)
    method = Student(teacher, AnyCamera((30, SMALL_BELOW)), degraded=0.3 if small else 1)
    student = STUDENTS.get(preset, STUDENTS["full"])[small](data, seed).change(objective=method, **theirs)
    if rehearsal:
        student = student.change(epochs=-(-student.schedule.epochs // 2), warmup=student.schedule.warmup / 2)
    return {"teacher": teacher, "student": student}


def preset_name(name: str) -> str:
    """`name`, checked. "auto" is `quick`, so that the default is the same experiment on every device."""
    require_known([name or "auto"], ["auto", *OPEN_SET], "There is no preset")
    return "quick" if name in ("auto", "") else name
