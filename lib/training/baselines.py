"""The baselines of Lin et al. (section 5.3) that need more than another view of the photos."""

from copy import deepcopy
from dataclasses import dataclass

import pandas as pd
import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy, normalize

from lib.data.decoding import Size
from lib.data.domains import in_domain
from lib.data.steps import Unpack
from lib.data.views import derive
from lib.engine.classification import Classification
from lib.engine.loader import Batch, Loader, Side
from lib.engine.method import Terms
from lib.engine.recipe import Recipe
from lib.losses import contrastive_loss
from lib.models.box3d import BOX_CODE_WIDTH, box_code
from lib.models.classifier import Classifier
from lib.system.workspace import Workspace


@dataclass(frozen=True)
class Siamese(Classification):
    """A softmax on each domain's stream and a contrastive loss between their fc6. Unshared, it is "two-stream".

    The surveillance stream alone is kept and tested.
    """

    shared: bool = True
    margin: float = 1
    negatives: float = 0.5  # the share of pairs of two classes

    def helpers(self, network: Classifier, recipe: Recipe, workspace: Workspace) -> dict[str, nn.Module]:
        return {"web_network": network if self.shared else deepcopy(network)}

    def batches(self, side: Side) -> Loader:
        if not side.training:
            return super().batches(side)
        surveillance, web = in_domain(side.rows, "surveillance"), in_domain(side.rows, "web")
        return side.paired(
            self.negatives,
            photo=side.photos(surveillance, label=side.labels(surveillance)),
            web=side.photos(web, web_label=side.labels(web)),
        )

    def loss(self, network: Classifier, batch: Batch, web_network: Classifier) -> Terms:
        ours, theirs = network.embed(batch["photo"]), web_network.embed(batch["web"])
        same = batch["label"] == batch["web_label"]
        return {
            "photo": cross_entropy(network.head(network.fc7(ours)), batch["label"]),
            "web": cross_entropy(web_network.head(web_network.fc7(theirs)), batch["web_label"]),
            # At unit length, one margin suits an fc6 of any width.
            "contrast": contrastive_loss(normalize(ours.float()), normalize(theirs.float()), same, self.margin),
        }


@dataclass(frozen=True)
class Box3D(Classification):
    """Sochor et al. 2016, on an `unpacked` view: the box's raster and view vectors join the pooled features."""

    extra_width = BOX_CODE_WIDTH

    def extra_input(self, rows: pd.DataFrame) -> Tensor:
        boxes = zip(rows["box3d"], rows["to_camera"], strict=True)
        blank = torch.zeros(BOX_CODE_WIDTH)
        return torch.stack([box_code(torch.tensor(corners), to) if corners else blank for corners, to in boxes])

    def loss(self, network: Classifier, batch: Batch) -> Tensor:
        return cross_entropy(network(batch["photo"], batch["extra"]), batch["label"])


def unpacked(rows: pd.DataFrame, size: Size) -> pd.DataFrame:
    """Each 3D box's faces laid flat. A photo without a box stays as it is, so that every method has the same test."""
    boxed = rows["box3d"].notna()
    return pd.concat([derive(rows[boxed].assign(box=None), Unpack(size)), derive(rows[~boxed])]).loc[rows.index]
