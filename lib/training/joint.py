"""End-to-end training of the hallucination network and the classifier, which Lin et al. leave as future work."""

from dataclasses import dataclass

import pandas as pd
import torch
from torch import Generator, Tensor, nn
from torch.nn.functional import cross_entropy, mse_loss

from lib.data.domains import in_domain
from lib.data.steps import Degrade
from lib.data.views import arrays, derive, join
from lib.engine.classification import ClassifierTask
from lib.engine.inputs import Trunk, labels_of
from lib.engine.loader import Batch, Draw, Feed, Role, shuffled
from lib.engine.loop import Task
from lib.engine.recipe import Recipe
from lib.models.classifier import Classifier
from lib.system.workspace import Workspace
from lib.training.hallucinating import low_view, trained_hallucinator
from lib.training.open_set import CrossEntropy


def degraded_copies(rows: pd.DataFrame, cameras: tuple[Degrade, ...]) -> pd.DataFrame:
    return join(*(derive(rows, camera) for camera in cameras))


class _JointTask(ClassifierTask):
    def __init__(self, network: Classifier, recipe: Recipe, layer: str, matching: float) -> None:
        super().__init__(network, recipe)
        self.layer, self.matching = layer, matching

    def loss(self, batch: Batch) -> dict[str, Tensor]:
        network, clean = self.network, batch["clean"].float()
        values = network.front(torch.cat([batch["copy"], batch["photo"]]))
        for name, layer in network.backbone.named_children():
            values = layer(values)
            if name == self.layer:
                mismatch = mse_loss(values[: len(clean)].float(), clean) / clean.var(0).mean()
        logits = network.head(network.fc7(network.fc6(network.standardise(values))))
        labels = torch.cat([batch["clean_label"], batch["photo_label"]])
        return {"class": cross_entropy(logits, labels), "match": self.matching * mismatch}


@dataclass(frozen=True)
class Joint(CrossEntropy):
    """One network from the small photo to the logits, all of which trains. The recipe's framing must be "half".

    A batch holds surveillance photos, and web photos degraded by `cameras`. A degraded web photo has what the paper
    lacks, a sharp twin in the same pose. So L_H becomes `match`: its features at `layer` are drawn to those that the
    starting backbone gives the twin, in units of their variance.
    """

    start: Recipe  # the pre-trained hallucination network
    cameras: tuple[Degrade, ...]
    layer: str
    matching: float = 10
    surveillance_share: float = 0.25

    def network(self, recipe: Recipe) -> Classifier:
        if recipe.model.tuned is not None or recipe.pixels.framing != "half":
            raise ValueError(
                'Joint training tunes every layer of small photos: leave `tuned` None and `framing` "half".'
            )
        network = super().network(recipe)
        network.front = nn.Sequential(self.start.objective.network(self.start), nn.Hardtanh(0, 255))
        return network

    def starting_network(self, recipe: Recipe, workspace: Workspace) -> Classifier:
        network = self.network(recipe)
        next(network.front.children()).load_state_dict(trained_hallucinator(self.start, workspace).state_dict())
        return network

    def feeds(self, recipe: Recipe, workspace: Workspace) -> tuple[Feed, Feed]:
        schedule, data = recipe.schedule, recipe.data
        web, surveillance = in_domain(data.train, "web"), in_domain(data.train, "surveillance")
        copies = degraded_copies(web, self.cameras)
        real = max(1, round(self.surveillance_share * schedule.batch))
        steps = schedule.steps_for(len(data.train))

        def labelled(view: pd.DataFrame) -> Role:
            return Role(arrays(view, workspace), {"label": labels_of(view, data.classes)})

        def draw(chance: Generator) -> list[Draw]:
            photos = shuffled(len(surveillance), real, steps, chance)
            others = shuffled(len(copies), max(2, schedule.batch - real), steps, chance)
            return [{"photo": a, "copy": b, "clean": b % len(web)} for a, b in zip(photos, others, strict=True)]

        roles = {
            "photo": labelled(low_view(surveillance, recipe)),
            "copy": Role(arrays(low_view(copies, recipe), workspace)),
            "clean": labelled(Trunk(recipe.model, recipe.pixels.size, self.layer).view(web)),
        }
        return Feed(roles, draw), self.validation_feed(recipe, workspace)

    def task(self, recipe: Recipe, workspace: Workspace) -> Task:
        return _JointTask(self.calibrated(recipe, workspace), recipe, self.layer, self.matching)
