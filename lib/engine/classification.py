"""Training a classifier, and reading its logits and features. A method only has to say what its loss is."""

import math
from abc import abstractmethod
from collections.abc import Callable, Iterable

import pandas as pd
import torch
from timm.layers import PatchDropout
from torch import Generator, Tensor, nn

from lib.data.views import arrays, derive
from lib.engine.inputs import has_cached_trunk, input_view, labels_of, photo_role, photo_statistics, starting_layers
from lib.engine.loader import Batch, Feed, in_order, shuffled
from lib.engine.loop import Task
from lib.engine.objective import Objective
from lib.engine.recipe import Model, Pixels, Recipe
from lib.engine.store import RunStep, stored_run, trained_network
from lib.metrics import macro_f1
from lib.models.backbones import Frozen, Layers, Normalise, TokenPool, cut, feature_width
from lib.models.classifier import Classifier, Standardise
from lib.scores import Gaussians, Outputs
from lib.system.devices import mixed_precision
from lib.system.workspace import Workspace

Criterion = Callable[[Tensor, Tensor], Tensor]  # logits, labels → loss
CALIBRATION_PHOTOS = 16


def is_head_only(pixels: Pixels, model: Model) -> bool:
    return model.tuned == 0 and has_cached_trunk(pixels, model)


def trained_layers(pixels: Pixels, model: Model) -> Layers:
    """The backbone's layers that belong in the run's network: all but a cached trunk."""
    if is_head_only(pixels, model):
        return {}
    trunk, tail = cut(starting_layers(model, pixels.size), model.tuned)
    if trunk and model.drop_patches and isinstance(pool := tail.get("pool"), TokenPool):
        tail = {"drop_patches": PatchDropout(model.drop_patches, pool.prefix), **tail}
    return {"trunk": Frozen(trunk), **tail} if trunk and not has_cached_trunk(pixels, model) else tail


class ClassifierTask(Task):
    """Validation is macro F1, as in Wolf et al."""

    network: Classifier

    def __init__(self, network: Classifier, recipe: Recipe, criterion: Criterion = nn.functional.cross_entropy) -> None:
        super().__init__()
        self.network, self.criterion = network, criterion
        self.mixed = recipe.model.mixed and len(network.backbone) > 0

    def loss(self, batch: Batch) -> dict[str, Tensor]:
        return {"loss": self.criterion(self.network(batch["photo"], batch.get("photo_code")), batch["photo_label"])}

    def figure(self, batches: Iterable[Batch]) -> float:
        labels, predictions = [], []
        for batch in batches:
            labels.append(batch["photo_label"])
            predictions.append(self.network(batch["photo"], batch.get("photo_code")).argmax(1))
        return macro_f1(torch.cat(labels).cpu(), torch.cat(predictions).cpu())


def _start_as_discriminant(head: nn.Linear, features: Tensor, labels: Tensor) -> None:
    """Scaled so that a true logit leads the mean by about log C + 1: sure enough to steer, unsure enough to learn."""
    gaussians = Gaussians.fit(features, labels, head.out_features, shrinkage=0.5)
    weight = gaussians.whitened_means @ gaussians.whitener.T
    bias = -weight @ gaussians.centre - gaussians.squared_lengths / 2
    logits = features @ weight.T + bias
    scale = (math.log(head.out_features) + 1) / (logits.gather(1, labels[:, None]) - logits).mean().clamp_min(1e-6)
    head.weight.copy_(scale * weight)
    head.bias.copy_(scale * (bias - bias.mean()))


