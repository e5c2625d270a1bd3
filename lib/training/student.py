"""Distillation: a small backbone learns to see, in a sharp or spoiled photo, what a teacher sees in the original."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy, mse_loss, normalize

from lib.data.cameras import AnyCamera
from lib.data.steps import Shrink, resize
from lib.data.views import arrays, derive
from lib.engine.classification import Classification, outputs
from lib.engine.inputs import Trunk
from lib.engine.loader import Batch, Loader, Side
from lib.engine.method import Terms
from lib.engine.recipe import Recipe
from lib.models.classifier import Classifier
from lib.scores import Gaussians
from lib.system.workspace import Workspace

TRIM = 0.08  # the most that is cut from each side of a photo


@dataclass(frozen=True)
class Student(Classification):
    """The teacher has trained on the same rows. A linear layer, which the run does not keep, predicts its features."""

    teacher: Recipe
    camera: AnyCamera
    degraded: float  # the share of draws that pass the camera, among photos wider than it makes them
    imitation: float = 6

    def targets(self, recipe: Recipe, workspace: Workspace) -> Tensor:
        """The teacher's features and, with as much weight, their whitened part that tells the classes apart."""
        seen = outputs(self.teacher, recipe.data.train, workspace)
        gaussians = Gaussians.fit(features := normalize(seen.features), seen.labels, len(recipe.data.classes))
        span = torch.linalg.svd(gaussians.whitened_means, full_matrices=False).Vh[: len(recipe.data.classes) - 1]
        parts = [features - gaussians.centre, (features - gaussians.centre) @ gaussians.whitener @ span.T]
        targets = torch.cat([part / part.var(0).sum().sqrt().clamp(min=1e-12) for part in parts], 1)
        return targets * (targets.shape[1] / 2) ** 0.5

    @torch.no_grad()
    def helpers(self, network: Classifier, recipe: Recipe, workspace: Workspace) -> dict[str, nn.Module]:
        """The layer starts as a ridge regression from the untuned features."""
        untuned = arrays(Trunk(recipe.model, recipe.pixels.size).view(recipe.data.train), workspace).stack()
        inputs, targets = network.standardise(untuned.to(workspace.device)).cpu(), self.targets(recipe, workspace)
        projection, ridge = nn.Linear(inputs.shape[1], targets.shape[1], bias=False), 0.3 * len(inputs)
        projection.weight.copy_(
            torch.linalg.solve(inputs.T @ inputs + ridge * torch.eye(inputs.shape[1]), inputs.T @ targets).T
        )
        return {"projection": projection}

    def batches(self, side: Side) -> Loader:
        if not side.training:
            rows = derive(side.rows, self.camera) if self.degraded == 1 else side.rows
            return side.aligned(side.order(len(rows)), photo=side.photos(rows, label=side.labels(rows)))

        def varied(photo: Tensor, row: Any, chance: np.random.Generator) -> Tensor:
            (top, bottom), (left, right) = (
                chance.uniform(0, TRIM * length, 2).astype(int) for length in photo.shape[1:]
            )
            wide, photo = photo.shape[2] >= self.camera.width[1], photo[:, top : -bottom or None, left : -right or None]
            photo = self.camera.spoil(photo, chance) if wide and chance.random() < self.degraded else photo
            return resize(photo.flip(-1) if chance.random() < 0.5 else photo, side.recipe.pixels.size)

        columns = {"label": side.labels(side.rows), "target": self.targets(side.recipe, side.workspace)}
        small = derive(side.rows, Shrink(max(256, *side.recipe.pixels.size)))
        return side.aligned(side.order(len(small)), photo=side.fresh(small, varied, **columns))

    def loss(self, network: Classifier, batch: Batch, projection: nn.Module) -> Terms:
        features = network.features(batch["photo"])
        return {
            "class": cross_entropy(network.head(features), batch["label"], label_smoothing=0.1),
            "imitation": self.imitation * mse_loss(projection(features).float(), batch["target"]),
        }
