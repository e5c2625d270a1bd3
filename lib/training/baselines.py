"""The baselines of Lin et al. (section 5.3) that need more than another view of the photos."""

from copy import deepcopy
from dataclasses import dataclass

import pandas as pd
import torch
from torch import Generator, Tensor
from torch.nn.functional import cross_entropy, normalize

from lib.data.domains import in_domain
from lib.data.steps import Size, Unpack
from lib.data.views import derive
from lib.engine.classification import ClassifierTask
from lib.engine.inputs import photo_role
from lib.engine.loader import Batch, Draw, Feed, partners
from lib.engine.loop import Task
from lib.engine.recipe import Recipe
from lib.losses import contrastive_loss
from lib.models.box3d import BOX_CODE_WIDTH, box_code
from lib.models.classifier import Classifier
from lib.system.workspace import Workspace
from lib.training.open_set import CrossEntropy


class _TwoStreamTask(ClassifierTask):
    """`network` is the surveillance stream, which alone is tested."""

    def __init__(self, network: Classifier, recipe: Recipe, shared: bool, margin: float) -> None:
        super().__init__(network, recipe)
        self.web_stream, self.margin = network if shared else deepcopy(network), margin

    def loss(self, batch: Batch) -> dict[str, Tensor]:
        terms, embeddings = {}, []
        for role, stream in (("photo", self.network), ("web", self.web_stream)):
            embedding = stream.embed(batch[role])
            terms[role] = cross_entropy(stream.head(stream.fc7(embedding)), batch[f"{role}_label"])
            # At unit length, one margin suits an fc6 of any width.
            embeddings.append(normalize(embedding.float()))
        same = batch["photo_label"] == batch["web_label"]
        return terms | {"contrast": contrastive_loss(embeddings[0], embeddings[1], same, self.margin)}


@dataclass(frozen=True)
class Siamese(CrossEntropy):
    """A softmax on each domain's stream and a contrastive loss between their fc6. Unshared, it is "two-stream"."""

    shared: bool = True
    margin: float = 1
    negatives: float = 0.5  # the share of pairs of two classes

    def feeds(self, recipe: Recipe, workspace: Workspace) -> tuple[Feed, Feed]:
        roles = {}
        for role, domain in (("photo", "surveillance"), ("web", "web")):
            rows = in_domain(recipe.data.train, domain)
            roles[role] = photo_role(rows, recipe, workspace, self.columns(rows, recipe), training=True)
        labels, web_labels = (role.columns["label"] for role in roles.values())

        def pairs(chance: Generator) -> list[Draw]:
            drawn = self.draw(labels, recipe, chance)
            others = partners(labels[torch.cat(drawn)], web_labels, self.negatives, chance).split(len(drawn[0]))
            return [{"photo": at, "web": other} for at, other in zip(drawn, others, strict=True)]

        return Feed(roles, pairs), self.validation_feed(recipe, workspace)

    def task(self, recipe: Recipe, workspace: Workspace) -> Task:
        return _TwoStreamTask(self.calibrated(recipe, workspace), recipe, self.shared, self.margin)


@dataclass(frozen=True)
class Box3D(CrossEntropy):
    """Sochor et al. 2016, on an `unpacked` view: the box's raster and view vectors join the pooled features."""

    code_width = BOX_CODE_WIDTH

    def code(self, rows: pd.DataFrame) -> Tensor:
        boxes = zip(rows["box3d"], rows["to_camera"], strict=True)
        blank = torch.zeros(BOX_CODE_WIDTH)
        return torch.stack([box_code(torch.tensor(corners), to) if corners else blank for corners, to in boxes])


def unpacked(rows: pd.DataFrame, size: Size) -> pd.DataFrame:
    """Each 3D box's faces laid flat. A photo without a box stays as it is, so that every method has the same test."""
    boxed = rows["box3d"].notna()
    return pd.concat([derive(rows[boxed].assign(box=None), Unpack(size)), derive(rows[~boxed])]).loc[rows.index]
