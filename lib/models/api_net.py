"""API-Net's training head (Zhuang et al. 2020, Learning Attentive Pairwise Interaction)."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

RANKING_MARGIN = 0.05


class PairwiseInteraction(nn.Module):
    """The whole loss of API-Net. Prediction needs only the backbone and the classifier, not this module.

    Each photo is paired with its nearest neighbour of the same class, and with that of another class. A pair's mutual
    vector m gives the gates g_i = sigmoid(m x_i), a "self" feature x_i (1 + g_i) and an "other" feature x_i (1 + g_j).
    The loss is the mean cross-entropy of those four outputs plus the mean of max(0, p_other - p_self + 0.05), where p
    is the true class's probability. Pairs that the batch cannot supply count in neither mean.
    """

    def __init__(self, width: int, hidden: int = 512) -> None:
        super().__init__()
        self.mutual = nn.Sequential(nn.Linear(2 * width, hidden), nn.Dropout(0.5), nn.Linear(hidden, width))

    def forward(self, features: Tensor, labels: Tensor, classifier: nn.Module) -> Tensor:
        members, exists = _nearest_pairs(features, labels)
        pairs = features[members]  # pair, member, feature
        gates = torch.sigmoid(self.mutual(pairs.flatten(1))[:, None] * pairs)
        gated = pairs * (1 + torch.stack((gates, gates.flip(1))))  # self or other, pair, member, feature
        logits = classifier(gated.flatten(0, 2)).float()
        surprise = F.cross_entropy(logits, labels[members].flatten().repeat(2), reduction="none").view(2, -1, 2)
        p_self, p_other = torch.exp(-surprise)
        pair_losses = surprise.mean((0, 2)) + F.relu(p_other - p_self + RANKING_MARGIN).mean(1)
        return (pair_losses * exists).sum() / exists.sum().clamp(min=1)


def _nearest_pairs(features: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
    """The rows of all 2B pairs, and which pairs exist. A mask keeps the shapes static, as CUDA graphs need."""
    rows = torch.arange(len(labels), device=labels.device)
    same_class = labels[:, None] == labels
    allowed = torch.stack((same_class & (rows[:, None] != rows), ~same_class))
    points = features.detach().float()
    partners = torch.cdist(points, points).where(allowed, torch.inf).argmin(-1)
    return torch.stack((rows.repeat(2), partners.flatten()), dim=1), allowed.any(-1).flatten()
