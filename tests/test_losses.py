import math

import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st
from pytorch_ood.loss import LogitNorm
from torch import tensor
from torch.testing import assert_close

from lib import losses


def noise(*shape, seed=0):
    return torch.randn(*shape, generator=torch.Generator().manual_seed(seed))


def test_smoothing_spreads_alpha_over_the_other_classes_only():
    assert_close(losses.smoothed_targets(tensor([0, 2]), 3, 0.2), tensor([[0.8, 0.1, 0.1], [0.1, 0.1, 0.8]]))


@given(st.integers(2, 20), st.floats(0, 0.5))
def test_smoothing_is_torchs_with_a_rescaled_alpha(classes, alpha):
    logits, labels = noise(8, classes), torch.arange(8) % classes
    ours = F.cross_entropy(logits, losses.smoothed_targets(labels, classes, alpha))
    assert_close(ours, F.cross_entropy(logits, labels, label_smoothing=alpha * classes / (classes - 1)))


def test_confusion_replaces_the_true_logit_then_averages_by_class():
    logits, labels = tensor([[9.0, 2, 1], [7, 1, 8], [3, 5, 1]]).log(), tensor([0, 0, 1])
    before = logits.clone()
    zeroed = tensor([[0.175, 0.3, 0.525], [0.6, 0.2, 0.2], [0.5, 0.5, 0]])
    assert_close(losses.teacher_confusion(logits, labels), zeroed)
    removed = tensor([[0, 7 / 18, 11 / 18], [0.75, 0, 0.25], [0.5, 0.5, 0]])
    assert_close(losses.teacher_confusion(logits, labels, -math.inf), removed)
    assert torch.equal(logits, before)


def test_distilled_targets_mix_in_the_true_classs_row():
    confusion = tensor([[0.2, 0.8], [0.6, 0.4]])
    assert_close(losses.distilled_targets(tensor([1, 0]), confusion, 0.5), tensor([[0.3, 0.7], [0.6, 0.4]]))


@given(st.integers(2, 12), st.floats(0, 1))
def test_a_teacher_without_preferences_gives_plain_smoothing(classes, alpha):
    labels = torch.arange(7) % classes
    confusion = losses.teacher_confusion(torch.ones(7, classes), labels, -math.inf)
    assert_close(losses.distilled_targets(labels, confusion, alpha), losses.smoothed_targets(labels, classes, alpha))


def test_logit_norm_agrees_with_pytorch_ood():
    logits, labels = noise(9, 4), torch.arange(9) % 4
    assert_close(losses.logit_norm_loss(logits, labels, 0.05), LogitNorm(t=0.05)(logits, labels))


def test_contrastive_loss_by_hand_with_a_finite_gradient_at_zero_distance():
    first = tensor([[3.0, 4], [0.6, 0.8], [3, 4], [0, 0]], requires_grad=True)
    loss = losses.contrastive_loss(first, torch.zeros(4, 2), tensor([True, False, False, False]), margin=2)
    assert loss.item() == pytest.approx((25 + 1 + 0 + 4) / 8)
    loss.backward()
    assert first.grad.isfinite().all()


def test_hallucination_loss_is_a_squared_norm_that_does_not_overflow_half_precision():
    assert losses.hallucination_loss(tensor([[300.0, 2]]).half(), torch.zeros(1, 2).half()).item() == 90004


def test_restoration_pools_by_maximum_and_rounds_up():
    output = torch.arange(9.0).expand(2, 9).view(2, 1, 3, 3)
    assert losses.restoration_loss(torch.zeros(2, 1, 2, 2), output).item() == 16 + 25 + 49 + 64
    assert losses.restoration_loss(torch.ones(1, 3, 114, 114), torch.ones(1, 3, 227, 227)).item() == 0


def test_fusion_weights_the_whole_photo():
    assert_close(losses.fuse(tensor([[1.0, 0]]), tensor([[0.2, 0.8]]), 0.75), tensor([[0.8, 0.2]]))


def test_losses_compile_as_one_graph():
    def total(logits, labels, confusion, images):
        return (
            F.cross_entropy(logits, losses.smoothed_targets(labels, 3, 0.1))
            + F.cross_entropy(logits, losses.distilled_targets(labels, confusion, 0.1))
            + losses.logit_norm_loss(logits, labels, 0.05)
            + losses.contrastive_loss(logits, logits.flip(0), labels == 0, 1.0)
            + losses.hallucination_loss(logits, logits.flip(0))
            + losses.restoration_loss(images[..., ::2, ::2], images)
        )

    inputs = noise(4, 3), tensor([0, 1, 2, 0]), noise(3, 3).softmax(1), noise(1, 3, 5, 5)
    assert_close(torch.compile(total, fullgraph=True, backend="eager")(*inputs), total(*inputs))


@pytest.mark.parametrize(
    ("function", "arguments", "message"),
    [
        (losses.smoothed_targets, (tensor([0]), 3, 1.5), "between 0 and 1"),
        (losses.smoothed_targets, (tensor([0]), 1, 0.1), "two classes"),
        (losses.distilled_targets, (tensor([0]), torch.eye(2), math.nan), "between 0 and 1"),
        (losses.teacher_confusion, (tensor([[math.nan, 0]]), tensor([0])), "NaN"),
        (losses.teacher_confusion, (torch.ones(1, 2), tensor([-1])), "known classes"),
        (losses.teacher_confusion, (torch.ones(0, 2), tensor([])), "N > 0"),
        (losses.logit_norm_loss, (torch.ones(1, 2), tensor([0]), 0), "temperature"),
        (losses.restoration_loss, (torch.ones(1, 1, 1, 1), torch.ones(1, 1, 4, 4)), "one shape"),
        (losses.fuse, (torch.ones(1, 2), torch.ones(1, 2), -0.1), "between 0 and 1"),
    ],
)
def test_bad_input_is_refused(function, arguments, message):
    with pytest.raises(ValueError, match=message):
        function(*arguments)
