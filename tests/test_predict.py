"""What `predict` takes and prints."""

import csv
import io
import json
import os
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image

from lib.cli import main
from lib.recogniser import Recogniser, fit
from tests.pictures import save
from tests.small_studies import AWKWARD_NAMES, ROUNDING, class_folders, tinted


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    source = class_folders(tmp_path_factory.mktemp("photos"), each=15)
    fit(source, folder := tmp_path_factory.mktemp("model"), preset="smoke", device="cpu", keep=0.75)
    return folder


@pytest.fixture(scope="module")
def model(folder):
    return Recogniser.load(folder, "cpu")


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
