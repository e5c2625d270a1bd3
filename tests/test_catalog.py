import json
import shutil
from pathlib import Path

import pandas as pd
import pytest

from lib.data import catalog as catalog_module
from lib.data.catalog import catalog_of, load_catalog
from lib.data.check import check_source, describe_check
from tests.pictures import picture, save, tree


@pytest.fixture
def untidy(tmp_path):
    tree(tmp_path, *(f"{folder}/{n}.png" for folder in ("train/a", "train/b", "test/a") for n in range(3)))
    save(tmp_path / "test/a/small.jpg", picture(0).resize((60, 40)))
    save(tmp_path / "train/c/grey.png", picture(3).convert("L"))
    (tmp_path / "train/a/empty.jpg").touch()
    (tmp_path / "train/a/phone.HEIC").write_bytes(b"\0\0\0\x18ftypheic" + bytes(99))
    (tmp_path / "train/a/cut.png").write_bytes((tmp_path / "train/a/1.png").read_bytes()[:3000])
    return tmp_path


def test_bad_files_are_named_and_left_out_every_time(untidy, capsys):
    for _ in range(2):
        catalog, said = load_catalog(untidy), capsys.readouterr()
        assert len(catalog) == 11 and catalog["group"].nunique() == 9
        assert all(name in said.err for name in ("empty.jpg", "phone.HEIC", "cut.png", "(3)")) and not said.out


def test_check_reports_everything(untidy):
    report = json.loads(json.dumps(check_source(untidy)))
    across_splits = [str(untidy / "test/a/small.jpg"), str(untidy / "train/a/0.png")]
    across_classes = [str(untidy / "train/b/0.png"), str(untidy / "train/c/grey.png")]
    assert (report["images"], report["classes"]) == (11, 3)
    assert [Path(path).name for path in report["unreadable"]] == ["cut.png", "empty.jpg", "phone.HEIC"]
    assert report["duplicates"] == [across_splits, across_classes]
    assert report["duplicates_across_splits"] == [across_splits]
    assert report["duplicates_across_classes"] == [across_classes]
    assert (report["too_small"], report["missing_from_test"], report["missing_from_train"]) == (["c"], ["b", "c"], [])
    assert all(text in describe_check(report) for text in ("11 photos in 3 classes", "an empty file", "grey.png"))


def test_a_clean_source_has_no_problems_and_every_column(tmp_path):
    paths = tree(tmp_path, *(f"{label}/{n}.png" for label in "ab" for n in range(3)))
    assert describe_check(check_source(tmp_path)).endswith("No problems found.")
    row = catalog_of(pd.DataFrame({"path": paths, "label": "a", "extra": 7})).iloc[0]
    assert row[["domain", "track", "camera", "split", "origin", "extra"]].tolist() == ["web", "", "", "", "real", 7]
    assert row[["box", "box3d", "to_camera", "parts", "width", "height"]].tolist() == [None] * 4 + [96, 64]


def test_a_source_with_nothing_readable(tmp_path):
    (tmp_path / "list.csv").write_text("path,class\ngone.jpg,a\n")
    with pytest.raises(ValueError, match="gone.jpg"):
        load_catalog(tmp_path / "list.csv")
    assert "0 photos in 0 classes" in describe_check(check_source(tmp_path / "list.csv"))


def test_groups_join_tracks_through_copies_whatever_the_paths_and_order(tmp_path):
    paths = tree(tmp_path / "here", "0.png", "1.png", "2.png", "3.png")
    paths.append(save(tmp_path / "here/copy.jpg", picture(1)))
    rows = pd.DataFrame({"path": paths, "label": "a", "track": ["s", "s", "t", "", "t"]})
    groups = catalog_of(rows)["group"]
    assert pd.factorize(groups)[0].tolist() == [0, 0, 0, 1, 0]
    moved = [shutil.copy(path, tmp_path / f"{9 - n}.png") for n, path in enumerate(paths)]
    assert catalog_of(rows.assign(path=moved)[::-1])["group"].tolist() == groups.tolist()[::-1]


def test_patterns_read_tracks_and_cameras_from_file_names(tmp_path, capsys):
    tree(tmp_path, "a/1_c1.png", "a/1_c2.png", "a/2_c1.png", "b/1_c1.png", "b/odd.png")
    catalog = load_catalog(tmp_path, track_pattern=r"^(\d+)_", camera_pattern=r"_(c\d)")
    assert catalog["track"].tolist() == ["a/1", "a/1", "2", "b/1", ""]
    assert catalog["camera"].tolist() == ["c1", "c2", "c1", "c1", ""]
    assert catalog["group"].nunique() == 4 and "odd.png" in capsys.readouterr().err
    for pattern, cause in [("(", "not valid"), (r"\d", "0 groups"), ("(zzz)", "matches no name")]:
        with pytest.raises(ValueError, match=cause):
            load_catalog(tmp_path, track_pattern=pattern)


def test_a_box_outside_its_photo_is_named_and_dropped(tmp_path, capsys):
    rows = pd.DataFrame(
        {"path": tree(tmp_path, "a.png", "b.png"), "label": "a", "box": [(1, 2, 9, 9), (99, 0, 120, 9)]}
    )
    assert catalog_of(rows)["box"].tolist() == [(1, 2, 9, 9), None]
    assert "b.png" in capsys.readouterr().err


def test_too_many_classes_are_refused_before_any_photo_is_read(monkeypatch):
    monkeypatch.setattr(catalog_module, "MAX_CLASSES", 2)
    with pytest.raises(ValueError, match="3 classes; the limit is 2"):
        catalog_of(pd.DataFrame({"path": "gone.jpg", "label": list("abc")}))


def test_check_finds_two_spellings_of_a_class_and_straying_tracks(tmp_path):
    tree(tmp_path, "1.png", "2.png", "3.png")
    lines = ["path,class,track,split", "1.png,Audi A4,7,train", "2.png,audi_a4,7,test", "3.png,Audi A5,8,test"]
    (tmp_path / "list.csv").write_text("\n".join(lines))
    report = check_source(tmp_path / "list.csv")
    assert report["similar_classes"] == [["Audi A4", "audi_a4"]]
    assert report["tracks_across_classes"] == report["tracks_across_splits"] == ["7"]
