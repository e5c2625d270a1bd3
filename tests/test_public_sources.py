import json
import shutil
import sys
from pathlib import Path

import pytest

from lib.data.sources import list_source
from tests import miniatures
from tests.miniatures import BOX, BOX3D, STANFORD_NAMES
from tests.pictures import tree

STANFORD = ["stanford_devkit", "stanford_car_ims", "stanford_by_class"]


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    """Each miniature, written once; tests that change one work on a copy."""
    sources = {}

    def source(name):
        if name not in sources:
            sources[name] = getattr(miniatures, name)(tmp_path_factory.mktemp(name))
        return sources[name]

    return source


def read(source, level=None):
    return list_source(str(source), level)


def test_compcars_web_has_one_readable_label_for_each_model(made):
    photos = read(made("compcars_web"))
    assert dict(zip(photos.model_id, photos.label, strict=True)) == {
        1: "Arden Alto",
        2: "Arden Basso",
        4: "Arden Canto GT",
        5: "Bréva Duo (model 5)",
        7: "Bréva Duo (model 7)",
        10: "Bréva Élan",
        11: "Corvo Faro",
        300: "Corvo Giro",
        301: "Corvo Web Only",
    }
    assert set(photos.label.value_counts()) == {14}
    assert "split" not in photos and "box" not in photos


def test_compcars_boxes_are_zero_based_and_skip_the_broken_ones(made):
    boxes = list(read(made("compcars_web"), "cropped").box)
    assert (boxes.count(None), boxes.count(BOX)) == (2, 124)


def test_compcars_surveillance_carries_the_web_ids(made):
    photos = read(made("compcars_surveillance"))
    first_folder = photos[[Path(path).parent.name == "1" for path in photos.path]]
    assert set(zip(first_folder.model_id, first_folder.label, strict=True)) == {(300, "Corvo Giro sedan")}
    assert photos.label.nunique() == 8
    assert photos.split.value_counts().to_dict() == {"train": 96, "test": 48}
    assert set(photos.domain) == {"surveillance"}
    assert all(Path(path).is_file() for path in photos.path)


@pytest.mark.parametrize("name", ["compcars_web", "compcars_surveillance"])
def test_compcars_is_found_from_above_from_inside_and_when_doubled(made, name, tmp_path):
    source = made(name)
    shutil.copytree(source, tmp_path / source.name / source.name)
    for folder in (source.parent, source / "image", tmp_path, tmp_path / source.name):
        assert list(read(folder).label) == list(read(source).label)


def test_a_folder_with_both_parts_asks_for_one(made, tmp_path):
    (tmp_path / "data").symlink_to(made("compcars_web"))
    (tmp_path / "sv_data").symlink_to(made("compcars_surveillance"))
    with pytest.raises(ValueError, match="both parts.*sv_data"):
        read(tmp_path)


@pytest.mark.parametrize(("name", "sides"), [("boxcars21k", "test train"), ("boxcars116k", "test train val")])
def test_boxcars_has_whole_tracks_and_boxes_in_the_stored_crop(made, name, sides):
    photos = read(made(name))
    assert (len(photos), photos.track.nunique()) == (192, 64)
    assert sorted(set(photos.split)) == sides.split()
    assert photos.groupby("track")[["label", "split"]].nunique().eq(1).all(axis=None)
    assert set(photos[photos.track == "10"].label) == {"arden b4 sedan mk1"}
    assert set(photos.box) == {BOX} and set(photos.box3d) == {BOX3D}
    assert all(Path(path).is_file() and "mask" not in Path(path).name for path in photos.path)


def test_boxcars_levels_name_the_classes(made):
    counts = [read(made("boxcars116k"), level).label.nunique() for level in ("hard", "medium", "body", "make")]
    assert counts == [8, 6, 5, 3]
    with pytest.raises(ValueError, match="no level 'body'.*medium, hard"):
        read(made("boxcars21k"), "body")


@pytest.mark.parametrize("name", ["compcars_web", "compcars_surveillance", "stanford_devkit", "stanford_hub"])
def test_a_level_that_the_set_lacks_is_refused(made, name):
    with pytest.raises(ValueError, match="no level 'make'"):
        read(made(name), "make")


def test_boxcars_direction_is_known_only_where_it_is_stored(made):
    photos = read(made("boxcars116k"))
    assert list(photos.to_camera) == list(photos.camera == "gate0")
    assert set(read(made("boxcars21k")).to_camera) == {None}


def test_a_3d_box_in_another_frame_is_left_out(made, tmp_path):
    source = shutil.copytree(made("boxcars21k"), tmp_path / "copy")
    content = json.loads((source / "BoxCars.json").read_text())
    content["samples"]["0"]["vehicleSamples"][0]["3DBB"] = [[x + 300, y] for x, y in BOX3D]
    (source / "BoxCars.json").write_text(json.dumps(content))
    assert list(read(source).box3d[:2]) == [None, BOX3D]


@pytest.mark.parametrize("name", STANFORD)
def test_stanford_layouts_agree(made, name):
    photos = read(made(name))
    assert {label.replace("C-V", "C/V") for label in photos.label} == set(STANFORD_NAMES)
    assert photos.split.value_counts().to_dict() == {"train": 96, "test": 48}
    assert set(photos.box) == {BOX}
    assert photos.path.is_unique and all(Path(path).is_file() for path in photos.path)
    second = photos[[int(Path(path).stem) == 2 for path in photos.path]]
    assert set(second.label) == {STANFORD_NAMES[1]}


