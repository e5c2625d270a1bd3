import csv
import io
import json
import os
import re
import shutil
from pathlib import Path

import numpy as np
import onnxruntime
import pandas as pd
import pytest
import timm
import torch
from PIL import Image
from safetensors.torch import save_file
from torch.nn.functional import normalize

from lib.cli import main
from lib.data import detect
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
from tests.small_studies import AWKWARD_NAMES, class_folders, recipe_of, split_of, tinted, workspace_in

ROUNDING = 0.05  # a score is the difference of two float32 squared distances, here of about 20,000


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


def test_awkward_names_survive_the_command_line(tmp_path, capsys):
    rows = [
        {"path": save(tmp_path / f"{kind}_{number}.png", tinted(kind, number)), "class": name}
        for kind, name in enumerate(AWKWARD_NAMES)
        for number in range(6)
    ]
    pd.DataFrame(rows).to_csv(listing := tmp_path / "photos.csv", index=False)
    out = str(tmp_path / "model")
    assert main(["fit", str(listing), "--out", out, "--preset", "smoke", "--set", "rate", "1e-3"]) == 0
    assert "knows 9 classes" in capsys.readouterr().out
    assert Recogniser.load(out).card.classes == AWKWARD_NAMES
    assert main(["predict", out, *(row["path"] for row in rows)]) == 0
    printed = pd.DataFrame(csv.DictReader(io.StringIO(capsys.readouterr().out)))
    assert list(printed) == ["path", "prediction", "known", "score", "confidence"]
    answers = printed["prediction"].to_numpy().reshape(9, 6).tolist()
    assert [max(six, key=six.count) for six in answers] == [name.replace("=", "'=") for name in AWKWARD_NAMES]
    assert main(["predict", out, *(row["path"] for row in rows), "--json"]) == 0
    exact = pd.DataFrame(map(json.loads, capsys.readouterr().out.splitlines()))
    assert exact["prediction"].tolist() == printed["prediction"].str.replace("'=", "=").tolist()
    assert exact["path"].tolist() == [row["path"] for row in rows] and exact["known"].dtype == bool


def test_rows_are_printed_as_they_come_in_utf8_whatever_the_files_are_called(folder, tmp_path, monkeypatch):
    for number in range(20):
        save(tmp_path / f"Škoda {number:02}.png", tinted(0, number))
    shutil.copy(tmp_path / "Škoda 00.png", os.fsencode(tmp_path) + b"/A\xff.png")
    (tmp_path / "A huge one.png").write_bytes(b"\x89PNG")
    stdout, look, batches = io.TextIOWrapper(io.BytesIO(), "cp1251"), Recogniser.look, []

    def looking(*arguments):
        batches.append(stdout.buffer.getvalue().decode())
        return look(*arguments)

    monkeypatch.setattr(Recogniser, "look", looking)
    monkeypatch.setattr("sys.stdout", stdout)
    assert main(["predict", str(folder), str(tmp_path), "--device", "cpu"]) == 0
    assert [text.count("\n") for text in (*batches, stdout.buffer.getvalue().decode())] == [0, 17, 22]
    assert "Škoda 00.png" in batches[1] and "A\\udcff.png" in batches[1]


def test_photos_in_memory_get_their_files_answers(model, tmp_path):
    path = save(tmp_path / "large.jpg", tinted(2, 70, (1200, 800)))
    with Image.open(path) as image:
        table = model.predict(
            [path, image, np.asarray(image), Path(path).read_bytes(), bytearray(Path(path).read_bytes())]
        )
        assert len(model.predict(np.asarray(image))) == len(model.predict(image)) == 1
        assert len(model.predict(np.stack([image] * 3))) == 3
    assert table["path"].tolist() == [path, "", "", "", ""]
    assert table["score"].tolist() == pytest.approx([table["score"][0]] * 5, abs=ROUNDING)
    with pytest.raises(ValueError, match="The photo: damaged"):
        model.predict([path, b"no photo at all, but long enough"])


