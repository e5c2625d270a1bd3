"""Twins, beyond the papers: a web photo and a copy of it that is degraded afresh at each draw.

Lin et al. compare a photo with another car in another pose. A twin is the same car, so every pixel and token has a
target, and no surveillance photo or label is needed.
"""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from lib.data.cameras import AnyCamera
from lib.data.steps import Resize, Shrink, resize
from lib.data.views import derive
from lib.engine.inputs import Trunk, starting_layers
from lib.engine.loader import Batch, Loader, Side
from lib.engine.method import Method, Terms
from lib.engine.recipe import Recipe
from lib.engine.store import trained_network
from lib.losses import map_loss, mismatch
from lib.models.backbones import Frozen, split_after
from lib.models.hallucination import UNet, half_size
from lib.system.workspace import Workspace
from lib.training.hallucinating import few_if_validating


@dataclass(frozen=True)
class Twin(Method):
    """The first stage makes the picture: pixels and an ImageNet network's early maps, on random crops."""

    camera: AnyCamera
    map_network: Trunk
    channels: int = 32
    pixels: float = 4  # the weight of the pixels' mean error, on a scale of 0 to 1

    def network(self, recipe: Recipe) -> nn.Module:
        return UNet(recipe.pixels.size, self.channels)

    def helpers(self, network: nn.Module, recipe: Recipe, workspace: Workspace) -> dict[str, Any]:
        return {"maps": self.map_network.network()}

    def batches(self, side: Side) -> Loader:
        rows, size = few_if_validating(side, side.rows), side.recipe.pixels.size
        return side.aligned(
            side.order(len(rows)),
            low=side.fresh(
                derive(rows, Shrink(max(size))),
                lambda photo, _, chance: resize(self.camera.spoil(photo, chance), half_size(size)),
            ),
            sharp=side.view(derive(rows, Resize(size))),
        )

    def loss(self, network: nn.Module, batch: Batch, maps: nn.Sequential) -> Terms:
        low, sharp = _same_crop(batch["low"], batch["sharp"]) if network.training else (batch["low"], batch["sharp"])
        return self.picture_loss(network(low), sharp, maps)

    def picture_loss(self, output: Tensor, sharp: Tensor, maps: nn.Sequential) -> Terms:
        return {"pixels": self.pixels * (output - sharp).abs().mean() / 255, "maps": map_loss(maps, output, sharp)}


@dataclass(frozen=True)
class TwinTokens(Method):
    """The second stage makes the accuracy: the classifier must also see in the output what it sees in the sharp photo.

    The recipe's model is that classifier's backbone, and `layer` its last block.
    """

    start: Recipe  # the first stage
    layer: str

    def network(self, recipe: Recipe) -> nn.Module:
        return self.start.objective.network(self.start)

    def initial_network(self, recipe: Recipe, workspace: Workspace) -> nn.Module:
        return trained_network(self.start, workspace)

    def helpers(self, network: nn.Module, recipe: Recipe, workspace: Workspace) -> dict[str, Any]:
        blocks, pool = map(Frozen, split_after(starting_layers(recipe.model, recipe.pixels.size), self.layer))
        return {"blocks": blocks, "pool": pool} | self.start.objective.helpers(network, self.start, workspace)

    def batches(self, side: Side) -> Loader:
        rows, backbone = (
            few_if_validating(side, side.rows),
            Trunk(side.recipe.model, side.recipe.pixels.size, self.layer),
        )
        pictures = self.start.objective.batches(side).streams
        return side.aligned(side.order(len(rows)), tokens=side.view(backbone.view(rows)), **pictures)

    def loss(self, network: nn.Module, batch: Batch, blocks: nn.Module, pool: nn.Module, maps: nn.Sequential) -> Terms:
        output, targets = network(batch["low"]), batch["tokens"].float()
        tokens = blocks(output)
        matching = {"tokens": mismatch(tokens, targets).mean(), "pooled": mismatch(pool(tokens), pool(targets)).mean()}
        return matching | self.start.objective.picture_loss(output, batch["sharp"], maps)


def _same_crop(low: Tensor, sharp: Tensor) -> tuple[Tensor, Tensor]:
    """Two thirds of each side, at one random place: more cars for the same arithmetic."""
    height, width = (2 * side // 3 for side in low.shape[2:])
    top, left = (int(torch.randint(side - part, ())) for side, part in zip(low.shape[2:], (height, width), strict=True))
    large = sharp[..., 2 * top : 2 * (top + height), 2 * left : 2 * (left + width)]
    return low[..., top : top + height, left : left + width], large
