"""Every widget, driven from the kernel's side."""

import io
from dataclasses import replace
from datetime import UTC, datetime
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image

from lib.engine.store import stored_runs
from lib.recogniser import Explainer, Recogniser
from lib.show import browser, explorer, hallucination_views, live, open_set_photos, recogniser_views, sheets
from lib.show.part_explorer import PartExplorer
from lib.system.files import CHECKOUT
from lib.training.locating import PartChoice
from lib.training.stages import CROSS_DOMAIN
from tests.small_studies import class_folders, split_of, tinted, workspace_in

SAMPLES = CHECKOUT / "tests" / "samples"
PHOTO = sheets.encoded(tinted(0, 99))


@pytest.fixture(scope="module")
def workspace(tmp_path_factory):
    return workspace_in(tmp_path_factory.mktemp("workspace"))


@pytest.fixture(scope="module")
def rows(tmp_path_factory):
    rows = split_of(class_folders(tmp_path_factory.mktemp("photos"), classes=5)).rows.reset_index(drop=True)
    return rows.assign(domain=np.where(rows.index % 2, "web", "surveillance"))


@pytest.fixture
def drawn(monkeypatch):
    """Each text and tile that is put on a sheet. `move` empties it."""
    found, text, cell = SimpleNamespace(texts=[], tiles=[]), sheets._text, sheets._cell
    monkeypatch.setattr(
        sheets, "_text", lambda words, *rest, **more: found.texts.append(words) or text(words, *rest, **more)
    )
    monkeypatch.setattr(sheets, "_cell", lambda tile, *rest: found.tiles.append(tile) or cell(tile, *rest))

    def move(widget, **values):
        """Each change must alter the picture."""
        for name, value in values.items():
            before, found.texts[:], found.tiles[:] = bytes(widget.picture.value), [], []
            widget.controls[name].value = value
            assert bytes(widget.picture.value) != before, f"{name}: {widget.message}"

    found.move = move
    return found


def upload(widget, content, name="car.jpg"):
    button, file = widget.controls["upload"], {"name": name, "type": "", "size": len(content)}
    if button.has_trait("metadata"):  # ipywidgets 7
        button.set_state({"metadata": [file], "data": [memoryview(content)], "_counter": 1})
    else:
        button.value = (file | {"content": memoryview(content), "last_modified": datetime.fromtimestamp(0, UTC)},)


def test_the_class_explorer_shows_the_chosen_class(rows, workspace, drawn):
    drawn.move(open_set_photos.class_explorer(rows, workspace), name="class3")
    assert drawn.texts == ["class3: surveillance", "class3: web"] and len(drawn.tiles) == 8


@pytest.mark.parametrize("count", [2, 5, 7])
def test_the_bars_are_the_targets_and_no_class_stands_twice(rows, workspace, drawn, count):
    names, confusion = [f"c{at}" for at in range(count)], torch.arange(1.0, count + 1).softmax(0).repeat(count, 1)
    widget = open_set_photos.confusion_explorer(confusion, names, rows.head(count).assign(label=names), workspace)
    drawn.move(widget, index=1, alpha=0.5)
    bars = {tile.caption.split()[0]: tile.bars for tile in drawn.tiles}
    assert len(drawn.tiles) == len(bars) == count and ("The least confused" in drawn.texts) == (count > 5)
    assert bars["c1"] == pytest.approx((0.5, 0.5 + 0.5 * confusion[1, 1].item()))
    assert bars["c0"] == pytest.approx((0.5 / (count - 1), 0.5 * confusion[1, 0].item()))
    drawn.move(widget, alpha=0.0001)
    assert "LS 0.9999" in drawn.texts


def test_keeping_more_knowns_lets_more_unknowns_through(rows, workspace, drawn):
    test = rows.head(8)
    trials = pd.DataFrame({"photo": test.index, "label": "a", "prediction": "b", "known": [False, True] * 4})
    named = {"msp": trials.assign(score=range(8)), "my_own(k=1)": trials.assign(score=10 * trials["known"])}
    widget = open_set_photos.threshold_explorer(named, test, workspace)
    assert "Unknowns accepted: 3 of 4" in drawn.texts
    drawn.move(widget, kept=50)
    assert {"Unknowns accepted: 1 of 4", "Knowns rejected: 2 of 4"} <= set(drawn.texts)
    drawn.move(widget, score="my_own(k=1)")
    assert "Unknowns accepted: 0 of 4" in drawn.texts


