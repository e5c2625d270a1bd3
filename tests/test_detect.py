import sys
from urllib.error import URLError

import pytest
import torch
from pandas import DataFrame
from PIL import Image
from torchvision.models import detection

from lib.data import detect
from lib.data.catalog import catalog_of
from lib.data.detect import Detector, crop_to_vehicles

PERSON, CAR, BUS, TRUCK = 1, 3, 6, 8


class Scripted(torch.nn.Module):
    """Stands in for Faster R-CNN: sees a fixed street in a bright photo, and only its pedestrian in a dark one."""

    street = [
        ((0, 0, 100, 80), PERSON, 0.99),
        ((70, 5, 90, 20), CAR, 0.875),
        ((10, 30, 60, 70), TRUCK, 0.75),
        ((11, 30, 62, 71), CAR, 0.6),
        ((80, 50, 120, 90), BUS, 0.625),
        ((0, 0, 90, 80), CAR, 0.2),
        ((5, 5, 5, 30), CAR, 0.9),
    ]
    calls = 0

    def forward(self, photos):
        self.calls += 1
        assert photos[0].max() <= 1
        columns = zip(*self.street[: None if photos[0].mean() > 0.5 else 1], strict=True)
        return [dict(zip(("boxes", "labels", "scores"), map(torch.tensor, columns), strict=True))]


@pytest.fixture
def scripted(monkeypatch, tmp_path):
    monkeypatch.setenv("CARSTUDY_CACHE", str(tmp_path / "cache"))
    network = Scripted()
    monkeypatch.setattr(detection, "fasterrcnn_resnet50_fpn", lambda weights: network)
    return network


def photo(height=80, width=100):
    return torch.full((3, height, width), 255, dtype=torch.uint8)


def test_vehicles_are_merged_clipped_and_largest_first(scripted):
    assert Detector("fasterrcnn", "cpu")(photo()) == [
        ((10, 30, 60, 70), 0.75),
        ((80, 50, 100, 80), 0.625),
        ((70, 5, 90, 20), 0.875),
    ]


def catalog_in(folder, *names):
    return catalog_of(DataFrame({"path": [str(folder / f"{name}.png") for name in names], "label": names}))


def test_a_photo_edited_since_the_catalog_is_not_searched_under_its_old_digest(scripted, tmp_path):
    Image.new("RGB", (100, 80), "black").save(tmp_path / "a.png")
    catalog = catalog_in(tmp_path, "a")
    Image.new("RGB", (100, 80), "white").save(tmp_path / "a.png")
    with pytest.raises(ValueError, match="a.png: changed"):
        crop_to_vehicles(catalog, "fasterrcnn", "cpu")


def test_photos_with_a_vehicle_are_kept_and_searched_once(scripted, tmp_path, monkeypatch):
    for colour in ("black", "white"):
        Image.new("RGB", (100, 80), colour).save(tmp_path / f"{colour}.png")
    catalog = catalog_in(tmp_path, "black", "white", "white")
    kept = crop_to_vehicles(catalog, "fasterrcnn", "cpu")
    assert (list(kept.label), list(kept.box), scripted.calls) == (["white"] * 2, [(10, 30, 60, 70)] * 2, 2)
    monkeypatch.delattr(detect, "Detector")
    assert crop_to_vehicles(catalog, "fasterrcnn", "cpu").equals(kept)
    with pytest.raises(ValueError, match="no vehicle in any"):
        crop_to_vehicles(catalog[:1], "fasterrcnn", "cpu")


def test_damaged_boxes_in_the_cache_are_searched_again(scripted, tmp_path):
    Image.new("RGB", (100, 80), "white").save(tmp_path / "white.png")
    catalog = catalog_in(tmp_path, "white")
    crop_to_vehicles(catalog, "fasterrcnn", "cpu")
    [shard] = (tmp_path / "cache").glob("detections/*/*")
    shard.write_bytes(shard.read_bytes()[:-48] + bytes(48))
    assert (list(crop_to_vehicles(catalog, "fasterrcnn", "cpu").box), scripted.calls) == ([(10, 30, 60, 70)], 2)


def test_torchvision_s_network_runs_with_weights_that_call_everything_a_car(monkeypatch):
    build = detection.fasterrcnn_resnet50_fpn

    def biased(weights):
        torch.manual_seed(0)
        model = build(weights_backbone=None, min_size=64, rpn_post_nms_top_n_test=10)
        model.roi_heads.box_predictor.cls_score.weight.data.zero_()
        model.roi_heads.box_predictor.cls_score.bias.data[weights.meta["categories"].index("car")] = 20
        return model

    monkeypatch.setattr(detection, "fasterrcnn_resnet50_fpn", biased)
    found = Detector("fasterrcnn", "cpu")(photo())
    assert found and all(0 <= x1 < x2 <= 100 and 0 <= y1 < y2 <= 80 for (x1, y1, x2, y2), _ in found)


def test_weights_that_cannot_be_had_give_a_message(monkeypatch):
    def offline(weights):
        raise URLError("no route")

    monkeypatch.setattr(detection, "fasterrcnn_resnet50_fpn", offline)
    with pytest.raises(ValueError, match="cannot be had.*facebook/detr-resnet-50"):
        Detector("fasterrcnn", "cpu")
    monkeypatch.setitem(sys.modules, "transformers", None)
    with pytest.raises(ValueError, match="extra 'detect'"):
        Detector("facebook/detr-resnet-50", "cpu")


def test_a_hub_detector_answers_in_the_photo_s_pixels_and_needs_safetensors(tmp_path):
    import transformers

    config = transformers.YolosConfig(
        hidden_size=8,
        num_hidden_layers=1,
        num_attention_heads=1,
        intermediate_size=8,
        num_detection_tokens=3,
        id2label={0: "person", 1: "Truck"},
    )
    model = transformers.YolosForObjectDetection(config)
    model.class_labels_classifier.layers[-1].bias.data[1] = 20
    model.bbox_predictor.layers[-1].weight.data.zero_()  # Every box is then centred and half the photo's size.
    model.save_pretrained(tmp_path)
    transformers.YolosImageProcessor().save_pretrained(tmp_path)
    assert Detector(str(tmp_path), "cpu")(photo()) == [((25, 20, 75, 60), pytest.approx(1))]

    (tmp_path / "model.safetensors").rename(tmp_path / "pytorch_model.bin")
    with pytest.raises(ValueError, match="safetensors weights"):
        Detector(str(tmp_path), "cpu")