class Classification(Objective):
    code_width = 0

    @abstractmethod
    def criterion(self, recipe: Recipe, workspace: Workspace) -> Criterion: ...

    def code(self, rows: pd.DataFrame) -> Tensor | None:
        """A further input for each row, of `code_width` numbers."""
        return None

    def columns(self, rows: pd.DataFrame, recipe: Recipe) -> dict[str, Tensor]:
        code = self.code(rows)
        return {"label": labels_of(rows, recipe.data.classes)} | ({} if code is None else {"code": code})

    def draw(self, labels: Tensor, recipe: Recipe, generator: Generator) -> list[Tensor]:
        return shuffled(len(labels), recipe.schedule.batch, recipe.schedule.steps_for(len(labels)), generator)

    def network(self, recipe: Recipe) -> Classifier:
        model, pixels = recipe.model, recipe.pixels
        return Classifier(
            trained_layers(pixels, model),
            feature_width(model.backbone, pixels.size),
            len(recipe.data.classes),
            standardise=model.standardised,
            hidden=model.hidden,
            code_width=self.code_width,
        )

    def feeds(self, recipe: Recipe, workspace: Workspace) -> tuple[Feed, Feed]:
        rows = recipe.data.train
        role = photo_role(rows, recipe, workspace, self.columns(rows, recipe), training=True)
        labels = role.columns["label"]
        train = Feed({"photo": role}, lambda generator: [{"photo": at} for at in self.draw(labels, recipe, generator)])
        return train, self.validation_feed(recipe, workspace)

    def validation_feed(self, recipe: Recipe, workspace: Workspace) -> Feed:
        rows = recipe.data.val
        role = photo_role(rows, recipe, workspace, self.columns(rows, recipe), training=False)
        batch = 4096 if is_head_only(recipe.pixels, recipe.model) else recipe.schedule.batch
        return Feed({"photo": role}, lambda _: [{"photo": at} for at in in_order(len(rows), batch)])

    def task(self, recipe: Recipe, workspace: Workspace) -> Task:
        return ClassifierTask(self.calibrated(recipe, workspace), recipe, self.criterion(recipe, workspace))

    def starting_network(self, recipe: Recipe, workspace: Workspace) -> Classifier:
        return self.network(recipe)

    @torch.no_grad()
    def calibrated(self, recipe: Recipe, workspace: Workspace) -> Classifier:
        """The starting network, with the statistics that it takes from the training photos."""
        network, rows = self.starting_network(recipe, workspace).to(workspace.device).eval(), recipe.data.train
        for layer in network.modules():
            if isinstance(layer, Normalise) and recipe.pixels.normalise == "photos":
                mean, deviation = photo_statistics(rows, workspace)
                layer.mean.copy_(mean.view(3, 1, 1))
                layer.deviation.copy_(deviation.view(3, 1, 1))
        if isinstance(network.standardise, Standardise):
            inputs = arrays(input_view(rows, recipe.pixels, recipe.model), workspace)
            order = pd.Series(rows["label"].to_numpy()).sample(frac=1, random_state=0)
            # Behind a backbone each photo costs a pass, so a few of each class must do.
            sample = torch.tensor((order.groupby(order).head(CALIBRATION_PHOTOS) if network.backbone else order).index)
            with mixed_precision(workspace.device, recipe.model.mixed):
                pooled = [network.pooled(inputs.stack(at).to(workspace.device)) for at in sample.split(16)]
            network.standardise.fit(torch.cat(pooled))
            if recipe.model.warm_head:
                features = network.fc6(network.standardise(torch.cat(pooled).float()))
                _start_as_discriminant(network.head, features.cpu(), labels_of(rows, recipe.data.classes)[sample])
        return network


class Features(RunStep):
    """What a finished run's head reads."""

    def prepare(self, workspace: Workspace) -> Callable[[Tensor, pd.DataFrame], Tensor]:
        network, objective = trained_network(self.recipe, workspace), self.recipe.objective
        assert isinstance(network, Classifier) and isinstance(objective, Classification)

        def run(inputs: Tensor, rows: pd.DataFrame) -> Tensor:
            code = objective.code(rows)
            with mixed_precision(workspace.device, self.recipe.model.mixed and len(network.backbone) > 0):
                return network.features(inputs, None if code is None else code.to(workspace.device))

        return run


@torch.no_grad()
def outputs(recipe: Recipe, rows: pd.DataFrame, workspace: Workspace) -> Outputs:
    """A finished classifier's logits and features on a view, on the CPU. No photo passes a backbone twice."""
    view = input_view(rows, recipe.pixels, recipe.model)
    weights, step = stored_run(recipe, workspace).weights(), Features(recipe)
    if is_head_only(recipe.pixels, recipe.model):  # quicker to compute than to read back
        inputs = arrays(view, workspace).stack().to(workspace.device)
        features = step.prepare(workspace)(inputs, view).cpu()
    else:
        features = arrays(derive(view, step), workspace).stack()
    logits = nn.functional.linear(features, weights["head.weight"], weights["head.bias"])
    return Outputs(logits, features, labels_of(rows, recipe.data.classes), weights["head.weight"])
