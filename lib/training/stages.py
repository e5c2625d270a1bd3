"""The second paper's presets, and the recipes of its stages for one split."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from lib.data.domains import in_domain
from lib.data.sides import stable_uniform
from lib.data.steps import Degrade
from lib.engine.inputs import Trunk
from lib.engine.objective import Objective
from lib.engine.recipe import Data, Model, Pixels, Recipe, Schedule
from lib.training.hallucinating import Hallucination, Upscale
from lib.training.joint import Joint
from lib.training.presets import DINO_SMALL, RESNET18, TINY, WIDE, Preset

STAGES = ("pretraining", "stage_one", "tuning", "joint", "locator")


@dataclass(frozen=True)
class CrossDomainPreset:
    classifier: Preset  # with a fixed number of steps, so that every method has the same budget
    upscale: Upscale
    pretraining: Schedule
    loss_network: Model
    loss_layer: str
    stage_one: Schedule
    locator: Trunk  # whose channels find the parts
    tuning: Preset  # trains every layer: the joint method and its controls. With no `steps`, two for each class
    joint_layer: str


def _adam(epochs: int, steps: int, rate: float, batch: int = 16) -> Schedule:
    return Schedule(epochs, batch, rate, decay=0, optimiser="adam", warmup=0.2, steps=steps)


_SMOKE = _adam(2, 2, 1e-3, batch=4)
# Section 5.2 of Lin et al.: 15,000 steps of 16 pairs at a constant rate.
_LIN = Schedule(30, 16, 1e-4, decay=5e-4, optimiser="adam", final_rate=1, steps=500)
_ALEXNET = Preset(Pixels((227, 227)), Model("alexnet"), _LIN)
_LOCATOR = Trunk(Model(RESNET18), (160, 320), "layer3")
# With one rate for all layers or a shorter warm-up, the first steps wreck DINOv2's features, at worst down to chance.
_TUNING = Schedule(3, 16, 5e-4, decay=0, warmup=1, backbone_rate=0.125, layer_decay=0.8)
CROSS_DOMAIN = {
    "smoke": CrossDomainPreset(
        classifier=Preset(Pixels((32, 64)), replace(TINY, tuned=0, hidden=16), Schedule(2, 16, 1e-2, steps=4)),
        upscale=Upscale(8, 1, residual=True),
        pretraining=_SMOKE,
        loss_network=TINY,
        loss_layer="pool",
        stage_one=_SMOKE,
        locator=Trunk(TINY, (64, 64), "layer3"),
        tuning=Preset(Pixels((32, 64)), replace(TINY, warm_head=True), _SMOKE),
        joint_layer="layer4",
    ),
    "quick": CrossDomainPreset(
        classifier=Preset(WIDE, Model(DINO_SMALL, tuned=0, hidden=512), Schedule(30, 64, 1e-3, warmup=1, steps=30)),
        upscale=Upscale(32, 3, residual=True),
        pretraining=_adam(3, 50, 1e-3),
        loss_network=Model(RESNET18),
        loss_layer="pool",
        stage_one=_adam(4, 30, 3e-4),
        locator=_LOCATOR,
        tuning=Preset(WIDE, Model(DINO_SMALL, warm_head=True), _TUNING),
        joint_layer="block12",
    ),
    "full": CrossDomainPreset(
        classifier=Preset(Pixels((224, 224)), Model(RESNET18, hidden=512), Schedule(20, 64, 1e-3, warmup=1, steps=250)),
        upscale=Upscale(64, 6, residual=True),
        pretraining=_adam(10, 500, 1e-3),
        loss_network=Model(RESNET18),
        loss_layer="pool",
        stage_one=_adam(10, 500, 3e-4),
        locator=_LOCATOR,
        tuning=Preset(Pixels((224, 224)), Model(DINO_SMALL, warm_head=True), replace(_TUNING, epochs=10, batch=32)),
        joint_layer="block12",
    ),
    "paper": CrossDomainPreset(
        classifier=_ALEXNET,
        upscale=Upscale(56, 4, residual=False),
        pretraining=_LIN,
        loss_network=_ALEXNET.model,
        loss_layer="fc6",
        stage_one=_LIN,
        locator=Trunk(_ALEXNET.model, (227, 227), "conv5"),
        tuning=_ALEXNET,
        joint_layer="conv5",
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
        lot = stable_uniform(self.web["group"].tolist(), "pretraining", self.seed)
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

    def tuned(self, view: pd.DataFrame) -> Recipe:
        """A classifier of which every layer trains, for a number of steps that does not depend on the view."""
        recipe = self.preset.tuning(Data(view, self.classes), self.seed)
        return recipe.change(
            **{"steps": recipe.schedule.steps or 2 * len(self.classes), **self.overrides.get("tuning", {})}
        )

    def joint(self, cameras: tuple[Degrade, ...]) -> Recipe:
        """The pre-trained hallucination network and the `tuned` classifier, trained as one on the same budget."""
        objective = Joint(self.pretraining, cameras, self.preset.joint_layer)
        return self.tuned(self.rows).change(objective=objective, framing="half", **self.overrides.get("joint", {}))


def blind_cameras(widths: tuple[float, float], copies: int) -> tuple[Degrade, ...]:
    """Degradations from slight to harsh. All that they know of the real cameras is how wide their photos are."""
    return tuple(Degrade(widths, (0.2, 1.4), (0, 8), (25, 90), light=0.1, copy=copy + 1) for copy in range(copies))
