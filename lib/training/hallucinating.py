"""The objectives that train Lin et al.'s hallucination network, and the step that applies a trained one."""

from collections.abc import Callable
from dataclasses import dataclass

import pandas as pd
import torch
from torch import Generator, Tensor
from torch.nn.functional import mse_loss

from lib.data.domains import in_domain
from lib.data.steps import Resize
from lib.data.views import arrays, derive
from lib.engine.inputs import Trunk, labels_of
from lib.engine.loader import Batch, Draw, Feed, Role, in_order, partners, shuffled
from lib.engine.loop import Task
from lib.engine.objective import Objective
from lib.engine.recipe import Recipe
from lib.engine.store import RunStep, trained_network
from lib.losses import hallucination_loss, restoration_loss
from lib.models.hallucination import HallucinationNetwork, centred, half_size
from lib.system.devices import mixed_precision
from lib.system.workspace import Workspace

VALIDATION_PAIRS = 256


def low_view(rows: pd.DataFrame, recipe: Recipe) -> pd.DataFrame:
    """The network's input: a bicubic resize to half the size of its output."""
    return derive(rows, Resize(half_size(recipe.pixels.size)))


def trained_hallucinator(recipe: Recipe, workspace: Workspace) -> HallucinationNetwork:
    return next(part for part in trained_network(recipe, workspace).modules() if isinstance(part, HallucinationNetwork))


class _UpscaleTask(Task):
    def __init__(self, network: HallucinationNetwork, mixed: bool) -> None:
        super().__init__()
        self.network, self.mixed = network, mixed

    def loss(self, batch: Batch) -> dict[str, Tensor]:
        return {"pixels": mse_loss(centred(self.network(batch["low"])), centred(batch["high"]))}


@dataclass(frozen=True)
class Upscale(Objective):
    """Pre-training (Figure 6): restore each photo from its downsampled copy."""

    channels: int
    depth: int
    residual: bool

    def network(self, recipe: Recipe) -> HallucinationNetwork:
        return HallucinationNetwork(recipe.pixels.size, self.channels, self.depth, self.residual)

    def feeds(self, recipe: Recipe, workspace: Workspace) -> tuple[Feed, Feed]:
        schedule = recipe.schedule

        def feed(rows: pd.DataFrame, draw: Callable[[int, Generator], list[Tensor]]) -> Feed:
            low = low_view(rows, recipe)
            high = derive(rows, Resize(recipe.pixels.size))
            roles = {"low": Role(arrays(low, workspace)), "high": Role(arrays(high, workspace))}
            return Feed(roles, lambda chance: [{"low": at, "high": at} for at in draw(len(low), chance)])

        return (
            feed(
                recipe.data.train,
                lambda count, chance: shuffled(count, schedule.batch, schedule.steps_for(count), chance),
            ),
            feed(recipe.data.val, lambda count, _: in_order(min(count, VALIDATION_PAIRS), schedule.batch)),
        )

    def task(self, recipe: Recipe, workspace: Workspace) -> Task:
        return _UpscaleTask(self.network(recipe), recipe.model.mixed)


def pair_kinds(rows: pd.DataFrame, recipe: Recipe) -> Tensor:
    """Two rows may pair if they show the same class and, among crops of parts, the same part."""
    labels = labels_of(rows, recipe.data.classes)
    return labels + len(recipe.data.classes) * torch.tensor(rows["part"].to_numpy()) if "part" in rows else labels


class _HallucinationTask(Task):
    def __init__(self, network: HallucinationNetwork, loss_network: Trunk, restoration: float) -> None:
        super().__init__()
        self.network, self.loss_network, self.restoration = network, loss_network.network(), restoration
        self.mixed = loss_network.model.mixed

    def loss(self, batch: Batch) -> dict[str, Tensor]:
        output = self.network(batch["surveillance"])
        features = self.loss_network(output).float().flatten(1)
        # A photo whose class has no web photos is its own target, so L_R alone acts on it.
        paired = batch["surveillance_kind"] == batch["web_kind"]
        target = torch.where(paired[:, None], batch["web"].float().flatten(1), features.detach())
        return {
            "L_H": hallucination_loss(features, target),
            "L_R": self.restoration * restoration_loss(centred(batch["surveillance"]), centred(output)),
        }


@dataclass(frozen=True)
class Hallucination(Objective):
    """Stage one: L_H + `restoration` × L_R on pairs of one class. The recipe's model is the frozen loss network."""

    start: Recipe
    layer: str
    restoration: float = 1

    def loss_network(self, recipe: Recipe) -> Trunk:
        return Trunk(recipe.model, recipe.pixels.size, self.layer)

    def network(self, recipe: Recipe) -> torch.nn.Module:
        return self.start.objective.network(self.start)

    def feeds(self, recipe: Recipe, workspace: Workspace) -> tuple[Feed, Feed]:
        schedule, web = recipe.schedule, in_domain(recipe.data.train, "web")
        # The loss network never changes, so each web photo passes it once.
        targets = Role(arrays(self.loss_network(recipe).view(web), workspace), {"kind": pair_kinds(web, recipe)})

        def feed(rows: pd.DataFrame, draw: Callable[[int, Generator], list[Tensor]]) -> Feed:
            kinds = pair_kinds(rows, recipe)

            def pairs(chance: Generator) -> list[Draw]:
                drawn = draw(len(rows), chance)
                partner = partners(kinds[torch.cat(drawn)], targets.columns["kind"], 0, chance).split(len(drawn[0]))
                return [{"surveillance": at, "web": other} for at, other in zip(drawn, partner, strict=True)]

            inputs = Role(arrays(low_view(rows, recipe), workspace), {"kind": kinds})
            return Feed({"surveillance": inputs, "web": targets}, pairs)

        train = in_domain(recipe.data.train, "surveillance")
        return (
            feed(train, lambda count, chance: shuffled(count, schedule.batch, schedule.steps_for(count), chance)),
            feed(recipe.data.val, lambda count, _: in_order(min(count, VALIDATION_PAIRS), schedule.batch)),
        )

    def task(self, recipe: Recipe, workspace: Workspace) -> Task:
        return _HallucinationTask(
            trained_hallucinator(self.start, workspace), self.loss_network(recipe), self.restoration
        )


class Hallucinate(RunStep):
    """The output of a finished run's hallucination network, as a photo."""

    def prepare(self, workspace: Workspace) -> Callable[[Tensor, pd.DataFrame], Tensor]:
        network = trained_hallucinator(self.recipe, workspace)

        def run(pixels: Tensor, rows: pd.DataFrame) -> Tensor:
            with mixed_precision(workspace.device, self.recipe.model.mixed):
                return network(pixels).round().clamp(0, 255).byte()

        return run


def hallucinated(rows: pd.DataFrame, recipe: Recipe) -> pd.DataFrame:
    """The view that stage two classifies: `rows` behind the frozen network of `recipe`."""
    return derive(low_view(rows, recipe), Hallucinate(recipe))
