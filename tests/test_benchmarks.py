import json
import math
import os
from dataclasses import replace
from functools import partial
from tempfile import TemporaryDirectory

import ipywidgets as widgets
import pytest
import torch
from PIL import Image

from benchmarks import __main__ as command
from benchmarks import (
    accuracy,
    after_fit,
    busy,
    commands,
    controls,
    feed,
    gpu,
    listing,
    measuring,
    notebooks,
    scale,
    scores,
    training,
)
from benchmarks.photos import blotches, scene, write_photos
from lib import cli
from lib.data.catalog import load_catalog
from lib.engine.recipe import Model
from lib.show.explorer import Explorer, photo_upload
from tests.toy_notebooks import write_notebook

TOY = training.Settings("cpu", ((Model("test_resnet"), 32),), 2, (0, 1), (None,), "smoke", 2, batch=4, repeats=1)
DRAWING = """
from pathlib import Path
import ipywidgets as widgets
from PIL import Image
from lib.show.explorer import Explorer
(Path(out) / "toy").mkdir(exist_ok=True)
(Path(out) / "toy/study.json").touch()
Image.new("RGB", (4, 4)).save(Path(out) / "toy/figure.png")
Explorer(lambda side: Image.new("RGB", (side, side)), side=widgets.IntSlider(3, 1, 9))
"""


@pytest.fixture(autouse=True)
def leaves_nothing_behind(tmp_path, monkeypatch):
    (temporary := tmp_path / "temporary").mkdir()
    monkeypatch.setattr(measuring, "TemporaryDirectory", partial(TemporaryDirectory, dir=temporary))
    monkeypatch.setenv("CARSTUDY_CACHE", str(tmp_path / "user"))
    yield
    assert os.environ["CARSTUDY_CACHE"] == str(tmp_path / "user") and not (tmp_path / "user").exists()
    assert not any(temporary.iterdir())


def measured(rows):
    assert all(math.isfinite(row.ours) and math.isfinite(row.baseline) for row in rows)
    return [row.name for row in rows]


def test_a_failure_stops_nothing_and_json_stays_alone_on_stdout(monkeypatch, capfd):
    def broken():
        print("noise")
        os.write(1, b"a compiler's noise")
        raise RuntimeError("no luck")

    monkeypatch.setattr(scale, "run", broken)
    monkeypatch.setattr(listing, "run", partial(listing.run, 30))
    assert command.main(["scale", "listing", "--json"]) == 1
    out, err = capfd.readouterr()
    (row,) = json.loads(out)
    assert row["name"] == "listing 30 CompCars files" and row["ratio"] == row["baseline"] / row["ours"]
    assert "no luck" in err and "timm" in err and "failed: scale" in err
    assert command.main(["listing"]) == 0
    assert capfd.readouterr().out.split()[:6] == ["name", "ours", "baseline", "ratio", "unit", "against"]


def test_an_unknown_name_is_refused(capsys):
    with pytest.raises(SystemExit):
        command.main(["trainig"])
    assert "Choose from: training" in capsys.readouterr().err


@pytest.mark.parametrize("picture", [scene, blotches])
def test_generated_photos_are_distinct(picture, tmp_path):
    with measuring.scratch():
        catalog = load_catalog(write_photos(tmp_path / "photos", 12, 5, picture))
    assert (len(catalog), catalog["group"].nunique(), catalog["label"].nunique()) == (12, 12, 5)


def test_training_goes_on_without_a_baseline_that_cannot_compile(monkeypatch, capsys):
    def broken(graph, inputs):
        raise RuntimeError("no C compiler")

    def stand_in(model, mode, **_):
        return compile_with(model, backend=broken) if mode == "reduce-overhead" else model

    compile_with = torch.compile
    monkeypatch.setattr(torch, "compile", stand_in)
    rows = training.run(replace(TOY, modes=(None, "default", "reduce-overhead")))
    assert {"test_resnet, 32 px, from the originals", "hallucination stage, smoke"} <= set(measured(rows))
    rivals = [row.against for row in rows if row.name.endswith("originals")]
    assert any(name.startswith("timm, eager") and name.endswith("workers") for name in rivals)
    assert rivals[-1].endswith("ready tensors")
    compiled = [row.against for row in rows if row.name == "test_resnet, 32 px, compile time"]
    assert compiled == ["timm, compiled (default), ready tensors"]
    assert "left out, because compiling failed" in capsys.readouterr().err


def test_scale_and_scores(monkeypatch):
    for module in (scale, scores):
        monkeypatch.setattr(module, "with_peak_memory", lambda work, *arguments: (work(*arguments), 1.0))
    assert measured(scale.run(400, 4)) == ["time for 400 photos over 40", "peak memory for 400 photos"]
    assert {"knn", "mahalanobis++", "all scores, time"} <= set(measured(scores.run(scores.Size(4, 8, 200, 40))))


