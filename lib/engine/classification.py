"""Training a classifier, and reading its logits and features. A method only has to say what its loss is."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, ClassVar

import pandas as pd
import torch
from timm.layers import PatchDropout
from torch import Tensor, nn

from lib.data.views import arrays, derive
from lib.engine.inputs import (
    Trunk,
    has_cached_trunk,
    input_view,
    is_head_only,
    labels_of,
    photo_statistics,
    starting_layers,
)
from lib.engine.loader import Batch, Loader, Side
from lib.engine.method import Method
from lib.engine.recipe import Model, Pixels, Recipe
from lib.engine.store import RunStep, stored_run, trained_network
from lib.metrics import macro_f1
from lib.models.arithmetic import arithmetic
from lib.models.backbones import Frozen, Layers, Normalise, TokenPool, cut, feature_width
from lib.models.classifier import Classifier, Standardise
from lib.scores import Gaussians, Outputs
from lib.system.devices import inference_batch
from lib.system.workspace import Workspace

CALIBRATION_PHOTOS = 16


def trained_layers(pixels: Pixels, model: Model) -> Layers:
    """The backbone's layers that belong in the run's network: all but a cached trunk."""
    if is_head_only(pixels, model):
        return {}
    trunk, tail = cut(starting_layers(model, pixels.size), model.tuned)
    if trunk and model.drop_patches and isinstance(pool := tail.get("pool"), TokenPool):
        tail = {"drop_patches": PatchDropout(model.drop_patches, pool.prefix), **tail}
    return {"trunk": Frozen(trunk), **tail} if trunk and not has_cached_trunk(pixels, model) else tail


def _start_as_discriminant(head: nn.Linear, features: Tensor, labels: Tensor) -> None:
    """Scaled so that a true logit leads the mean by about log C + 1: sure enough to steer, unsure enough to learn."""
    gaussians = Gaussians.fit(features, labels, head.out_features, shrinkage=0.5)
    weight = gaussians.whitened_means @ gaussians.whitener.T
    bias = -weight @ gaussians.centre - gaussians.squared_lengths / 2
    logits = features @ weight.T + bias
    scale = (math.log(head.out_features) + 1) / (logits.gather(1, labels[:, None]) - logits).mean().clamp_min(1e-6)
    head.weight.copy_(scale * weight)
    head.bias.copy_(scale * (bias - bias.mean()))


def _pooled(network: Classifier, rows: pd.DataFrame, sample: Tensor, recipe: Recipe, workspace: Workspace) -> Tensor:
    """The untrained network's pooled features."""
    view, model = input_view(rows, recipe.pixels, recipe.model), recipe.model
    if model.tuned is None and recipe.pixels.normalise == "backbone" and not network.front:  # many runs share these
        frozen = derive(view.iloc[sample.numpy()], Trunk(model, recipe.pixels.size))
        return arrays(frozen, workspace).stack().to(workspace.device)
    inputs, size = arrays(view, workspace), inference_batch(workspace.device) if network.backbone else len(sample)
    with arithmetic(workspace.device, model.mixed):
        return torch.cat([network.pooled(inputs.stack(at).to(workspace.device)) for at in sample.split(size)])


@dataclass(frozen=True)
class Classification(Method):
    """A `Classifier` on batches of `photo` and `label`. Validation is macro F1, as in Wolf et al."""

    extra_width: ClassVar[int] = 0

    def extra_input(self, rows: pd.DataFrame) -> Tensor | None:
        """A further input for each row, of `extra_width` numbers. A batch holds it as `extra`."""
        return None

    def network(self, recipe: Recipe) -> Classifier:
        model, pixels = recipe.model, recipe.pixels
        return Classifier(
            trained_layers(pixels, model),
            feature_width(model.backbone, pixels.size),
            len(recipe.data.classes),
            standardise=model.standardised,
            hidden=model.hidden,
            extra_width=self.extra_width,
        )

    def batches(self, side: Side) -> Loader:
        extra = {} if (values := self.extra_input(side.rows)) is None else {"extra": values}
        photos = side.photos(side.rows, label=side.labels(side.rows), **extra)
        return side.aligned(side.order(len(side.rows)), photo=photos)

    def validate(self, network: Classifier, batches: Iterable[Batch], loss: Any) -> float:
        answers = [(batch["label"], network(batch["photo"], batch.get("extra")).argmax(1)) for batch in batches]
        return macro_f1(*(torch.cat(column) for column in zip(*answers, strict=True)))

    def gallery(self, recipe: Recipe) -> pd.DataFrame:
        """The photos whose features give the class means, where the nearest class answers."""
        return recipe.data.train

    def mixed(self, recipe: Recipe) -> bool:
        return recipe.model.mixed and not is_head_only(recipe.pixels, recipe.model)

    def initial_network(self, recipe: Recipe, workspace: Workspace) -> Classifier:
        return self.suited(self.network(recipe), recipe, workspace)

    @torch.no_grad()
    def suited(self, network: Classifier, recipe: Recipe, workspace: Workspace) -> Classifier:
        """`network`, with the statistics that it takes from the training photos."""
        network, rows = network.to(workspace.device).eval(), recipe.data.train
        for layer in network.modules():
            if isinstance(layer, Normalise) and recipe.pixels.normalise == "photos":
                mean, deviation = photo_statistics(rows, workspace)
                layer.mean.copy_(mean.view(3, 1, 1))
                layer.deviation.copy_(deviation.view(3, 1, 1))
        if isinstance(network.standardise, Standardise):
            order = pd.Series(rows["label"].to_numpy()).sample(frac=1, random_state=0)
            # Behind a backbone each photo costs a pass, so a few of each class must do.
            sample = torch.tensor((order.groupby(order).head(CALIBRATION_PHOTOS) if network.backbone else order).index)
            pooled = _pooled(network, rows, sample, recipe, workspace)
            network.standardise.fit(pooled)
            if recipe.model.warm_head:
                features = network.fc6(network.standardise(pooled.float()))
                _start_as_discriminant(network.head, features.cpu(), labels_of(rows, recipe.data.classes)[sample])
        return network


class Features(RunStep):
    """What a finished run's head reads."""

    def prepare(self, workspace: Workspace) -> Callable[[Tensor, pd.DataFrame], Tensor]:
        network, method = trained_network(self.recipe, workspace), self.recipe.objective
        if not isinstance(network, Classifier):
            raise ValueError(f"{self.recipe} trains no classifier, so it has no logits or features.")

        def run(inputs: Tensor, rows: pd.DataFrame) -> Tensor:
            extra = method.extra_input(rows)
            with arithmetic(workspace.device, method.mixed(self.recipe)):
                return network.features(inputs, None if extra is None else extra.to(workspace.device))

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
