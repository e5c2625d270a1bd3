"""Fitting a recogniser, saving it and exporting it."""

import json
import re
import shutil

import numpy as np
import onnxruntime
import pandas as pd
import pytest
import timm
import torch
from safetensors.torch import save_file
from torch.nn.functional import normalize

from lib.cli import main
from lib.data.catalog import load_catalog
from lib.data.photos import read_photo
from lib.data.steps import Mirror
from lib.data.views import derive
from lib.engine.classification import outputs
from lib.engine.recipe import Data
from lib.models.arithmetic import arithmetic
from lib.recogniser import Recogniser, assembling, fit, from_run
from lib.scores import Gaussians
from lib.system.files import CHECKOUT
from lib.training.hallucinating import Upscale, hallucinated
from tests.pictures import save
from tests.small_studies import ROUNDING, class_folders, recipe_of, split_of, tinted, workspace_in


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    return class_folders(tmp_path_factory.mktemp("photos"), each=15)


@pytest.fixture(scope="module")
def split(source):
    return split_of(source)


@pytest.fixture(scope="module")
def folder(source, tmp_path_factory):
    fit(source, folder := tmp_path_factory.mktemp("model"), preset="smoke", device="cpu", keep=0.75)
    return folder


@pytest.fixture(scope="module")
def model(folder):
    return Recogniser.load(folder, "cpu")


def fitted(source, tmp_path, **options):
    return fit(source, tmp_path / "model", preset="smoke", device="cpu", **options)


def reloaded(recogniser, tmp_path):
    recogniser.save(tmp_path / "model")
    return Recogniser.load(tmp_path / "model", "cpu")


def framed(recogniser, paths):
    return torch.stack([recogniser.frame(read_photo(path), None) for path in paths])


def features_of(recogniser, paths):
    return recogniser.features(recogniser.network.experts[0], framed(recogniser, paths))


RUNS = {
    "head only": {},
    "tuned tail": {"backbone": "test_vit", "tuned": 2, "drop_patches": 0.5, "warm_head": True},
    "uncached trunk": {"tuned": 1, "augment": "flip", "normalise": "photos", "hidden": 8},
    "uncached trunk, head only": {"augment": "flip"},
    "everything": {"tuned": None, "augment": "paper", "framing": "centre", "normalise": "photos", "drop_path": 0.1},
}


@pytest.mark.parametrize("kind", RUNS)
def test_a_saved_run_gives_the_runs_own_outputs(kind, split, tmp_path):
    recipe, workspace = recipe_of(split, **RUNS[kind]), workspace_in(tmp_path)
    recogniser = reloaded(from_run(recipe, workspace, "msp"), tmp_path)
    seen, table = outputs(recipe, split.test, workspace), recogniser.predict(split.test["path"])
    features = features_of(recogniser, split.test["path"])
    torch.testing.assert_close(features, seen.features, atol=1e-3, rtol=1e-3)
    assert table["prediction"].tolist() == [split.known[at] for at in seen.logits.argmax(1)]
    assert torch.tensor(table["score"]).sigmoid().tolist() == pytest.approx(seen.logits.softmax(1).amax(1), abs=1e-3)


def test_the_default_score_is_relative_mahalanobis(split, tmp_path):
    recipe, workspace = recipe_of(split), workspace_in(tmp_path)
    table = reloaded(from_run(recipe, workspace), tmp_path).predict(split.test["path"])
    train, test = (outputs(recipe, rows, workspace) for rows in (split.train, split.test))
    distances, background = Gaussians.fit(normalize(train.features), train.labels, 4)(normalize(test.features))
    assert table["score"].tolist() == pytest.approx(background - distances.amin(1), abs=ROUNDING)
    assert (table["prediction"].to_numpy() == split.test["label"].to_numpy()).mean() > 0.9


def test_a_hallucination_stage_is_saved_with_its_classifier(split, tmp_path):
    rows = hallucinated(split.rows, recipe_of(split, objective=Upscale(4, 1, True)))
    recipe, workspace = recipe_of(split, data=Data(rows, split.known)), workspace_in(tmp_path)
    recogniser = reloaded(from_run(recipe, workspace), tmp_path)
    features = features_of(recogniser, rows["path"])
    torch.testing.assert_close(features, outputs(recipe, rows, workspace).features, atol=0.02, rtol=0)
    for other in (recipe.change(size=48), recipe.change(data=Data(derive(rows, Mirror()), split.known))):
        with pytest.raises(ValueError, match="saved"):
            from_run(other, workspace)