def test_twins_get_the_same_answer(model, tmp_path):
    photo, exif = tinted(1, 70), Image.Exif()
    exif[0x0112] = 6
    grey = photo.convert("L")
    twins = [
        [photo, photo.rotate(90, expand=True), photo.convert("CMYK"), photo.convert("RGBA")],
        [grey.convert("RGB"), grey, Image.fromarray(np.asarray(grey).astype(np.uint16) * 257)],
    ]
    for images in twins:
        paths = [
            save(tmp_path / f"{number}.TIF", image)
            if image.size == photo.size
            else save(tmp_path / "turned.png", image, exif=exif)
            for number, image in enumerate(images)
        ]
        table = model.predict(paths)
        assert table["prediction"].nunique() == 1
        assert table["score"].tolist() == pytest.approx([table["score"][0]] * len(images), abs=ROUNDING)


def test_small_crops_are_named_and_unreadable_files_left_out(model, tmp_path, capsys):
    good = [save(tmp_path / f"{name}.png", tinted(kind, 0).resize((40, 25))) for kind, name in enumerate("ac")]
    (tmp_path / "b.jpg").write_bytes(b"")
    table = model.predict(tmp_path)
    assert table[["path", "prediction"]].to_numpy().tolist() == [[good[0], "class0"], [good[1], "class1"]]
    assert "b.jpg: an empty file" in capsys.readouterr().err
    with pytest.raises(ValueError, match="no readable photo"):
        model.predict(tmp_path / "b.jpg")
    (tmp_path / "empty").mkdir()
    with pytest.raises(ValueError, match="no photo"):
        model.predict(tmp_path / "empty", track_pattern="(.)")


def test_a_track_gets_one_answer(model, tmp_path):
    for name, kind, number in [("a/7_0", 0, 0), ("a/7_1", 0, 1), ("a/7_2", 2, 0), ("a/alone", 1, 0), ("b/7_0", 3, 0)]:
        save(tmp_path / f"{name}.png", tinted(kind, number))
    scores, tracks = model.predict(tmp_path)["score"], model.predict(tmp_path, track_pattern=r"^(\d+)_")
    assert tracks[["track", "prediction"]].to_numpy().tolist() == [["7", "class0"], ["", "class1"], ["7", "class3"]]
    assert tracks["score"].tolist() == pytest.approx([scores[:3].mean(), scores[3], scores[4]], abs=ROUNDING)


@pytest.fixture
def detector(monkeypatch):
    """It sees a car in each whole 96 pixels of a photo's width."""

    def find(photo):
        boxes = torch.tensor([[left, 0, left + 96, 64] for left in range(0, photo.shape[2] - 95, 96)]).view(-1, 4)
        return {"boxes": boxes, "scores": torch.ones(len(boxes)), "labels": torch.zeros(len(boxes), dtype=torch.long)}

    monkeypatch.setattr(detect, "_hub_detector", lambda *_: (find, {0: "car"}))
    return "strips"


def test_a_detector_gives_a_row_for_each_vehicle(model, detector, tmp_path):
    crops = [save(tmp_path / f"{kind}.png", tinted(kind, 0)) for kind in range(3)]
    none = save(tmp_path / "none.png", tinted(0, 0, (50, 50)))
    two = save(tmp_path / "two.png", Image.fromarray(np.hstack([tinted(1, 0), tinted(2, 0)])))
    table = model.predict([crops[0], none, two], detector=detector)
    assert table["path"].tolist() == [crops[0], none, two, two]
    assert table["prediction"].tolist() == ["class0", "", "class1", "class2"]
    assert table["x2"].tolist() == [96, pd.NA, 96, 192] and not table["known"][1]
    assert table["score"].dropna().tolist() == pytest.approx(model.predict(crops)["score"].tolist(), abs=ROUNDING)
    assert model.predict(none, detector=detector)[["prediction", "known"]].to_numpy().tolist() == [["", False]]
    assert model.predict([two, none], detector=detector, largest=True)["prediction"].tolist() == ["class1", ""]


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
