import math
from dataclasses import replace

import onnxruntime
import pytest
import safetensors.torch
import torch
import torch.nn.functional as F
from pytorch_ood import detector
from torch import tensor
from torch.testing import assert_close

from lib import scores
from lib.metrics import auroc
from lib.scores import SCORES, Gaussians, Outputs

FEATURE_SCORES = [name for name in SCORES if "mahalanobis" in name or name == "knn"]


def simulate(train_rows=200, classes=5, width=12, noise=0.5):
    """Test and training outputs from clusters with uneven noise; half of the test rows are unknown."""
    generator = torch.Generator().manual_seed(0)
    centres = torch.randn(2 * classes, width, generator=generator)
    spread, weight = noise * torch.linspace(0.5, 1.5, width), centres[:classes] * 4 / width

    def outputs(labels):
        features = centres[labels] + spread * torch.randn(len(labels), width, generator=generator)
        return Outputs(features @ weight.T, features, labels.where(labels < classes, -1), weight)

    return outputs(torch.arange(200) % (2 * classes)), outputs(torch.arange(train_rows) % classes)


def from_logits(logits):
    return Outputs(logits, logits, torch.zeros(len(logits)), torch.eye(logits.shape[1]))


def separation(values, test):
    return auroc(values[test.labels >= 0], values[test.labels < 0])


@pytest.fixture(autouse=True)
def several_chunks(monkeypatch):
    monkeypatch.setattr(scores, "ROWS_AT_ONCE", 64)