def lamp(height, width):
    """Black, but for its bottom left corner."""
    photo = torch.zeros(3, height, width, dtype=torch.uint8)
    photo[:, height // 2 :, : width // 2] = 255
    return photo


def test_any_class_s_lamp_can_be_enlarged_in_every_variant(drawn):
    variants = {"input": [lamp(20, 20), lamp(12, 40), lamp(16, 24)]}
    variants |= {name: [lamp(32, 64)] * 3 for name in ("bicubic", "first", "twin", "original")}
    widget = hallucination_views.variant_explorer(variants, ["van", "coupé", "van"])
    assert widget.controls["variant"].options == ("first", "twin")
    drawn.move(widget, name="van", photo=2, variant="first", zoom=4, across=0, down=1)
    assert "van: photo 2 of 2" in drawn.texts
    details = {tile.caption: np.mean(tile.image) for tile in drawn.tiles[5:]}
    assert details == dict.fromkeys(["input", "bicubic", "first", "original"], 255) | {"(first − bicubic) × 3": 128}
    assert {tile.image.size for tile in drawn.tiles} == {(384, 192)}
    drawn.move(widget, down=0, name="coupé")
    assert np.mean(drawn.tiles[5].image) == 0 and "coupé: photo 1 of 1" in drawn.texts


@pytest.fixture
def parts(rows, workspace, tmp_path):
    def opened(choice=None, file=tmp_path / "part_choice.json"):
        choice = choice or PartChoice(CROSS_DOMAIN["smoke"].locator, {"channel 1": 1}, 0.4, "these photos")
        return PartExplorer(choice, ["layer2", "layer3"], rows, file, workspace)

    return opened


def pick(widget, name):
    widget.name.value = name
    widget.buttons["Pick"].click()


def test_no_pick_is_lost_to_a_later_one(parts, drawn):
    (widget := parts()).buttons["Clear picks"].click()
    pick(widget, "lamp")
    picked = widget.choice
    pick(widget, "wheel")
    assert "picked already" in widget.message
    drawn.move(widget, rank=2, share=0.5, page=2)
    pick(widget, "lamp")
    assert "is taken" in widget.message
    drawn.move(widget, layer="layer2")
    pick(widget, "wheel")
    assert "one layer" in widget.message and widget.choice == picked and list(picked.channels) == ["lamp"]


def test_a_saved_choice_comes_back_and_knows_its_photos(parts):
    widget = parts()
    assert widget.message.startswith("Picked automatically")
    widget.buttons["Clear picks"].click()
    widget.controls["layer"].value = "layer2"
    pick(widget, "<b>lamp</b>")
    widget.buttons["Save"].click()
    saved = PartChoice.load(widget.file)
    assert (saved.chosen_on, saved.locator.layer) == ("these photos", "layer2")
    assert parts(saved).status.value.startswith("Your saved choice, from part_choice.json: &lt;b&gt;lamp")
    assert parts(replace(saved, locator=replace(saved.locator, layer="layer1"))).controls["layer"].value == "layer1"


def test_a_failed_save_says_so_and_keeps_the_picks(parts, tmp_path):
    (tmp_path / "a file").touch()
    (widget := parts(file=tmp_path / "a file" / "part_choice.json")).buttons["Save"].click()
    assert widget.message.startswith("Not saved. Cannot write to") and widget.message.endswith("channel 1 of layer3")


@pytest.fixture(params=["parts", "recogniser"])
def uploading(request, parts, rows, workspace):
    if request.param == "parts":
        return parts(), {"rank": 2}
    explainer = Explainer(Recogniser.load(SAMPLES / "model", "cpu"), rows)
    return recogniser_views.recogniser_explorer(explainer, rows, workspace), {"example": 1}


def test_an_upload_that_is_no_photo_is_named_and_harms_nothing(uploading, drawn):
    widget, change = uploading
    for _ in range(2):
        before = bytes(widget.picture.value)
        upload(widget, b"Dear diary", "notes.txt")
        assert widget.message.startswith("notes.txt was not used") and bytes(widget.picture.value) == before
        widget.say("")
    drawn.move(widget, **change)
    before = bytes(widget.picture.value)
    upload(widget, PHOTO)
    assert widget.message == "Showing car.jpg." and bytes(widget.picture.value) != before


def test_a_large_upload_is_announced_and_may_still_arrive(uploading):
    widget, button = uploading[0], uploading[0].controls["upload"]
    widget.herald.files = [{"name": "big.jpg", "size": 12_000_000}]
    assert "big.jpg has 12 MB" in widget.message and button not in widget.children[0].children
    # In the shape that ipywidgets 7 gives it.
    widget._arrived("upload", SimpleNamespace(owner=button, new={"big.jpg": {"content": PHOTO}}))
    assert widget.message == "Showing big.jpg."


def test_the_examples_come_back_after_an_upload(rows, workspace, drawn):
    widget = recogniser_views.recogniser_explorer(Explainer(Recogniser.load(SAMPLES / "model", "cpu")), rows, workspace)
    upload(widget, PHOTO)
    drawn.move(widget, example=2)
    assert drawn.tiles[0].caption.startswith("truly class")


def test_arms_are_ranked_and_found_by_either_name(drawn):
    table = pd.DataFrame({"method": ["ls", "kd_ls"] * 2, "seed": [0, 0, 1, 1], "f1": [1.0, 5, 3, 7], "auroc": 9.0})
    widget = browser.arm_browser({"sweep": table, "parts": table[["method", "seed"]].assign(hit_rate=4.0)})
    assert drawn.texts[1:] == ["method KD-LS", "6.0 (5.0 to 7.0, 2)", "method LS", "2.0 (1.0 to 3.0, 2)"]
    for words in ("kd_ls", "kd-ls"):
        drawn.move(widget, words="nothing")
        drawn.move(widget, words=words)
        assert "method KD-LS" in drawn.texts and "method LS" not in drawn.texts
    drawn.move(widget, measure="auroc", experiment="parts")
    assert widget.controls["measure"].options == ("hit_rate",)


def test_two_runs_show_where_they_differ(drawn):
    (run,) = stored_runs(SAMPLES / "runs")
    other = run.record | {"name": "~other", "recipe": run.record["recipe"] | {"seed": 7}}
    widget = browser.run_browser([run, SimpleNamespace(record=other, folder=run.folder)])
    assert drawn.texts[-1] == "seed: 0 against 7"
    drawn.move(widget, words="nothing matches")
    assert drawn.texts[-1] == "No run matches."
    drawn.move(widget, words="other")
    assert drawn.texts[-1] == "The recipes differ in"


def test_a_failed_redraw_is_told_until_one_succeeds():
    widget = explorer.Explorer(lambda side: Image.new("RGB", (side, side)), side=explorer.menu([1, -1, 2]))
    widget.controls["side"].value = -1
    assert "Width and height" in widget.message
    widget.controls["side"].value = 2
    assert widget.message == ""


def test_a_widget_comes_with_its_still(monkeypatch):
    monkeypatch.setattr(explorer, "display", (shown := []).append)
    browser.run_browser([])._ipython_display_()
    assert explorer.WIDGET_VIEW in shown[0] and shown[0]["image/jpeg"] in shown[1]["text/html"]


def test_the_live_curve_is_redrawn_in_place_and_then_goes(monkeypatch, drawn):
    shown = []
    handle = SimpleNamespace(display=lambda bundle, raw: shown.append("new"), update=lambda it, raw: shown.append(it))
    monkeypatch.setattr("IPython.display.DisplayHandle", lambda: handle)
    monkeypatch.setattr(live, "in_notebook", lambda: True)
    monkeypatch.setattr(live, "SECONDS", 0)
    history = [{"epoch": 1, "loss": 2.0, "validation": 0.1}, {"epoch": 2, "loss": 1.0, "validation": 0.2}]
    with live.live_curves() as watch:
        for done in range(3):
            watch(SimpleNamespace(schedule=SimpleNamespace(epochs=2)), live.Progress(done, 2, history[:done]))
    assert shown[0] == "new" and Image.open(io.BytesIO(shown[1]["image/jpeg"])) and shown[2:] == [{}]
    assert "loss: 2 at first, 1 now" in drawn.texts