def test_stanford_without_test_labels_has_no_published_split(made, tmp_path):
    source = shutil.copytree(made("stanford_devkit"), tmp_path / "copy")
    (source / "cars_test_annos_withlabels.mat").unlink()
    assert read(source).split.value_counts().to_dict() == {"": 96}


def test_a_shrunk_stanford_copy_loses_its_boxes(made, tmp_path):
    source = shutil.copytree(made("stanford_by_class"), tmp_path / "copy")
    for path in source.rglob("*.jpg"):
        miniatures.picture(0, 0).resize((48, 36)).save(path)
    assert "box" not in read(source)


@pytest.mark.parametrize(
    ("name", "part"),
    [
        ("compcars_web", "misc/make_model_name.mat"),
        ("compcars_surveillance", "sv_make_model_name.mat"),
        ("boxcars116k", "json_data/dataset.json"),
        ("stanford_devkit", "devkit/cars_meta.mat"),
        ("stanford_car_ims", "cars_annos.mat"),
        ("stanford_by_class", "anno_test.csv"),
    ],
)
def test_a_damaged_or_missing_file_shows_the_layout_wanted(made, name, part, tmp_path):
    source = shutil.copytree(made(name), tmp_path / "copy")
    (source / part).write_text("<html>Not found</html>")
    with pytest.raises(ValueError, match="(?s)cannot be read.*layout wanted"):
        read(source)
    (source / part).unlink()
    with pytest.raises(ValueError, match=f"(?s)lacks {part}.*layout wanted"):
        read(source)


def test_annotations_without_photos_are_refused(made, tmp_path):
    shutil.copy(made("boxcars21k") / "BoxCars.json", tmp_path)
    with pytest.raises(ValueError, match="photos are missing"):
        read(tmp_path)


def test_ordinary_folders_are_not_public_sets(made, tmp_path):
    for name in ["image/1", "images/a/b", "data/image/2", "misc", "label", "devkit", "car_data/train/a", "sv_data"]:
        (tmp_path / name).mkdir(parents=True)
        miniatures.picture(0, 0).save(tmp_path / name / "00001.jpg")
    for source in (tmp_path, tmp_path / "image", tmp_path / "car_data"):
        assert len(read(source, "all")) == len(list(source.rglob("*.jpg")))
    assert "box" not in read(made("boxcars_web"), "model")


def test_hub_set_is_written_once_with_its_own_names_and_splits(made, monkeypatch):
    photos = read(made("stanford_hub"))
    assert photos.split.value_counts().to_dict() == {"train": 96, "test": 48}
    assert list(photos.label[:8]) == STANFORD_NAMES
    assert len({Path(path).read_bytes() for path in photos.path}) == 144
    monkeypatch.setitem(sys.modules, "datasets", None)
    assert read(made("stanford_hub")).equals(photos)
    with pytest.raises(ValueError, match="extra 'hf'"):
        read("hf:someone/cars")


def test_hub_set_of_loose_files_keeps_their_bytes(made):
    folders = made("boxcars_web")
    photos = read(f"hf:{folders}")
    assert set(photos.split) == {""}
    assert {(label, Path(path).read_bytes()) for label, path in zip(photos.label, photos.path, strict=True)} == {
        (path.parent.name, path.read_bytes()) for path in folders.glob("*/*.jpg")
    }


def test_hub_sources_that_cannot_serve_get_a_message(tmp_path):
    with pytest.raises(ValueError, match="hf:owner/name"):
        read("hf:")
    (tmp_path / "train.csv").write_text("text,label\nhello,1\n")
    with pytest.raises(ValueError, match="column of images"):
        read(f"hf:{tmp_path}")


@pytest.fixture
def two_configs(tmp_path):
    card = "---\nconfigs:\n"
    for config, parts in {"day": ("train", "valid", "test", "test_blurred"), "night": ("train",)}.items():
        card += f"- config_name: {config}\n  drop_labels: false\n  data_files:\n"
        for part in parts:
            tree(tmp_path / "set" / config / part, f"{config} a/0.png", f"{config} b/0.png")
            card += f"  - split: {part}\n    path: {config}/{part}/**\n"
    (tmp_path / "set/README.md").write_text(card + "---\n")
    return f"hf:{tmp_path / 'set'}"


def test_a_hub_config_is_named_and_its_split_called_valid_is_kept(two_configs, capsys):
    assert read(f"{two_configs}:day").split.value_counts().to_dict() == {"train": 2, "val": 2, "test": 2}
    assert "test_blurred" in capsys.readouterr().err
    assert set(read(f"{two_configs}:night").label) == {"night a", "night b"}
    with pytest.raises(ValueError, match="(?s)night.*:CONFIG"):
        read(two_configs)


def test_hub_photos_stay_out_of_hugging_faces_own_folder(made, tmp_path, monkeypatch):
    monkeypatch.setenv("CARSTUDY_CACHE", str(tmp_path))
    read(made("stanford_hub"))
    assert [folder.name for folder in tmp_path.iterdir()] == ["carstudy-hub"]
