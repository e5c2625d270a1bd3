"""What a backbone costs to run."""

import time
from collections.abc import Callable
from dataclasses import dataclass

import pandas as pd
import torch
from torch import Tensor

from lib.data.steps import Resize
from lib.data.views import NetworkStep, arrays, derive
from lib.engine.inputs import starting_layers
from lib.engine.recipe import Model, Recipe
from lib.models.arithmetic import arithmetic, half_type
from lib.models.backbones import Frozen
from lib.system.devices import inference_batch, machine_name
from lib.system.workspace import Workspace


@dataclass(frozen=True)
class _Timing(NetworkStep):
    """Millions of parameters, and photos a second. As a step it is cached, so a rerun does not time again."""

    model: Model
    size: tuple[int, int]

    def variant(self, workspace: Workspace) -> tuple[str, str]:
        return machine_name(workspace.device), str(half_type(workspace.device, self.model.mixed))

    def prepare(self, workspace: Workspace) -> Callable[[Tensor, pd.DataFrame], Tensor]:
        network = Frozen(starting_layers(self.model, self.size)).to(workspace.device)
        batch = inference_batch(workspace.device)

        def seconds(photos: Tensor) -> float:
            started = time.perf_counter()
            with arithmetic(workspace.device, self.model.mixed):
                network(photos).cpu()  # the copy waits for the device
            return time.perf_counter() - started

        def run(photo: Tensor, rows: pd.DataFrame) -> Tensor:
            fastest = min(seconds(photo.repeat(batch, 1, 1, 1)) for _ in range(3))
            return torch.tensor([[sum(weight.numel() for weight in network.parameters()) / 1e6, batch / fastest]])

        return run


def costs(recipe: Recipe, workspace: Workspace) -> dict[str, float]:
    view = derive(recipe.data.train.head(1), Resize(recipe.pixels.size), _Timing(recipe.model, recipe.pixels.size))
    return dict(zip(("million_parameters", "photos_per_second"), arrays(view, workspace)[0].tolist(), strict=True))
