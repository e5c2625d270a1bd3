"""Training the whole classifier for a poor camera, with or without the hallucination network before it.

Lin et al. leave joint training as future work. Here it rests on twins: see twin.py.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

from lib.data.cameras import AnyCamera
from lib.data.domains import in_domain
from lib.data.steps import Mirror, Shrink, framing
from lib.data.views import derive, join
from lib.engine.classification import Classification
from lib.engine.inputs import Trunk
from lib.engine.loader import Batch, Loader, Side
from lib.engine.method import Terms
from lib.engine.recipe import Recipe
from lib.engine.store import trained_network
from lib.losses import mismatch
from lib.models.backbones import split_after
from lib.models.classifier import Classifier
from lib.system.workspace import Workspace


@dataclass(frozen=True)
class Joint(Classification):
    """Cross-entropy on surveillance photos and on fresh copies of web photos, each also mirrored.

    *Matching* draws a copy's tokens at `layer` to those that the untuned backbone gives its sharp twin. Each control
    is this class with one thing left out: `start`, then `matching`, then `camera`.
    """

    layer: str
    camera: AnyCamera | None  # what degrades the web photos
    matching: float = 10
    start: Recipe | None = None  # a hallucination network, which then trains too; the recipe's framing must be "half"

    def network(self, recipe: Recipe) -> Classifier:
        if recipe.model.tuned is not None or (recipe.pixels.framing == "half") != bool(self.start):
            raise ValueError('Joint training tunes every layer: leave `tuned` None, and `framing` "half" with `start`.')
        network = super().network(recipe)
        if self.start:
            network.front = nn.Sequential(self.start.objective.network(self.start), nn.Hardtanh(0, 255))
        return network

    def initial_network(self, recipe: Recipe, workspace: Workspace) -> Classifier:
        network = self.network(recipe)
        if self.start:
            network.front[0] = trained_network(self.start, workspace)
        return self.suited(network, recipe, workspace)

    def batches(self, side: Side) -> Loader:
        if not side.training:
            return super().batches(side)
        recipe, rows = side.recipe, join(side.rows, derive(side.rows, Mirror()))
        frame, web = framing(recipe.pixels.size, recipe.pixels.framing), torch.tensor(rows["domain"].eq("web").tolist())

        def copy(photo: Tensor, row: Any, chance: np.random.Generator) -> Tensor:
            return frame(self.camera.spoil(photo, chance) if self.camera and row.domain == "web" else photo, row)

        small = derive(rows, Shrink(max(recipe.pixels.size)))
        streams = {"photo": side.fresh(small, copy, label=side.labels(rows), has_twin=web)}
        if self.matching:
            # A surveillance photo has no twin. It is handed some web photo's tokens, which the loss then ignores.
            twins = rows.iloc[np.where(web, rows.index, np.resize(rows.index[web.numpy()], len(rows)))]
            streams["twin"] = side.view(Trunk(recipe.model, recipe.pixels.size, self.layer).view(twins))
        return side.aligned(side.order(len(rows)), **streams)

    def loss(self, network: Classifier, batch: Batch) -> Terms:
        blocks, pool = split_after(dict(network.backbone.named_children()), self.layer)
        tokens = nn.Sequential(network.front, *blocks.values())(batch["photo"])
        features = network.fc7(network.fc6(network.standardise(nn.Sequential(*pool.values())(tokens))))
        terms = {"class": cross_entropy(network.head(features), batch["label"], label_smoothing=0.1)}
        if "twin" in batch:
            errors = mismatch(tokens, batch["twin"]) * batch["has_twin"]
            terms["match"] = self.matching * errors.sum() / batch["has_twin"].sum().clamp(min=1)
        return terms

    def gallery(self, recipe: Recipe) -> pd.DataFrame:
        """The photos whose features give the class means: what the method trains on, with one fixed copy of each."""
        rows = recipe.data.train
        return join(rows, derive(in_domain(rows, "web"), self.camera)) if self.camera else rows
