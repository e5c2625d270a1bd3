"""End-to-end training of the hallucination network and the classifier, which Lin et al. leave as future work."""

from dataclasses import dataclass

import pandas as pd
import torch
from torch import Generator, Tensor
from torch.nn.functional import cross_entropy, mse_loss

from lib.data.domains import in_domain
from lib.data.steps import Degrade
from lib.data.views import arrays
from lib.models.backbones import Frozen, feature_width, up_to
from lib.models.classifier import Classifier
from lib.training.classification import ClassifierTask
from lib.training.feed import Batch, Draw, Feed, Role, in_order, shuffled
from lib.training.hallucinating import degraded_copies, low_view, trained_hallucinator
from lib.training.inputs import Trunk, labels_of, starting_layers
from lib.training.loop import Task
from lib.training.objective import Objective
from lib.training.recipe import Recipe
from lib.training.store import stored_run
from lib.workspace import Workspace


class _JointTask(ClassifierTask):
    def __init__(self, network: Classifier, recipe: Recipe, matching: float) -> None:
        super().__init__(network, recipe)
        self.matching = matching

    def loss(self, batch: Batch) -> dict[str, Tensor]:
        network, clean = self.network, batch["clean"].float()
        hallucinator, early, late = network.backbone
        seen = early(hallucinator(torch.cat([batch["copy"], batch["photo"]]))).float()
        logits = network.head(network.fc7(network.fc6(network.standardise(late(seen)))))
        return {
            "class": cross_entropy(logits, torch.cat([batch["clean_label"], batch["photo_label"]])),
            "match": self.matching * mse_loss(seen[: len(clean)], clean) / clean.var(0).mean(),
        }


@dataclass(frozen=True)
class Joint(Objective):
    """The classifier's loss trains the hallucination network too, through the frozen backbone.

    A batch holds surveillance photos, and web photos degraded by `cameras`. A degraded web photo has what the paper
    lacks, a clean twin in the same pose, so its features at `layer` are also drawn to that twin's.
    """

    start: Recipe  # the pre-trained hallucination network
    classifier: Recipe  # a classifier behind it, whose head is the starting head
    cameras: tuple[Degrade, ...]
    layer: str
    matching: float = 1
    surveillance_share: float = 0.25

    def network(self, recipe: Recipe) -> Classifier:
        model, size = recipe.model, recipe.pixels.size
        layers = starting_layers(model, size)
        early = up_to(layers, self.layer)
        top = {name: layers.pop(name) for name in ("fc6", "fc7") if name in layers and model.tuned != 0}
        late = {name: layer for name, layer in layers.items() if name not in early}
        parts = {"hallucinator": self.start.objective.network(self.start), "early": Frozen(early), "late": Frozen(late)}
        width, classes = feature_width(model.backbone, size), len(recipe.data.classes)
        return Classifier(parts | top, width, classes, standardise=model.tuned is not None, hidden=model.hidden)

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
        checks = [{"photo": at} for at in in_order(len(data.val), schedule.batch)]
        return Feed(roles, draw), Feed({"photo": labelled(low_view(data.val, recipe))}, lambda _: checks)

    def task(self, recipe: Recipe, workspace: Workspace) -> Task:
        network = self.network(recipe)
        network.backbone[0].load_state_dict(trained_hallucinator(self.start, workspace).state_dict())
        if recipe.model.tuned == 0:  # a head is only good for the features that it was trained on
            network.load_state_dict(stored_run(self.classifier, workspace).weights(), strict=False)
        return _JointTask(network, recipe, self.matching)