@pytest.mark.parametrize("keep, kept", [(0.5, 4), (0.7, 6), (0.95, 8)])
def test_the_threshold_keeps_the_stated_share(keep, kept, split, tmp_path):
    recogniser = from_run(recipe_of(split), workspace_in(tmp_path), keep=keep)
    known = recogniser.predict(split.val["path"])["known"]
    assert (known.sum(), len(known)) == (kept, 8)
    assert recogniser.card.expected["knowns_kept"] == kept / 8


def test_the_threshold_is_set_in_the_arithmetic_that_predicts(split, tmp_path, monkeypatch):
    def noting(recogniser, *rest):
        mixed.append(recogniser.mixed)
        return real(recogniser, *rest)

    real, mixed = assembling.features_of, []
    monkeypatch.setattr(assembling, "features_of", noting)
    recogniser = from_run(recipe_of(split, mixed=True), workspace_in(tmp_path))
    assert mixed == [False] and not recogniser.mixed
    assert recogniser.predict(split.val["path"])["known"].all()


@pytest.mark.parametrize("backbone", ["test_vit", "swinv2_tiny_window8_256"])
def test_the_fast_arithmetic_gives_the_stock_values(backbone):
    network, photos = timm.create_model(backbone, img_size=64).eval(), torch.randn(2, 3, 64, 64)
    with torch.inference_mode():
        with arithmetic(torch.device("cpu"), mixed=False):
            fast = network(photos)
        torch.testing.assert_close(fast, network(photos), atol=1e-4, rtol=1e-4)


def test_fit_knows_every_class_and_says_what_to_expect(model):
    expected = model.card.expected
    assert model.card.classes == ["class0", "class1", "class2", "class3"]
    assert (expected["validation_photos"], expected["knowns_kept"]) == (12, 0.75)
    assert (expected["held_out_classes"], expected["held_out_photos"]) == (1, 3)
    assert f"unknowns let through  {expected['unknowns_let_through']:6.1%}" in model.summary()


def test_two_classes_suffice_and_small_ones_are_listed(tmp_path):
    source = class_folders(tmp_path / "photos", classes=2, each=3)
    save(source / "rare" / "only.png", tinted(9, 0))
    recogniser = fitted(source, tmp_path)
    assert (recogniser.card.classes, recogniser.card.left_out) == (["class0", "class1"], ["rare"])
    assert "not estimated" in recogniser.summary() and recogniser.summary().endswith("rare")
    assert recogniser.predict(source)["score"].notna().all()


@pytest.fixture
def trained_on(monkeypatch):
    real, seen = assembling.train, []
    monkeypatch.setattr(assembling, "train", lambda recipes, at: (seen.append(recipes[0].data), real(recipes, at)))
    return seen


@pytest.mark.parametrize("column", ["track", "camera"])
def test_tracks_and_cameras_are_kept_apart(column, tmp_path, trained_on):
    source = class_folders(tmp_path / "photos", 3, 10, lambda kind, number: f"{number // 2}_{number}.png")
    assert fitted(source, tmp_path, **{f"{column}_pattern": r"^(\d+)_"}).card.expected["kept_apart_by"] == column
    assert set(trained_on[0].train[column]).isdisjoint(trained_on[0].val[column])
    assert set(trained_on[1].rows["digest"]) <= set(trained_on[0].train["digest"])


def test_a_class_that_one_camera_saw_is_learned_and_the_summary_says_so(tmp_path):
    source = class_folders(tmp_path / "photos", 4, 6, lambda kind, n: f"{kind if kind < 2 else n % 2}_{n}.png")
    save(source / "class3" / "unnamed.png", tinted(3, 99))
    recogniser = fitted(source, tmp_path, camera_pattern=r"^(\d+)_")
    assert len(recogniser.card.classes) == 4
    assert "kept apart by camera (by picture for 2 of the classes" in recogniser.summary()


def test_a_published_test_set_stays_unseen(tmp_path, trained_on):
    class_folders(tmp_path / "photos" / "train", 3, 5)
    save(tmp_path / "photos" / "test" / "class0" / "0.png", tinted(0, 99))
    fitted(tmp_path / "photos", tmp_path)
    assert trained_on[0].rows["split"].tolist() == ["train"] * 15


def test_a_used_folder_or_a_wrong_share_is_refused_before_training(source, folder, tmp_path, trained_on):
    with pytest.raises(ValueError, match="in use already"):
        fit(source, folder, preset="smoke")
    with pytest.raises(ValueError, match="such as 0.95"):
        fitted(source, tmp_path, keep=95)
    (tmp_path / "a file").touch()
    with pytest.raises(OSError):
        fit(source, tmp_path / "a file" / "model", preset="smoke")
    assert not trained_on


