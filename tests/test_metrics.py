import math

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from pytorch_ood.metrics import functional as peer
from sklearn import metrics as sklearn
from sklearn.calibration import calibration_curve
from torch import tensor
from torch.testing import assert_close

from lib import metrics

# So few values that ties are the rule.
tied_scores = st.lists(st.integers(-3, 3), min_size=1, max_size=30)
tied_knowns = st.lists(st.tuples(st.integers(-3, 3), st.booleans()), min_size=1, max_size=30)


@pytest.mark.parametrize(
    ("known", "correct", "unknown", "area"),
    [
        ([0.9, 0.8], [1, 1], [0.2, 0.1], 1.0),
        ([0.9, 0.6], [1, 1], [0.7, 0.1], 0.75),
        ([0.9, 0.8, 0.6, 0.4], [1, 0, 1, 1], [0.7, 0.5, 0.3], 0.5),
        ([0.5] * 4, [1] * 4, [0.5] * 4, 0.5),
    ],
)
def test_oscr_by_hand(known, correct, unknown, area):
    assert metrics.oscr(known, correct, unknown) == area


@given(tied_knowns, tied_scores)
def test_areas_and_curves_agree_with_scikit_learn_and_pytorch_ood(knowns, unknown):
    known, correct = map(list, zip(*knowns, strict=True))
    scores, labels = tensor(known + unknown).float(), tensor([0] * len(known) + [-1] * len(unknown))
    predictions = tensor([int(not right) for right in correct] + [0] * len(unknown))

    assert metrics.auroc(known, unknown) == pytest.approx(sklearn.roc_auc_score(labels == 0, scores))
    assert metrics.auroc(known, unknown) == pytest.approx(float(peer.auroc(-scores, labels)))
    area = metrics.oscr(known, correct, unknown)
    assert area == pytest.approx(peer.oscr_score(-scores, predictions, labels))
    assert area == pytest.approx(sklearn.auc(*metrics.oscr_curve(known, correct, unknown)))

    accepted, kept, _ = sklearn.roc_curve(labels == 0, scores, drop_intermediate=False)
    np.testing.assert_allclose(np.stack(metrics.roc_curve(known, unknown)), [accepted, kept])
    assert metrics.false_accepts(known, unknown) == pytest.approx(accepted[kept >= 0.95][0])
    # The peer's positives are those labelled -1, so the sides swap.
    assert metrics.false_accepts(known, unknown) == pytest.approx(float(peer.fpr_at_tpr(scores, -1 - labels)))


@given(st.lists(st.tuples(st.sampled_from("abcd"), st.sampled_from("bcdef")), min_size=1, max_size=30))
def test_f1_and_accuracy_agree_with_scikit_learn(pairs):
    labels, predictions = map(list, zip(*pairs, strict=True))
    expected = sklearn.f1_score(labels, predictions, labels=sorted(set(labels)), average="macro")
    assert metrics.macro_f1(pd.Series(labels), predictions) == pytest.approx(expected)
    assert metrics.accuracy(labels, predictions) == pytest.approx(sklearn.accuracy_score(labels, predictions))


def left_out(measure, *columns):
    """How much lower `measure` is without each row than it is on average without one."""
    values = np.array([measure(*(np.delete(column, at, 0) for column in columns)) for at in range(len(columns[0]))])
    return values.mean() - values


@given(st.lists(st.tuples(st.sampled_from("abcd"), st.sampled_from("bcdef")), min_size=2, max_size=20))
def test_a_photos_influence_on_f1_and_accuracy_is_that_of_leaving_it_out(pairs):
    for measure in (metrics.macro_f1, metrics.accuracy):
        columns = np.array(pairs).T
        assert measure(*columns).influence == pytest.approx(left_out(measure, *columns))


@given(tied_knowns.filter(lambda knowns: knowns[1:]), tied_scores.filter(lambda scores: scores[1:]))
def test_a_photos_influence_on_oscr_is_that_of_leaving_it_out(knowns, unknown):
    known, correct = np.array(knowns).T
    of_knowns = left_out(lambda *kept: metrics.oscr(*kept, unknown), known, correct)
    of_unknowns = left_out(lambda kept: metrics.oscr(known, correct, kept), unknown)
    assert metrics.oscr(known, correct, unknown).influence == pytest.approx(np.r_[of_knowns, of_unknowns])