def test_peak_memory_is_the_childs_own():
    _, small = measuring.with_peak_memory(os.getpid)
    length, large = measuring.with_peak_memory(eval, "len(b'x' * 100_000_000)")
    assert length == 100_000_000 and large - small == pytest.approx(0.1, abs=0.03)


def sparing_the_imports(*arguments):
    if arguments == ("--help",):
        return measuring.carstudy(*arguments)
    assert cli.main(list(map(str, arguments))) == 0


def test_the_feed_and_what_follows_fit():
    assert measured(feed.run(8))[:2] == ["feed, one thread", "feed, ceiling of many threads"]
    names = measured(after_fit.run(40, 400, "test_resnet", "smoke"))
    assert {"enrol, 40 photos", "check --labels, time for 400 photos over 40"} <= set(names) and len(names) == 8


def test_commands_beside_a_busy_process(monkeypatch):
    monkeypatch.setattr(busy, "carstudy", sparing_the_imports)
    monkeypatch.setattr(busy, "TURNS", 1)
    assert measured(busy.run("smoke", ["predict"])) == ["predict, beside a busy process", "predict, idle"]


def test_time_to_accuracy_needs_real_photos(monkeypatch):
    monkeypatch.delenv("CARSTUDY_BENCHMARK_PHOTOS", raising=False)
    assert accuracy.run() == []
    monkeypatch.setenv("CARSTUDY_BENCHMARK_PHOTOS", "rendered:tiny")
    monkeypatch.setattr("benchmarks.recogniser.carstudy", sparing_the_imports)
    assert measured(accuracy.run(0.02, "smoke"))[-2:] == ["fit --sharp-only, time", "fit --sharp-only, accuracy"]


def test_commands(monkeypatch, capsys):
    monkeypatch.setattr(commands, "carstudy", sparing_the_imports)
    predicting = ["carstudy predict, 3 photos"] * 2 + ["carstudy predict --mixed, 3 photos"]
    assert measured(commands.run(3, "test_resnet")) == ["carstudy --help", *predicting]
    assert capsys.readouterr().out.count(".jpg,") == 6 * commands.TURNS


def test_every_kind_of_control_moves(tmp_path):
    seen = []
    kinds = {
        "menu": widgets.Dropdown(options=[("a", 10), ("b", 20), ("c", 30)]),
        "whole": widgets.IntSlider(1, 1, 9),
        "share": widgets.FloatSlider(0.5, min=0, max=1),
        "words": widgets.Text(),
        "tick": widgets.Checkbox(),
        "upload": photo_upload(),
    }
    explorer = Explorer(lambda **values: seen.append(values) or Image.new("RGB", (4, 4)), **kinds)
    blotches(0).save(photo := tmp_path / "photo.jpg")
    changes = list(controls.redraws(explorer, photo))
    assert {name for _, name in changes} == set(kinds) and len(seen) == 1 + len(changes)
    assert {values["menu"] for values in seen} == {10, 20, 30}
    assert {values["whole"] for values in seen} == {1, 3, 5, 7, 9}
    assert bytes(seen[-1]["upload"][0]["content"]) == photo.read_bytes()


def test_notebooks_from_cold(tmp_path, monkeypatch):
    monkeypatch.delenv("CARSTUDY_BENCHMARK_OUT", raising=False)
    monkeypatch.setattr(notebooks, "UPLOAD_SIZE", (64, 48))
    assert measured(notebooks.run([write_notebook(tmp_path / "toy.ipynb", "out = ''", DRAWING)])) == [
        "demo from cold, 1 notebooks",
        "demo from cold, first figure",
        "slowest notebook with its runs stored",
        "toy, runs stored",
        "slowest widget change",
        "toy, slowest of 10 widget changes (side)",
    ]


def test_a_stored_demo_is_only_read(tmp_path, monkeypatch):
    def stored(job, options, out, upload):
        (out / "toy/study.json").write_text("changed")
        found.extend(path.name for path in (out / "runs").iterdir())
        return []

    found, demo = [], tmp_path / "demo"
    monkeypatch.setenv("CARSTUDY_BENCHMARK_OUT", str(demo))
    monkeypatch.setattr(notebooks, "UPLOAD_SIZE", (64, 48))
    monkeypatch.setattr(notebooks, "_stored", stored)
    with pytest.raises(FileNotFoundError, match="holds no demo"):
        notebooks.run(["data_tour"])
    for file in (demo / "toy/study.json", demo / "runs/key/run.json"):
        file.parent.mkdir(parents=True)
        file.write_text("{}")
    assert notebooks.run(["data_tour"]) == [] and found == ["key"]
    assert (demo / "toy/study.json").read_text() == (demo / "runs/key/run.json").read_text() == "{}"


def test_the_gpu_command_says_when_there_is_no_cuda(monkeypatch, capsys):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    assert gpu.main() == 1 and "CUDA" in capsys.readouterr().err
    names = {path.name for path in gpu.files_with_gpu_tests()}
    assert {"test_swin.py", "test_augment.py"} <= names and not names & {"test_scores.py", "test_benchmarks.py"}
