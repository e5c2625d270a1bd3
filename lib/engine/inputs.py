"""From a recipe's settings to its backbone, and to the views that feed its network."""

from collections.abc import Callable
from dataclasses import dataclass

import pandas as pd
import torch
from torch import Tensor

from lib.data.steps import Moments, Resize, framing
from lib.data.views import NetworkStep, arrays, derive
from lib.engine.recipe import Model, Pixels
from lib.engine.weights import weights_file
from lib.models.arithmetic import arithmetic, half_type
from lib.models.backbones import Frozen, Layers, create_backbone, cut, split_after
from lib.system.keys import seed_of
from lib.system.workspace import Workspace


def starting_layers(model: Model, size: tuple[int, int]) -> Layers:
    """The backbone before training. A random one is the same each time, as its cached outputs must be."""
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(seed_of(model.backbone))
        return create_backbone(model.backbone, size, weights_file(model.backbone, model.weights), model.drop_path)


@dataclass(frozen=True)
class Trunk(NetworkStep):
    """A frozen backbone's output: at `layer`, or else where the model's tuned blocks begin."""

    model: Model
    size: tuple[int, int]
    layer: str = ""

    def __post_init__(self) -> None:
        # Recipes that differ only after the trunk share its cache.
        tuned = 0 if self.layer else self.model.tuned or 0
        object.__setattr__(self, "model", Model(self.model.backbone, self.model.weights, tuned, mixed=self.model.mixed))

    def network(self) -> Frozen:
        layers = starting_layers(self.model, self.size)
        return Frozen((split_after(layers, self.layer) if self.layer else cut(layers, self.model.tuned))[0])

    def variant(self, workspace: Workspace) -> str:
        return str(half_type(workspace.device, self.model.mixed))

    def prepare(self, workspace: Workspace) -> Callable[[Tensor, pd.DataFrame], Tensor]:
        network = self.network().to(workspace.device, memory_format=torch.channels_last)  # type: ignore[call-overload]

        def run(pixels: Tensor, rows: pd.DataFrame) -> Tensor:
            with arithmetic(workspace.device, self.model.mixed):
                output = network(pixels)
            # Tokens and maps are a hundred times the size of pooled features.
            return output.bfloat16() if output.ndim > 2 and self.model.mixed else output.float()

        return run

    def view(self, rows: pd.DataFrame) -> pd.DataFrame:
        return derive(rows, Resize(self.size), self)


def has_cached_trunk(pixels: Pixels, model: Model) -> bool:
    """A trunk's outputs can be cached only if nothing before it is random or depends on the split."""
    return model.tuned is not None and pixels.augment == "none" and pixels.normalise == "backbone"


def is_head_only(pixels: Pixels, model: Model) -> bool:
    return model.tuned == 0 and has_cached_trunk(pixels, model)


def input_view(rows: pd.DataFrame, pixels: Pixels, model: Model) -> pd.DataFrame:
    """What the run's network reads of `rows`, without augmentation."""
    rows = derive(rows, framing(pixels.size, pixels.framing))
    return derive(rows, Trunk(model, pixels.size)) if has_cached_trunk(pixels, model) else rows


def photo_statistics(rows: pd.DataFrame, workspace: Workspace) -> tuple[Tensor, Tensor]:
    """Each colour's mean and deviation over `rows`, where every photo weighs the same."""
    mean, square = arrays(derive(rows, Moments()), workspace).stack().double().mean(0)
    return mean.float(), (square - mean**2).clamp_min(1e-6).sqrt().float()


def labels_of(rows: pd.DataFrame, classes: tuple[str, ...]) -> Tensor:
    """Each row's index in `classes`, or -1 for an unknown class."""
    return torch.tensor(pd.Index(classes).get_indexer(rows["label"]), dtype=torch.long)
