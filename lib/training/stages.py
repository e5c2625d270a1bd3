"""The second paper's presets, and the recipes of its stages for one split."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from lib.data.cameras import AnyCamera
from lib.data.domains import in_domain
from lib.data.sides import stable_uniform
from lib.data.steps import Resize
from lib.data.views import derive
from lib.engine.inputs import Trunk
from lib.engine.method import Method
from lib.engine.recipe import Data, Model, Pixels, Recipe, Schedule
from lib.training.hallucinating import Hallucination, Upscale, hallucinated, low_view
from lib.training.joint import Joint
from lib.training.presets import DINO_SMALL, RESNET18, TINY, WIDE, Preset
from lib.training.twin import Twin, TwinTokens

STAGES = ("pretraining", "stage_one", "twin_picture", "twin", "tuning", "joint", "locator")


@dataclass(frozen=True)
class CrossDomainPreset:
    """As in the paper, the classifier's backbone is also the loss network, and every method gets the same steps."""

    classifier: Preset
    loss_layer: str
    last_block: str  # where twins are matched
    upscale: Upscale
    pretraining: Schedule
    stage_one: Schedule
    twin_picture: Schedule
    twin: Schedule
    tuning: Schedule  # of every layer: the joint method and its controls. With no `steps`, four for each class
    locator: Trunk = Trunk(Model(RESNET18), (160, 320), "layer3")  # whose channels find the parts
    map_network: Trunk = Trunk(Model(RESNET18), (224, 224), "layer2")
    twin_channels: int = 32


def _adam(epochs: int, steps: int, rate: float, batch: int = 16) -> Schedule:
    return Schedule(epochs, batch, rate, decay=0, optimiser="adam", warmup=epochs / 10, steps=steps)


def _all_stages(schedule: Schedule) -> dict[str, Any]:
    return dict.fromkeys(("pretraining", "stage_one", "twin_picture", "twin", "tuning"), schedule)


