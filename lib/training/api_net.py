"""API-Net (Zhuang et al. 2020), which lies above the line in Figure 4 of Wolf et al."""

from dataclasses import dataclass
from functools import partial

from torch import Tensor, nn

from lib.engine.classification import Classification
from lib.engine.loader import Batch, Loader, Side, balanced
from lib.engine.recipe import Recipe
from lib.models.api_net import PairwiseInteraction
from lib.models.classifier import Classifier
from lib.system.workspace import Workspace


@dataclass(frozen=True)
class ApiNet(Classification):
    """A batch holds `per_class` photos of each of its classes. Pairs exist in training only."""

    per_class: int = 4

    def helpers(self, network: Classifier, recipe: Recipe, workspace: Workspace) -> dict[str, nn.Module]:
        return {"interaction": PairwiseInteraction(network.head.in_features)}

    def batches(self, side: Side) -> Loader:
        if not side.training:
            return super().batches(side)
        labels, schedule = side.labels(side.rows), side.recipe.schedule
        classes, steps = max(2, schedule.batch // self.per_class), schedule.steps_for(len(labels))
        order = partial(balanced, labels, classes, self.per_class, steps)
        return side.aligned(order, photo=side.photos(side.rows, label=labels))

    def loss(self, network: Classifier, batch: Batch, interaction: PairwiseInteraction) -> Tensor:
        return interaction(network.features(batch["photo"]), batch["label"], network.head)
