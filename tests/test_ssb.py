"""The SSB split. Set CARSTUDY_ANNOTATIONS to check the readers against the real files too (docs/public-data.md)."""

import csv
import json
import os
import shutil
from pathlib import Path

import pytest
from PIL import Image

from lib.data.sources import list_source
from lib.data.sources.stanford import ssb_classes
from tests import miniatures
from tests.miniatures import STANFORD_NAMES


@pytest.fixture
def root(tmp_path):
    """One level down, so that the search for class names cannot reach another test's files."""
    return tmp_path / "study"


@pytest.fixture
def real():
    if "CARSTUDY_ANNOTATIONS" not in os.environ:
        pytest.skip("CARSTUDY_ANNOTATIONS is not set")
    return Path(os.environ["CARSTUDY_ANNOTATIONS"])


@pytest.mark.parametrize("layout", ["devkit", "car_ims", "by_class", "hub"])
def test_groups_follow_the_devkit_order_in_the_source_s_spelling(root, layout):
    source = str(getattr(miniatures, f"stanford_{layout}")(root))
    labels = sorted(set(list_source(source, None).label))
    van = "Breva C-V Cargo Van 2012" if layout == "by_class" else "Breva C/V Cargo Van 2012"
    assert ssb_classes(miniatures.stanford_ssb(root), labels, source=source) == {
        "known": ("Arden Basso Sedan 2012", "BRV Duo SUV 2012", van, "Corvo Giro Sedan 2012"),
        "easy": ("dart Uno Hatchback 2012", "Ember X Coupe 2010"),
        "hard": ("Arden Alto Coupe 2007", "Corvo Faro Sedan 2009"),
    }


def test_a_subset_keeps_its_groups_and_foreign_classes_are_refused(root):
    file, names = miniatures.stanford_ssb(root), miniatures.stanford_devkit(root) / "devkit/cars_meta.mat"
    groups = ssb_classes(file, ["arden_alto_coupe_2007"], names)
    assert groups == {"known": (), "easy": (), "hard": ("arden_alto_coupe_2007",)}
    with pytest.raises(ValueError, match="lacks 1 of these classes, such as 'tractor'"):
        ssb_classes(file, ["tractor"], names)


def test_sorted_names_never_stand_in_for_the_order(root):
    for source in (None, miniatures.stanford_hub(root, sorted(STANFORD_NAMES))):
        with pytest.raises(ValueError, match="Copy cars_meta.mat"):
            ssb_classes(miniatures.stanford_ssb(root), STANFORD_NAMES, source=source)


def test_pickles_and_other_files_get_a_message(tmp_path):
    with pytest.raises(ValueError, match="convert it"):
        ssb_classes(tmp_path / "scars_osr_splits.pkl", STANFORD_NAMES)
    (tmp_path / "other.json").write_text("[1, 2]")
    with pytest.raises(ValueError, match="known_classes"):
        ssb_classes(tmp_path / "other.json", STANFORD_NAMES)


def test_real_devkit_agrees_with_the_real_csv_files_and_ssb(real, tmp_path):
    shutil.copytree(real / "stanford-cars", tmp_path / "devkit", ignore=shutil.ignore_patterns("kaggle*"))
    (tmp_path / "devkit").chmod(0o755)
    for side in ("train", "test"):
        (tmp_path / f"cars_{side}").mkdir()
    Image.new("RGB", (600, 400)).save(tmp_path / "cars_train/00001.jpg")
    photos = list_source(str(tmp_path), None)
    assert photos.split.value_counts().to_dict() == {"train": 8144, "test": 8041}
    texts = [(real / f"stanford-cars/kaggle_by_class/anno_{side}.csv").read_text() for side in ("train", "test")]
    rows = [[int(value) for value in row[1:]] for text in texts for row in csv.reader(text.splitlines())]
    assert list(photos.box) == [(x1 - 1, y1 - 1, x2, y2) for x1, y1, x2, y2, _ in rows]
    names = dict(zip((row[4] for row in rows), photos.label, strict=True))
    assert (len(set(names.values())), names[174]) == (196, "Ram C/V Cargo Van Minivan 2012")

    groups = ssb_classes(real / "ssb/scars_ssb_splits.json", [name.replace("/", "-") for name in names.values()])
    assert [len(groups[group]) for group in ("known", "easy", "hard")] == [98, 76, 22]
    assert "Ram C-V Cargo Van Minivan 2012" in groups["known"]


def test_real_boxcars_track_has_its_3d_box_around_the_vehicle(real, tmp_path):
    track = json.loads((real / "boxcars/one-track-116k.json").read_text())
    source = miniatures.boxcars116k(tmp_path)
    content = json.loads((source / "json_data/dataset.json").read_text())
    content["samples"][4] = track
    (source / "json_data/dataset.json").write_text(json.dumps(content))
    photos = list_source(str(source), None).query("track == '4'")
    assert list(photos.box) == [(30, 30, 106, 76), (30, 30, 150, 92), (30, 30, 219, 123)]
    for box, corners in zip(photos.box, photos.box3d, strict=True):
        xs, ys = zip(*corners, strict=True)
        assert (min(xs), min(ys), max(xs), max(ys)) == pytest.approx(box, abs=12)