# Section 5.2 of Lin et al.: 15,000 steps of 16 pairs at a constant rate.
_LIN = Schedule(30, 16, 1e-4, decay=5e-4, optimiser="adam", final_rate=1, steps=500)
# With one rate for all layers or a shorter warm-up, the first steps wreck DINOv2's features, at worst down to chance.
_TUNING = Schedule(5, 16, 5e-4, decay=0, warmup=0.75, backbone_rate=0.12, layer_decay=0.9)
_TOP = replace(_TUNING, steps=50)
_QUICK = CrossDomainPreset(
    classifier=Preset(WIDE, Model(DINO_SMALL, tuned=2, warm_head=True), _TOP),
    loss_layer="pool",
    last_block="block12",
    upscale=Upscale(32, 3, smooth=True),
    pretraining=_adam(5, 30, 1e-3),
    stage_one=_adam(5, 24, 3e-4),
    twin_picture=_adam(5, 160, 1e-3),
    twin=_adam(5, 120, 5e-4, batch=8),
    tuning=_TUNING,
)
CROSS_DOMAIN = {
    "smoke": CrossDomainPreset(
        Preset(Pixels((32, 64)), replace(TINY, tuned=1, warm_head=True), Schedule(2, 16, 1e-3, steps=2)),
        loss_layer="pool",
        last_block="layer4",
        upscale=Upscale(8, 1, smooth=True),
        **_all_stages(_adam(2, 2, 1e-3, batch=4)),
        locator=Trunk(TINY, (64, 64), "layer3"),
        map_network=Trunk(TINY, (64, 64), "layer2"),
        twin_channels=4,
    ),
    "quick": _QUICK,
    # Rendered cars are simple and their cameras' photos small, so the same networks do with a quarter of the pixels.
    # A shallower backbone names them as well, but hallucination and matching then do harm, which decides verdicts.
    "quick, built-in": replace(
        _QUICK,
        classifier=replace(_QUICK.classifier, pixels=Pixels((56, 112)), schedule=replace(_TOP, epochs=3, steps=40)),
        pretraining=_adam(4, 25, 1e-3),
        stage_one=_adam(4, 15, 3e-4),
        twin_picture=_adam(2, 50, 2e-3),
        twin=_adam(4, 100, 1e-3, batch=8),  # with a third of these steps, it does harm
        tuning=replace(_TUNING, epochs=3, warmup=0.5, steps=25),
        locator=Trunk(Model("resnet50.a1_in1k"), (128, 224), "layer3"),  # on these cars ResNet-18 finds only wheels
    ),
    # To be looked at, they need all the pixels.
    "quick, built-in pictures": replace(
        _QUICK, stage_one=_adam(4, 15, 3e-4), twin_picture=_adam(4, 150, 2e-3), twin=_adam(4, 15, 2e-4, batch=8)
    ),
    "full": replace(
        _QUICK,
        classifier=Preset(WIDE, Model(DINO_SMALL, warm_head=True), replace(_TUNING, epochs=10, batch=32, steps=250)),
        upscale=Upscale(64, 6, smooth=True),
        pretraining=_adam(10, 500, 1e-3),
        stage_one=_adam(10, 500, 3e-4),
        twin_picture=_adam(10, 1000, 1e-3),
        twin=_adam(10, 500, 5e-4),
        tuning=replace(_TUNING, epochs=10, batch=32),
        twin_channels=64,
    ),
    "paper": CrossDomainPreset(
        Preset(Pixels((227, 227)), Model("alexnet"), _LIN),
        loss_layer="fc6",
        last_block="conv5",
        upscale=Upscale(56, 4, residual=False),
        **_all_stages(_LIN),
        locator=Trunk(Model("alexnet"), (227, 227), "conv5"),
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

    @cached_property
    def test(self) -> pd.DataFrame:
        return self.rows[self.rows["side"] == "test"]

    @cached_property
    def degraded_web(self) -> pd.DataFrame:
        return derive(self.web, self.camera)

    def enlarged(self, rows: pd.DataFrame, by: Recipe | None = None) -> pd.DataFrame:
        """`rows` behind a hallucination network, or else behind its bicubic resize alone."""
        return hallucinated(rows, by) if by else self.framed(low_view(rows, self.target_only))

    def framed(self, rows: pd.DataFrame) -> pd.DataFrame:
        return derive(rows, Resize(self.target_only.pixels.size))

    def classifier(self, view: pd.DataFrame, method: Method | None = None) -> Recipe:
        """Stage two (Figure 4), and every baseline."""
        recipe = self.preset.classifier(Data(view, self.classes), self.seed)
        return recipe.change(objective=method or recipe.objective, **self.overrides.get("classifier", {}))

    def frozen(self, view: pd.DataFrame) -> Recipe:
        """The same backbone untuned, for an arm that answers by the nearest class. Its head goes unused."""
        recipe = self.classifier(view).change(warm_head=False, augment="none", epochs=1, steps=1, backbone_rate=0)
        # A transformer's last blocks at a rate of 0 are as frozen, and read the trunk that the other arms have cached.
        return recipe if recipe.model.backbone.startswith("vit") and recipe.model.tuned else recipe.change(tuned=0)

    @cached_property
    def target_only(self) -> Recipe:
        return self.classifier(self.surveillance)

    @property
    def camera(self) -> AnyCamera:
        """It knows nothing of the real cameras: its widths lie about that of the hallucination network's input."""
        width = self.target_only.pixels.size[1] / 2
        return AnyCamera((round(0.35 * width), round(1.05 * width)))

    def _stage(self, name: str, rows: pd.DataFrame, method: Method, schedule: Schedule | None = None) -> Recipe:
        pixels, model = self.target_only.pixels, self.target_only.model
        backbone = Model(model.backbone, model.weights, mixed=model.mixed)
        schedule = schedule or getattr(self.preset, name)
        recipe = Recipe(Data(rows, self.classes), Pixels(pixels.size), backbone, method, schedule, self.seed)
        return recipe.change(**self.overrides.get(name, {}))

    @cached_property
    def _web_with_validation(self) -> pd.DataFrame:
        """These stages see no surveillance photo, so a twentieth of the web photos picks their epoch."""
        lot = stable_uniform(self.web["group"].tolist(), "pretraining", self.seed)
        return self.web.assign(side=np.where(lot <= np.quantile(lot, 0.05), "val", "train"))

    @cached_property
    def pretraining(self) -> Recipe:
        """Figure 6."""
        return self._stage("pretraining", self._web_with_validation, self.preset.upscale)

    @cached_property
    def stage_one(self) -> Recipe:
        """Figure 3."""
        return self._stage("stage_one", self.rows, Hallucination(self.pretraining, self.preset.loss_layer))

    @cached_property
    def twin_picture(self) -> Recipe:
        method = Twin(self.camera, self.preset.map_network, self.preset.twin_channels)
        return self._stage("twin_picture", self._web_with_validation, method)

    @cached_property
    def twin(self) -> Recipe:
        return self._stage("twin", self._web_with_validation, TwinTokens(self.twin_picture, self.preset.last_block))

    def tuned(self, rows: pd.DataFrame, **left_out: Any) -> Recipe:
        """`Joint` without the hallucination network, and with whatever else is `left_out`, on one budget."""
        method, schedule = Joint(self.preset.last_block, self.camera), self.preset.tuning
        recipe = self.classifier(rows, replace(method, **left_out)).change(
            tuned=None, warm_head=True, schedule=schedule
        )
        return recipe.change(**{"steps": schedule.steps or 4 * len(self.classes), **self.overrides.get("tuning", {})})

    @cached_property
    def joint(self) -> Recipe:
        """The twins' hallucination network and the `tuned` classifier, trained as one."""
        return self.tuned(self.rows).change(start=self.twin_picture, framing="half", **self.overrides.get("joint", {}))
