import math

import pytest
import torch
from torch import nn

from lib.models.api_net import PairwiseInteraction

DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)]


def setting(labels, device="cpu"):
    torch.manual_seed(0)
    head, classifier = PairwiseInteraction(6, hidden=5).eval().to(device), nn.Linear(6, 4).to(device)
    features = (3 * torch.randn(len(labels), 6)).to(device).requires_grad_()
    return head, features, torch.tensor(labels, device=device), classifier


def loss_by_loops(head, features, labels, classifier):
    entropies, rankings = [], []
    for first in range(len(labels)):
        for same in (True, False):
            candidates = [row for row in range(len(labels)) if row != first and (labels[row] == labels[first]) == same]
            if not candidates:
                continue
            second = min(candidates, key=lambda row, first=first: (features[row] - features[first]).norm())
            mutual = head.mutual(torch.cat((features[first], features[second])))
            for own, partner in ((first, second), (second, first)):
                p_self, p_other = (
                    classifier(features[own] + features[own] * (mutual * features[gate]).sigmoid()).softmax(0)[
                        labels[own]
                    ]
                    for gate in (own, partner)
                )
                entropies += [-p_self.log(), -p_other.log()]
                rankings.append((p_other - p_self + 0.05).clamp(min=0))
    return torch.stack(entropies).mean() + torch.stack(rankings).mean()


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("labels", [[0, 1, 2] * 10, [0, 0, 0, 1, 1, 3], [2, 2, 2], [0, 1, 2, 3]])
def test_loss_and_gradients_equal_plain_loops(labels, device):
    head, features, labels, classifier = setting(labels, device)
    inputs = [features, *head.parameters(), *classifier.parameters()]
    ours, expected = head(features, labels, classifier), loss_by_loops(head, features, labels, classifier)
    torch.testing.assert_close(ours, expected)
    torch.testing.assert_close(torch.autograd.grad(ours, inputs), torch.autograd.grad(expected, inputs))


def test_a_blind_classifier_pays_log_classes_plus_the_margin():
    head, features, labels, _ = setting([0, 0, 1])
    assert head(features, labels, lambda gated: 0 * gated[:, :4]).item() == pytest.approx(math.log(4) + 0.05)


def test_a_single_photo_has_no_pair_and_no_gradient():
    head, features, labels, classifier = setting([1])
    loss = head(features, labels, classifier)
    loss.backward()
    assert loss == 0
    assert not features.grad.any()


@pytest.mark.parametrize("device", DEVICES)
def test_bf16_gives_nearly_the_same_loss_in_float32(device):
    head, features, labels, classifier = setting([0, 0, 1, 1, 2], device)
    with torch.autocast(device, torch.bfloat16):
        loss = head(features.bfloat16(), labels, classifier)
    torch.testing.assert_close(loss, head(features, labels, classifier), rtol=0.02, atol=0)


def test_no_value_is_read_back_from_the_device():
    head, *inputs = setting([0, 0, 1], "meta")
    assert head(*inputs).device.type == "meta"


def test_it_compiles_without_a_graph_break():
    head, *inputs = setting([0, 0, 1])
    torch.testing.assert_close(torch.compile(head, backend="aot_eager", fullgraph=True)(*inputs), head(*inputs))
