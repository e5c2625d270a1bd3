"""The two trainings of Lin et al.'s hallucination network, and the view that applies a trained one."""

from collections.abc import Callable
from dataclasses import dataclass

import pandas as pd
import torch
from torch import Tensor, nn
from torch.nn.functional import mse_loss

from lib.data.domains import in_domain
from lib.data.steps import Resize
from lib.data.views import derive
from lib.engine.inputs import Trunk
from lib.engine.loader import Batch, Loader, Side
from lib.engine.method import Method, Terms
from lib.engine.recipe import Recipe
from lib.engine.store import RunStep, trained_network
from lib.losses import hallucination_loss, restoration_loss
from lib.models.arithmetic import arithmetic
from lib.models.hallucination import HallucinationNetwork, centred, half_size
from lib.system.keys import added
from lib.system.workspace import Workspace

VALIDATION_PAIRS = 128


def low_view(rows: pd.DataFrame, recipe: Recipe) -> pd.DataFrame:
    """The network's input: a bicubic resize to half the size of its output."""
    return derive(rows, Resize(half_size(recipe.pixels.size)))


def few_if_validating(side: Side, rows: pd.DataFrame) -> pd.DataFrame:
    """A loss on pairs is steady long before an accuracy is."""
    return rows if side.training else rows.head(VALIDATION_PAIRS)


@dataclass(frozen=True)
class Upscale(Method):
    """Pre-training (Figure 6): restore each photo from its downsampled copy."""

    channels: int = 32
    depth: int = 3
    residual: bool = True
    smooth: bool = added(False)

    def network(self, recipe: Recipe) -> nn.Module:
        """Pixels (0 to 255, as bytes) of half the recipe's size in; pixels of its size out."""
        return HallucinationNetwork(recipe.pixels.size, self.channels, self.depth, self.residual, self.smooth)

    def batches(self, side: Side) -> Loader:
        rows = few_if_validating(side, side.rows)
        low, high = low_view(rows, side.recipe), derive(rows, Resize(side.recipe.pixels.size))
        return side.aligned(side.order(len(rows)), low=side.view(low), high=side.view(high))

    def loss(self, network: nn.Module, batch: Batch) -> Terms:
        if (output := network(batch["low"])).shape != batch["high"].shape:
            raise ValueError(f"The network must give pictures of shape {batch['high'].shape}, not {output.shape}.")
        return {"pixels": mse_loss(centred(output), centred(batch["high"]))}


@dataclass(frozen=True)
class Hallucination(Method):
    """Stage one (Figure 3): L_H + `restoration` × L_R on pairs of one class. The recipe's model is the loss network."""

    start: Recipe  # the pre-training
    layer: str
    restoration: float = 1

    def network(self, recipe: Recipe) -> nn.Module:
        return self.start.objective.network(self.start)

    def initial_network(self, recipe: Recipe, workspace: Workspace) -> nn.Module:
        return trained_network(self.start, workspace)

    def loss_network(self, recipe: Recipe) -> Trunk:
        return Trunk(recipe.model, recipe.pixels.size, self.layer)

    def helpers(self, network: nn.Module, recipe: Recipe, workspace: Workspace) -> dict[str, nn.Module]:
        return {"phi": self.loss_network(recipe).network()}

    def batches(self, side: Side) -> Loader:
        surveillance = few_if_validating(side, in_domain(side.rows, "surveillance"))
        web = in_domain(side.recipe.data.train, "web")
        return side.paired(
            negatives=0,
            surveillance=side.view(low_view(surveillance, side.recipe), kind=_kinds(surveillance, side)),
            # The loss network never changes, so each web photo passes it once, and a batch holds φ(web).
            web=side.view(self.loss_network(side.recipe).view(web), web_kind=_kinds(web, side)),
        )

    def loss(self, network: nn.Module, batch: Batch, phi: nn.Module) -> Terms:
        output = network(batch["surveillance"])
        features = phi(output).float().flatten(1)
        # A photo whose class has no web photos is its own target, so L_R alone acts on it.
        paired = batch["kind"] == batch["web_kind"]
        target = torch.where(paired[:, None], batch["web"].float().flatten(1), features.detach())
        return {
            "L_H": hallucination_loss(features, target),
            "L_R": self.restoration * restoration_loss(centred(batch["surveillance"]), centred(output)),
        }


def _kinds(rows: pd.DataFrame, side: Side) -> Tensor:
    """Two rows may pair if they show the same class and, among crops of parts, the same part."""
    part = torch.tensor(rows["part"].to_numpy()) if "part" in rows else 0
    return side.labels(rows) + len(side.recipe.data.classes) * part


class Hallucinate(RunStep):
    """The output of a finished run's hallucination network, as a photo."""

    def prepare(self, workspace: Workspace) -> Callable[[Tensor, pd.DataFrame], Tensor]:
        network = trained_network(self.recipe, workspace)

        def run(pixels: Tensor, rows: pd.DataFrame) -> Tensor:
            with arithmetic(workspace.device, self.recipe.model.mixed):
                return network(pixels).round().clamp(0, 255).byte()

        return run


def hallucinated(rows: pd.DataFrame, recipe: Recipe) -> pd.DataFrame:
    """The view that stage two classifies (Figure 4): `rows` behind the frozen network of `recipe`."""
    return derive(low_view(rows, recipe), Hallucinate(recipe))