@pytest.mark.parametrize(
    ("name", "peer", "scale"),
    [
        ("msp", detector.MaxSoftmax(None), 1),
        ("mls", detector.MaxLogit(None), 1),
        ("energy", detector.EnergyBased(None), 1),
        ("gen", detector.GEN(None, M=100), 100),  # the peer averages where the paper sums
    ],
)
def test_logit_scores_agree_with_pytorch_ood(name, peer, scale):
    test, train = simulate(classes=120)
    assert_close(SCORES[name](test, train).float(), -scale * peer.predict_logits(test.logits), rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("plus", ["", "++"])
@pytest.mark.parametrize(
    ("name", "peer", "scale"), [("mahalanobis", detector.Mahalanobis, 2), ("relative_mahalanobis", detector.RMD, 1)]
)
def test_unshrunk_mahalanobis_agrees_with_pytorch_ood(name, peer, scale, plus):
    test, train = simulate(train_rows=203)
    prepare = F.normalize if plus else torch.clone
    theirs = peer(None).fit_features(prepare(train.features), train.labels).predict_features(prepare(test.features))
    # The peer does not divide its covariance by N, and halves the plain distance.
    assert_close(SCORES[name + plus](test, train, shrinkage=0), -scale * 203 * theirs, rtol=1e-3, atol=1e-3)


@pytest.mark.parametrize("k", [1, 50, 200])
def test_knn_agrees_with_pytorch_ood(k):
    test, train = simulate()
    theirs = detector.KNN(None, k=k).fit_features(train.features, train.labels).predict_features(test.features)
    assert_close(scores.knn(test, train, k), -theirs.float())


def test_normalised_logit_by_hand():
    outputs = from_logits(tensor([[3.0, -4], [0, 0]]))
    assert scores.normalised_logit(outputs, outputs).tolist() == pytest.approx([0.6, 0])


def test_costarr_agrees_with_its_definition():
    test, train = simulate(noise=2)
    right = train.logits.argmax(1) == train.labels
    assert not right.all()
    low, high = train.logits[right].min(), train.logits[right].max()
    expected = []
    for logits, feature in zip(test.logits, test.features, strict=True):
        top, label = logits.max(0)
        members = train.features[right & (train.labels == label)]
        mean = torch.cat([members, members * train.weight[label]], 1).mean(0)
        cosine = F.cosine_similarity(torch.cat([feature, feature * train.weight[label]]), mean, dim=0)
        expected.append(((top - low) / (high - low)).clamp(0, 1) * (1 + cosine) / 2)
    assert_close(scores.costarr(test, train), torch.stack(expected))


@pytest.mark.parametrize("name", ["msp", "gen"])
def test_confident_photos_keep_their_ranking(name):
    outputs = from_logits(tensor([[18.0, 0], [24, 0], [30, 0]], dtype=torch.bfloat16))
    assert (SCORES[name](outputs, outputs).diff() > 0).all()


@pytest.mark.parametrize("name", SCORES)
@pytest.mark.parametrize("train_rows", [5, 6, 20, 200], ids="{} photos of 5 classes in 48 features".format)
def test_knowns_score_higher_however_few_the_photos(name, train_rows):
    test, train = simulate(train_rows, width=48, noise=0.3)
    values = SCORES[name](test, train)
    assert values.isfinite().all()
    assert separation(values, test) > 0.9


@pytest.mark.parametrize("name", SCORES)
def test_degenerate_training_outputs_give_finite_scores(name):
    test, train = simulate()
    for degenerate in (
        replace(train, logits=train.logits.index_fill(1, tensor([0]), -99)),
        replace(train, logits=-train.logits),
        replace(train, labels=train.labels.clamp(max=3)),
        replace(train, features=train.features.index_fill(1, tensor([0, 1]), 0)),
        replace(train, features=train.features * 0, logits=train.logits * 0),
    ):
        assert SCORES[name](test, degenerate).isfinite().all()


@pytest.mark.parametrize("name", FEATURE_SCORES)
@pytest.mark.parametrize("scale", [1e-8, 1e8])
def test_rescaled_features_change_nothing(name, scale):
    pair = simulate(train_rows=20, width=48)
    rescaled = [replace(outputs, features=outputs.features * scale) for outputs in pair]
    assert_close(SCORES[name](*rescaled), SCORES[name](*pair), rtol=1e-3, atol=1e-3)


def test_shrinkage_helps_with_about_as_many_photos_as_features():
    test, train = simulate(train_rows=70, width=64, noise=1)
    shrunk, unshrunk = (separation(scores.mahalanobis(test, train, shrinkage), test) for shrinkage in (None, 0))
    assert shrunk > unshrunk + 0.1


def test_gaussians_by_hand_never_choose_a_class_without_photos():
    fitted = Gaussians.fit(tensor([[-2.0], [2], [8], [12]]), tensor([0, 0, 2, 2]), num_classes=3)
    assert fitted.distances(tensor([[4.0]]))[0].tolist() == pytest.approx([4, math.inf, 9])
    assert fitted.background(tensor([[4.0]])).item() == pytest.approx(1 / 29)


class Distances(Gaussians):
    def forward(self, features):
        return self.distances(features) - self.background(features)[:, None]


def test_gaussians_survive_safetensors_and_onnx():
    test, train = simulate()
    fitted, loaded = Distances.fit(train.features, train.labels, 5), Distances(5, 12).eval()
    loaded.load_state_dict(safetensors.torch.load(safetensors.torch.save(fitted.state_dict())))
    program = torch.onnx.export(loaded, (test.features,), verbose=False)
    session = onnxruntime.InferenceSession(program.model_proto.SerializeToString())
    (exported,) = session.run(None, {"features": test.features.numpy()})
    assert_close(tensor(exported), fitted(test.features), rtol=1e-4, atol=1e-4)


def test_bad_input_is_refused():
    test, train = simulate()
    with pytest.raises(ValueError, match="NaN"):
        replace(test, logits=test.logits.index_fill(0, tensor([3]), math.nan))
    with pytest.raises(ValueError, match="non-empty"):
        replace(test, features=test.features[:0])
    with pytest.raises(ValueError, match="one row a photo"):
        replace(test, labels=test.labels[1:])
    with pytest.raises(ValueError, match="unknown classes"):
        scores.mahalanobis(train, test)
    with pytest.raises(ValueError, match="shrinkage"):
        scores.mahalanobis(test, train, shrinkage=2)
    with pytest.raises(ValueError, match="200 training photos"):
        scores.knn(test, train, k=201)
    with pytest.raises(ValueError, match="linear head"):
        scores.costarr(test, replace(train, weight=train.weight.T))
