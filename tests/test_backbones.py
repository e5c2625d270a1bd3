import pytest
import timm
import torch
from safetensors.torch import save_file

from lib.engine import weights
from lib.engine.store import stored_runs
from lib.models.backbones import Frozen, create_backbone, cut, feature_width
from lib.models.classifier import Classifier, Head, Standardise
from lib.system import processes
from lib.training.dispatch import train
from tests.small_studies import class_folders, recipe_of, split_of, workspace_in

FAMILIES = ["test_resnet", "resnext26ts", "test_convnext", "swin_tiny_patch4_window7_224", "swinv2_tiny_window8_256"]
FAMILIES += ["test_vit", "alexnet"]


@pytest.fixture(scope="module")
def split(tmp_path_factory):
    return split_of(class_folders(tmp_path_factory.mktemp("photos"), classes=2, each=5))


def photos(side=64):
    return torch.randint(256, (2, 3, side, side), dtype=torch.uint8, generator=torch.Generator().manual_seed(0))


@pytest.mark.parametrize("name", FAMILIES)
def test_every_family_classifies_and_every_weight_gets_a_gradient(name):
    layers = create_backbone(name, (64, 64), None)
    network = Classifier(layers, feature_width(name, (64, 64)), 3, standardise=False)
    logits = network(photos())
    logits.square().sum().backward()
    assert logits.shape == (2, 3)
    assert all(parameter.grad is not None and parameter.grad.isfinite().all() for parameter in network.parameters())


@pytest.mark.parametrize("name", ["test_resnet", "test_vit", "alexnet"])
def test_trunk_and_tail_make_the_whole(name):
    layers = create_backbone(name, (64, 64), None)
    whole = Frozen(layers)(photos())
    for tuned in (None, 0, 1, 2, 3):
        trunk, tail = cut(layers, tuned)
        head = Classifier(tail, whole.shape[1], 2, standardise=False, hidden=8 * ("fc7" in tail)).eval()
        torch.testing.assert_close(head.features(Frozen(trunk)(photos())), whole)
    with pytest.raises(ValueError, match="`tuned` cannot be 99"):
        cut(layers, 99)


@pytest.mark.parametrize("name", ["test_resnet", "test_convnext", "test_vit"])
def test_a_local_file_gives_timms_own_features(name, tmp_path):
    model, path = timm.create_model(name).eval(), tmp_path / "own.safetensors"
    save_file(model.state_dict(), path)
    mean, deviation = (torch.tensor(model.pretrained_cfg[key]).view(3, 1, 1) for key in ("mean", "std"))
    expected = model.forward_head(model.forward_features((photos(160) / 255 - mean) / deviation), pre_logits=True)
    features = Frozen(create_backbone(name, (160, 160), weights.weights_file(name, str(path))))(photos(160))
    torch.testing.assert_close(features[:, : expected.shape[1]], expected, atol=1e-4, rtol=1e-4)


def test_wrong_weights_are_never_a_random_start(tmp_path):
    save_file(timm.create_model("test_vit").state_dict(), other := tmp_path / "other.safetensors")
    save_file(timm.create_model("test_resnet", layers=(1, 2, 1, 1)).state_dict(), deep := tmp_path / "deep.safetensors")
    (torn := tmp_path / "torn.safetensors").write_bytes(other.read_bytes()[:-9])
    for backbone, file, message in [
        ("test_resnet", other, "lacks .* such as conv1"),
        ("test_resnet", deep, "that test_resnet has not, such as layer2.1"),
        ("test_vit", torn, "damaged"),
        ("test_vit", tmp_path / "absent.safetensors", "no weights file"),
        ("test_vit", tmp_path / "weights.pth", "pickles"),
        ("resnet19", "random", "no backbone"),
        ("resnet18.in2k", "pretrained", "Check the tag"),
    ]:
        with pytest.raises((ValueError, FileNotFoundError), match=message):
            weights.weights_file(backbone, str(file))


def test_weights_that_cannot_be_had_stop_all_training(split, tmp_path, monkeypatch):
    def offline(*_, **__):
        raise ConnectionError

    monkeypatch.setattr(weights, "try_to_load_from_cache", lambda *_: None)
    monkeypatch.setattr(weights, "hf_hub_download", offline)
    with pytest.raises(FileNotFoundError, match=r"Fetch https://huggingface.co/timm/test_resnet\S+/model.safetensors"):
        train([recipe_of(split), recipe_of(split, weights="pretrained")], workspace_in(tmp_path))
    assert not stored_runs(tmp_path / "runs")


def test_a_download_shows_the_kits_own_bar(tmp_path, monkeypatch):
    """The hub's is a widget, which a notebook would keep."""

    def download(repository, file, tqdm_class=None):
        with tqdm_class(desc=file, total=2, name="huggingface_hub.http_get", leave=True, delay=0):
            return tmp_path

    monkeypatch.setattr(weights, "try_to_load_from_cache", lambda *_: None)
    monkeypatch.setattr(weights, "hf_hub_download", download)
    monkeypatch.setattr(processes, "_chosen_bar", processes.line_bar((lines := []).append, 0))
    assert weights._published.__wrapped__("test_vit") == tmp_path
    assert lines[0].startswith("model.safetensors") and lines[-1] == ""


def test_the_head_stays_in_float32_and_constant_features_stay_tame():
    with torch.autocast("cpu", torch.bfloat16):
        assert Head(4, 2)(torch.ones(1, 4).bfloat16()).dtype == torch.float32
    (layer := Standardise(2)).fit(torch.tensor([[1.0, 5], [5, 5]]))
    torch.testing.assert_close(layer(torch.tensor([5.0, 6])), torch.tensor([1.0, 20]))
