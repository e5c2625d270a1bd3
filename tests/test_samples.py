"""A run and a model of format 1, trained on `small_studies.class_folders`; the trunk is halved to float16 for size."""

import json
from pathlib import Path

import pytest
import torch
from PIL import Image

from lib.engine.store import stored_runs
from lib.models.classifier import Classifier
from lib.recogniser import Recogniser, calibrate, enrol, explain
from tests.small_studies import class_folders

SAMPLES = Path(__file__).parent / "samples"
EXPECTED = json.loads((SAMPLES / "expected.json").read_bytes())


def test_a_run_of_format_1_opens():
    (run,) = stored_runs(SAMPLES / "runs")
    assert (run.record["format"], run.record["classes"]) == (1, ["class0", "class1", "class2"])
    assert run.history["epoch"].tolist() == [1, 2]
    network = Classifier({}, 96, 3, standardise=True)
    network.load_state_dict(run.weights())
    assert network(torch.linspace(0, 0.1, 96)).tolist() == pytest.approx(EXPECTED["logits"], rel=1e-4)


def test_a_model_of_format_1_gives_its_stored_predictions():
    # The photos are stored too, because Pillow's versions round differently when they draw them.
    paths = sorted((SAMPLES / "photos").glob("*.png"))
    table = Recogniser.load(SAMPLES / "model", "cpu").predict(paths)
    assert table[["prediction", "known"]].to_dict("list") == {name: EXPECTED[name] for name in ("prediction", "known")}
    assert table["score"].tolist() == pytest.approx(EXPECTED["score"], abs=0.01)
    assert table["confidence"].isna().all()


def test_a_model_of_format_1_explains_a_large_jpeg_as_it_predicts_it(tmp_path):
    noise = torch.randint(256, (600, 1200, 3), dtype=torch.uint8, generator=torch.Generator().manual_seed(0))
    Image.fromarray(noise.numpy()).save(path := tmp_path / "large.jpg")
    model = Recogniser.load(SAMPLES / "model", "cpu")
    assert explain(model, path).score == pytest.approx(model.predict(path)["score"][0], rel=1e-4)


def test_a_model_of_format_1_can_be_calibrated_and_enrolled(tmp_path):
    class_folders(tmp_path / "photos", classes=4, each=4)
    calibrated, _ = calibrate(SAMPLES / "model", tmp_path / "photos", tmp_path / "calibrated", keep=0.5, device="cpu")
    assert calibrated.predict(tmp_path / "photos")["confidence"].between(0, 1).all()
    # The sample's trunk is random and confuses these classes. A class of one photo lies at that photo in any trunk.
    photo, *others = sorted((tmp_path / "photos" / "class3").iterdir())
    for other in others:
        other.unlink()
    enrol(tmp_path / "calibrated", tmp_path / "photos", tmp_path / "enrolled", device="cpu")
    assert Recogniser.load(tmp_path / "enrolled", "cpu").predict(photo)["prediction"].tolist() == ["class3"]
