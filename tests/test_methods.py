"""The first paper's methods. Each test fails if its method is switched off."""

import math

import pytest
import torch
from torch.nn.functional import cross_entropy

from lib.engine.classification import outputs
from lib.engine.store import stored_run
from lib.metrics import macro_f1
from lib.training import mixing
from lib.training.api_net import ApiNet
from lib.training.dispatch import train
from lib.training.open_set import CrossEntropy, DistilledSmoothing, LabelSmoothing, LogitNorm, OwnLoss
from tests.small_studies import class_folders, first_batch, learner_of, recipe_of, split_of, workspace_in


@pytest.fixture(scope="module")
def workspace(tmp_path_factory):
    return workspace_in(tmp_path_factory.mktemp("work"))


@pytest.fixture(scope="module")
def plain(tmp_path_factory, workspace):
    recipe = recipe_of(split_of(class_folders(tmp_path_factory.mktemp("photos"), classes=4)), epochs=5)
    train([recipe], workspace)
    return recipe


@pytest.mark.parametrize(
    "method, loss",
    [
        (CrossEntropy(), 0.28768),
        (LabelSmoothing(0.2), 0.8 * 0.28768 + 0.2 * 1.38629),
        (LogitNorm(0.5), 0.12693),
        (LogitNorm(0.5, alpha=0.2), 0.8 * 0.12693 + 0.2 * 2.12693),
    ],
)
def test_losses_by_hand(method, loss):
    """Logits (log 3, 0) are probabilities (3/4, 1/4), and (1, 0) at unit length."""
    batch = {"photo": torch.tensor([[3.0, 1.0]]).log(), "label": torch.tensor([0])}
    assert method.loss(torch.nn.Identity(), batch).item() == pytest.approx(loss, abs=1e-4)


@pytest.mark.parametrize("true_logit", [0, -math.inf])
def test_kd_ls_spreads_alpha_as_its_trained_teacher_confuses_the_classes(true_logit, plain, workspace):
    seen, true = outputs(plain, plain.data.train, workspace), torch.eye(4, dtype=torch.bool)
    sigma = [seen.logits[seen.labels == k].masked_fill(true[k], true_logit).softmax(1).mean(0) for k in range(4)]
    student = plain.change(objective=DistilledSmoothing(0.4, plain, true_logit))
    learner, batch = learner_of(student, workspace), first_batch(student, workspace)
    logits, targets = learner.network(batch["photo"]), (0.6 * true + 0.4 * torch.stack(sigma))[batch["label"]]
    torch.testing.assert_close(learner.loss(batch)["loss"], cross_entropy(logits, targets))
    assert abs(cross_entropy(logits, targets) - LabelSmoothing(0.4).loss(learner.network, batch)) > 1e-3


def test_a_classifiers_best_epoch_is_that_of_its_highest_validation_f1(plain, workspace):
    seen, figures = outputs(plain, plain.data.val, workspace), stored_run(plain, workspace).history["validation"]
    assert figures.max() == macro_f1(seen.labels, seen.logits.argmax(1)) > 0.5


def test_a_teacher_of_other_classes_is_refused(plain, workspace):
    reordered = plain.change(data=type(plain.data)(plain.data.rows, plain.data.classes[::-1]))
    with pytest.raises(ValueError, match="same classes"):
        train([reordered.change(objective=DistilledSmoothing(0.1, plain))], workspace)


def test_an_own_loss_gets_its_settings(plain, workspace):
    source = "def loss(logits, labels, scale): return scale * labels.sum() + 0 * logits.sum()"
    recipe = plain.change(objective=OwnLoss(source, "loss", {"scale": 3}))
    batch = first_batch(recipe, workspace)
    assert learner_of(recipe, workspace).loss(batch)["loss"] == 3 * batch["label"].sum() > 0


def test_api_net_learns_from_pairs_and_keeps_a_plain_classifier(plain, workspace):
    recipe = plain.change(objective=ApiNet(per_class=3), batch=6)
    for seed in range(5):
        assert first_batch(recipe, workspace, seed)["label"].unique(return_counts=True)[1].tolist() == [3, 3]
    learner = learner_of(recipe, workspace)
    learner.loss(first_batch(recipe, workspace))["loss"].backward()
    assert all(weight.grad.any() for weight in learner.parameters()) and list(learner.helpers.parameters())
    train([recipe], workspace)
    assert stored_run(recipe, workspace).weights().keys() == stored_run(plain, workspace).weights().keys()


@pytest.mark.parametrize("shape", [(3, 4, 2000), (2000, 3)])
def test_mixing_gives_the_other_photos_class_its_share_of_the_pieces(shape, monkeypatch):
    """Of pixels, and of tokens. Each photo holds its own label throughout, so a mean tells the share."""
    seen, labels = [], torch.tensor([0, 1])

    def network(inputs):
        seen.append(inputs.flatten(1).float().mean(1))
        return torch.zeros(2, 2)

    network.head = torch.nn.Linear(1, 2)
    monkeypatch.setattr(mixing, "cross_entropy", lambda logits, targets: targets)
    torch.manual_seed(0)
    photos = torch.stack([torch.full(shape, label, dtype=torch.uint8) for label in labels])
    targets = mixing.Mixing(alpha=0).loss(network, {"photo": photos, "label": labels})
    torch.testing.assert_close(targets[:, 1], seen[0], atol=0.03, rtol=0)
    assert 0.1 < targets[0, 1] < 0.5 < targets[1, 1] < 0.9


def test_a_warm_head_knows_the_classes_before_the_first_step(plain, workspace):
    recipe = plain.change(tuned=None, warm_head=True)
    batch = first_batch(recipe, workspace)
    assert torch.equal(learner_of(recipe, workspace).network(batch["photo"]).argmax(1), batch["label"])
