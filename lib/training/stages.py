"""The second paper's presets, and the recipes of its stages for one split."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from lib.data.domains import in_domain
from lib.data.sides import lots
from lib.data.steps import Degrade
from lib.data.views import join
from lib.training.hallucinating import Hallucination, Upscale, hallucinated
from lib.training.inputs import Trunk
from lib.training.joint import Joint
from lib.training.objective import Objective
from lib.training.presets import DINO_SMALL, RESNET18, TINY, WIDE, Preset
from lib.training.recipe import Data, Model, Pixels, Recipe, Schedule

STAGES = ("pretraining", "stage_one", "restoration", "joint", "locator")


@dataclass(frozen=True)
class CrossDomainPreset:
    classifier: Preset  # with a fixed number of steps, so that every method has the same budget
    upscale: Upscale
    pretraining: Schedule
    loss_network: Model
    loss_layer: str
    stage_one: Schedule
    locator: Trunk  # whose channels find the parts
    joint: Schedule
    joint_layer: str
    copies: int = 8  # how often the joint method degrades each web photo


def _adam(epochs: int, steps: int, rate: float, batch: int = 16) -> Schedule:
    return Schedule(epochs, batch, rate, decay=0, optimiser="adam", warmup=0.2, steps=steps)


_SMOKE = _adam(2, 2, 1e-3, batch=4)
# Section 5.2 of Lin et al.: 15,000 steps of 16 pairs at a constant rate.
_LIN = Schedule(30, 16, 1e-4, decay=5e-4, optimiser="adam", final_rate=1, steps=500)
_LOCATOR = Trunk(Model(RESNET18), (224, 224), "layer3")
CROSS_DOMAIN = {
    "smoke": CrossDomainPreset(
        Preset(Pixels((32, 64)), replace(TINY, tuned=0, hidden=16), Schedule(2, 16, 1e-2, steps=4)),
        Upscale(8, 1, residual=True),
        _SMOKE,
        TINY,
        "pool",
        _SMOKE,
        Trunk(TINY, (64, 64), "layer3"),
        _SMOKE,
        "layer4",
        1,
    ),
    "quick": CrossDomainPreset(
        Preset(WIDE, Model(DINO_SMALL, tuned=0, hidden=512), Schedule(30, 64, 1e-3, warmup=1, steps=30)),
        Upscale(32, 3, residual=True),
        _adam(3, 100, 1e-3),
        Model(RESNET18),
        "pool",
        _adam(4, 40, 3e-4),
        _LOCATOR,
        _adam(4, 80, 5e-4),
        "block12",
    ),
    "full": CrossDomainPreset(
        Preset(
            Pixels((224, 224), augment="flip"), Model(RESNET18, hidden=512), Schedule(20, 64, 1e-3, warmup=1, steps=250)
        ),
        Upscale(64, 6, residual=True),
        _adam(10, 500, 1e-3),
        Model(RESNET18),
        "pool",
        _adam(10, 500, 3e-4),
        _LOCATOR,
        _adam(10, 500, 3e-4),
        "layer4",
    ),
    "paper": CrossDomainPreset(
        Preset(Pixels((227, 227)), Model("alexnet"), _LIN),
        Upscale(56, 4, residual=False),
        _LIN,
        Model("alexnet"),
        "fc6",
        _LIN,
        Trunk(Model("alexnet"), (227, 227), "conv5"),
        _LIN,
        "conv5",
    ),
}


@dataclass(frozen=True, eq=False)
class Stages:
    """`rows` is a view of both domains with sides. `overrides` has settings by stage, and for each "classifier"."""

    preset: CrossDomainPreset
    rows: pd.DataFrame
    classes: tuple[str, ...]
    seed: int
    overrides: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)

    @cached_property
    def surveillance(self) -> pd.DataFrame:
        return in_domain(self.rows, "surveillance")

    @cached_property
    def web(self) -> pd.DataFrame:
        return in_domain(self.rows, "web")

    def classifier(self, view: pd.DataFrame, objective: Objective | None = None) -> Recipe:
        recipe = self.preset.classifier(Data(view, self.classes), self.seed).change(
            **self.overrides.get("classifier", {})
        )
        return recipe.change(objective=objective) if objective else recipe

    @cached_property
    def target_only(self) -> Recipe:
        return self.classifier(self.surveillance)

    def _stage(self, name: str, rows: pd.DataFrame, model: Model, objective: Objective, schedule: Schedule) -> Recipe:
        pixels = Pixels(self.target_only.pixels.size)
        recipe = Recipe(Data(rows, self.classes), pixels, model, objective, schedule, self.seed)
        return recipe.change(**self.overrides.get(name, {}))

    @cached_property
    def _web_with_validation(self) -> pd.DataFrame:
        """Pre-training sees no surveillance photo, so a twentieth of the web photos picks its epoch."""
        lot = lots(self.web["group"].tolist(), "pretraining", self.seed)
        return self.web.assign(side=np.where(lot <= np.quantile(lot, 0.05), "val", "train"))

    @cached_property
    def pretraining(self) -> Recipe:
        """Figure 6."""
        preset = self.preset
        return self._stage(
            "pretraining", self._web_with_validation, preset.loss_network, preset.upscale, preset.pretraining
        )

    @cached_property
    def stage_one(self) -> Recipe:
        """Figure 3."""
        objective = Hallucination(self.pretraining, self.preset.loss_layer)
        return self._stage("stage_one", self.rows, self.preset.loss_network, objective, self.preset.stage_one)

    def blind_cameras(self, widths: tuple[float, float]) -> tuple[Degrade, ...]:
        """Degradations from none to harsh. All they know of the real cameras is how wide their photos are."""
        copies = range(1, self.preset.copies + 1)
        return tuple(
            Degrade(widths, blur=(0, 1.6), noise=(0, 8), quality=(25, 90), light=0, copy=copy) for copy in copies
        )

    def joint(self, cameras: tuple[Degrade, ...]) -> Recipe:
        """Learn to undo `cameras` pixel by pixel, fit a classifier behind that, then train the two together."""
        preset = self.preset
        upscale = replace(preset.upscale, cameras=cameras)
        start = self._stage("restoration", self._web_with_validation, preset.loss_network, upscale, preset.pretraining)
        classifier = self.classifier(join(hallucinated(self.surveillance, start), self.web))
        objective = Joint(start, classifier, cameras, preset.joint_layer)
        return self._stage("joint", self.rows, classifier.model, objective, preset.joint)