def test_fit_can_find_the_vehicles_first(detector, tmp_path, trained_on):
    source = class_folders(tmp_path / "photos", 2, 4)
    save(source / "class0" / "empty road.png", tinted(0, 50, (50, 50)))
    assert "predict with a detector" in fitted(source, tmp_path, detector=detector).summary()
    assert trained_on[0].rows["box"].tolist() == [(0, 0, 96, 64)] * 8 and len(load_catalog(source)) == 9


def test_the_folder_is_all_that_a_model_needs(source, tmp_path, monkeypatch):
    save_file(timm.create_model("test_resnet").state_dict(), start := tmp_path / "start.safetensors")
    expected = fitted(source, tmp_path, overrides={"weights": str(start)}).predict(source)
    start.unlink()
    monkeypatch.setenv("CARSTUDY_CACHE", str(tmp_path / "empty"))
    monkeypatch.setattr("socket.socket", lambda *_, **__: pytest.fail("used the network"))
    monkeypatch.setattr("lib.engine.weights._published", lambda _: pytest.fail("looked for published weights"))
    moved = (tmp_path / "model").rename(tmp_path / "elsewhere")
    pd.testing.assert_frame_equal(Recogniser.load(moved, "cpu").predict(source), expected)
    assert sorted(path.name for path in moved.iterdir()) == ["model.json", "weights.safetensors"]
    assert not (tmp_path / "empty").exists() and str(tmp_path) not in (moved / "model.json").read_text("utf-8")


@pytest.mark.parametrize(
    "change, message",
    [({"format": 3}, "upgrade"), ({"weights_checksum": "0"}, "damaged"), ({"backbone": "mine"}, "Unknown model")],
)
def test_a_model_that_cannot_be_opened_says_why(change, message, folder, tmp_path):
    description = shutil.copytree(folder, tmp_path / "model") / "model.json"
    description.write_text(json.dumps(json.loads(description.read_bytes()) | change))
    with pytest.raises(ValueError, match=message):
        Recogniser.load(tmp_path / "model")


def test_onnx_gives_the_same_answers_without_widths(split, tmp_path):
    recogniser = reloaded(from_run(recipe_of(split, **RUNS["tuned tail"]), workspace_in(tmp_path), "msp"), tmp_path)
    assert main(["export", str(tmp_path / "model")]) == 0
    session = onnxruntime.InferenceSession(tmp_path / "model" / "model.onnx", providers=["CPUExecutionProvider"])
    for count in (1, 5):
        pixels = framed(recogniser, paths := split.test["path"][:count])
        answers = session.run(["probabilities", "score", "features"], {"pixels": pixels.numpy()})
        for answer, expected in zip(answers, (*recogniser.look(pixels), features_of(recogniser, paths)), strict=True):
            torch.testing.assert_close(torch.from_numpy(answer), expected, atol=1e-3, rtol=1e-3)


def test_the_docs_examples_reproduce_predict(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for kind, number in np.ndindex(3, 8):
        save(tmp_path / f"cars/class{kind}/{number}.png", tinted(kind, number, (160, 96)))
    recogniser = fit("cars", "my-model", preset="smoke", device="cpu")
    assert main(["export", "my-model"]) == 0 and recogniser.card.small_below
    examples = re.findall(r"```python\n(.*?)```", (CHECKOUT / "docs/recogniser.md").read_text("utf-8"), re.DOTALL)
    (standalone,), (serving,) = (
        [code for code in examples if word in code] for word in ("onnxruntime", "def on_frame")
    )
    assert "lib" not in standalone and "torch" not in standalone
    for kind, size in enumerate([(1600, 1000), (160, 96), (60, 40)]):
        save(tmp_path / "car.jpg", tinted(kind, 50, size))
        exec(standalone, names := {})
        expected = recogniser.predict("car.jpg").iloc[0]
        assert (names["prediction"], names["known"][0]) == (expected["prediction"], expected["known"])
        assert names["score"][0] == pytest.approx(expected["score"], abs=0.5, rel=0.02)
        assert json.loads(names["facts"]["threshold"]) == recogniser.card.threshold
    exec(serving, names := {})
    assert names["on_frame"](np.asarray(tinted(1, 0, (160, 96))), [(0, 0, 160, 96)]) == ["class1"]