def test_the_influences_on_false_accepts_give_its_true_spread():
    """Leaving one out says nothing of a quantile, so this compares with fresh samples."""
    draws = np.random.default_rng(0).normal(size=(400, 2, 500))
    found = [metrics.false_accepts(2 + known, unknown) for known, unknown in draws]
    assert np.mean([np.linalg.norm(each.influence) for each in found]) == pytest.approx(np.std(found), rel=0.1)
    assert found[0].influence[draws[0, 0].argmin()] > 0  # a low known pulls the threshold down


@given(tied_scores, st.floats(0.01, 1))
def test_the_threshold_is_the_highest_that_keeps_the_share(scores, share):
    threshold = metrics.threshold_keeping(scores, share)
    assert np.mean(np.array(scores) > threshold) < share <= np.mean(np.array(scores) >= threshold)


def test_the_threshold_is_not_moved_by_rounding_in_the_share():
    assert metrics.threshold_keeping(range(100), 0.07) == 93


def test_scores_keep_their_precision_whatever_holds_them():
    assert metrics.auroc([1 - 1e-12], [1 - 2e-12]) == 1
    assert metrics.auroc(tensor([300.0], dtype=torch.bfloat16, requires_grad=True), pd.Series([200], index=[7])) == 1


def test_calibration_by_hand():
    confidence, correct = [0.0, 0.25, 0.9, 1.0, 0.8], [0, 1, 1, 1, 0]
    believed, right, count = metrics.reliability(confidence, correct, bins=4)
    assert count.tolist() == [2, 0, 0, 3]
    assert believed.tolist() == pytest.approx([0.125, math.nan, math.nan, 0.9], nan_ok=True)
    assert right.tolist() == pytest.approx([0.5, math.nan, math.nan, 2 / 3], nan_ok=True)
    assert metrics.calibration_error(confidence, correct, bins=4) == pytest.approx((0.75 + 0.7) / 5)


def test_calibration_agrees_with_scikit_learn_and_pytorch_ood():
    # Evenly spread, so that the peer's bins of equal count are our bins of equal width.
    confidence = (torch.arange(150).double() + 0.5) / 150
    correct = torch.rand(150, generator=torch.Generator().manual_seed(0)) < confidence**2
    believed, right, _ = metrics.reliability(confidence, correct)
    np.testing.assert_allclose(
        np.stack([right, believed]), calibration_curve(correct, confidence, n_bins=15, strategy="uniform")
    )
    expected = peer.calibration_error(confidence, correct, p="1", beta=10)
    assert metrics.calibration_error(confidence, correct) == pytest.approx(expected)


def test_openness():
    assert metrics.openness(5, 0) == 0
    assert metrics.openness(1, 6) == 0.5
    assert metrics.openness(858, 858) == pytest.approx(peer.calc_openness(858, 1716, 858))


def test_tracks_pool_in_order_and_photos_without_one_stay_apart():
    values, tracks = tensor([[1, 0], [2, 0], [3, 4], [4, 0], [5, 0]]), ["b", "", "b", "", "a"]
    means, first = metrics.pool_tracks(values, tracks)
    assert_close(means, tensor([[2.0, 2], [2, 0], [4, 0], [5, 0]]))
    assert first.tolist() == [0, 1, 3, 4]
    assert metrics.pool_tracks(values[:, 0], pd.Series(tracks))[0].tolist() == [2, 2, 4, 5]


@pytest.mark.parametrize(
    ("function", "arguments", "message"),
    [
        (metrics.auroc, ([1], []), "no unknown scores"),
        (metrics.auroc, ([math.nan], [1]), "NaN"),
        (metrics.auroc, ([[1, 2]], [1]), "one value a photo"),
        (metrics.oscr, ([1, 2], [True], [1]), "each of the 2"),
        (metrics.oscr, ([1, 2], [0, 7], [1]), "true or false"),
        (metrics.macro_f1, ([], []), "no labels"),
        (metrics.accuracy, ([1, 2], [1]), "one prediction a label"),
        (metrics.threshold_keeping, ([1], 95), "such as 0.95"),
        (metrics.calibration_error, ([3.0], [True]), "probabilities"),
        (metrics.openness, (0, 3), "known > 0"),
        (metrics.pool_tracks, (torch.ones(2), ["a"]), "track ids"),
    ],
)
def test_bad_input_is_refused(function, arguments, message):
    with pytest.raises(ValueError, match=message):
        function(*arguments)
