"""Training on hybrids of two cars (CutMix, Yun et al. 2019), with a transformer's patches as the pieces.

An unknown model often looks like a mix of known ones. A network that has met such mixes puts it between their classes,
and not into one of them.
"""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy

from lib.engine.classification import Classification
from lib.engine.loader import Batch
from lib.engine.recipe import require_number
from lib.losses import smoothed_targets
from lib.models.classifier import Classifier


@dataclass(frozen=True)
class Mixing(Classification):
    """Each photo takes up to the share `most` of its patches, and of its target, from the photo before it."""

    alpha: float = 0.1
    most: float = 0.5

    def __post_init__(self) -> None:
        require_number(self, "alpha", below=1)
        require_number(self, "most", below=1)

    def loss(self, network: Classifier, batch: Batch) -> Tensor:
        inputs, targets = batch["photo"], smoothed_targets(batch["label"], network.head.out_features, self.alpha)
        if inputs.ndim == 2:  # a frozen backbone's pooled features have no pieces
            return cross_entropy(network(inputs), targets)
        share = self.most * torch.rand(len(inputs), 1, device=inputs.device)
        return cross_entropy(network(mixed(inputs, share)), targets.lerp(targets.roll(1, 0), share))


def mixed(inputs: Tensor, share: Tensor) -> Tensor:
    """Tokens are swapped at random, and the class token is blended. Of pixels and maps, the leftmost columns are."""
    others = inputs.roll(1, 0)
    if inputs.ndim == 4:
        columns = (torch.arange(inputs.shape[3], device=inputs.device) + 0.5) / inputs.shape[3]
        return others.where((columns < share)[:, None, None], inputs)
    swapped = (torch.rand(inputs.shape[:2], device=inputs.device) < share).to(share)
    return inputs.float().lerp(others.float(), torch.cat([share, swapped[:, 1:]], 1)[..., None])
