import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageOps
from scipy.sparse.csgraph import connected_components

from lib.data.catalog import load_catalog
from lib.data.duplicates import namesakes, near_duplicates
from lib.data.hashes import perceptual_hashes
from tests.pictures import picture, save, tree


def flipped(bits, places):
    bits = bits.copy()
    bits[places] ^= 1
    return bits


def clusters(bits, classes=None, kind=0):
    """The clusters of photos that have only one kind of hash."""
    hashes = np.zeros((len(bits), 3, 32), np.uint8)
    hashes[:, kind] = np.packbits(bits, axis=1)
    return pd.factorize(near_duplicates(hashes, np.zeros(len(bits), int) if classes is None else classes))[0]


def clusters_of(images):
    hashes = np.array([perceptual_hashes(image) for image in images])
    return pd.factorize(near_duplicates(hashes, np.zeros(len(images), int)))[0].tolist()


@given(st.integers(0, 2**32))
def test_the_index_finds_what_comparing_all_pairs_finds(seed):
    rng = np.random.default_rng(seed)
    originals = rng.integers(0, 2, (60, 256), np.uint8)
    copies = [flipped(bits, rng.choice(256, rng.choice([0, 5, 31, 32, 33]), replace=False)) for bits in originals]
    bits = rng.permutation(np.vstack([originals, copies]))
    expected = connected_components((bits[:, None] != bits).sum(axis=2) <= 32)[1]
    assert clusters(bits).tolist() == pd.factorize(expected)[0].tolist()


def test_differences_spread_evenly_over_the_chunks_are_found():
    bits = np.random.default_rng(0).integers(0, 2, 256, np.uint8)
    assert clusters([bits, flipped(bits, slice(1, 33))]).tolist() == [0, 0]
    assert clusters([bits, flipped(bits, slice(1, 34))]).tolist() == [0, 1]


def test_a_drifting_chain_is_cut_but_a_true_copy_in_it_is_kept():
    rng = np.random.default_rng(0)
    chain = [rng.integers(0, 2, 256, np.uint8)]
    for _ in range(99):
        chain.append(flipped(chain[-1], rng.choice(256, 28, replace=False)))
    found = clusters([*chain, flipped(chain[50], [1, 2, 3])])
    assert found[-1] == found[50] and len(set(found)) == 100


def test_a_burst_of_one_class_is_joined_but_one_scene_with_many_classes_is_not():
    rng = np.random.default_rng(0)
    scene = rng.integers(0, 2, 256, np.uint8)
    frames = [flipped(scene, rng.choice(256, 12, replace=False)) for _ in range(300)]
    assert len(set(clusters(frames))) == 1
    assert np.bincount(clusters(frames, np.arange(300) % 20)).max() <= 8


def test_resized_and_grey_copies_match_and_flat_photos_do_not():
    photo = picture(0, (300, 200))
    ramp = Image.linear_gradient("L")
    images = [photo, photo.resize((90, 60)), photo.convert("L"), picture(1), ramp, ramp.point(lambda v: v // 2)]
    images += [Image.new("RGB", (40, 40), colour) for colour in ("red", "blue", "black")]
    assert clusters_of(images) == [0, 0, 0, *range(1, 7)]


EDITS = {
    "black frame": lambda image: ImageOps.expand(image, 25, "black"),
    "uneven blue frame": lambda image: ImageOps.expand(image, (40, 0, 9, 17), "blue"),
    "two frames": lambda image: ImageOps.expand(ImageOps.expand(image, 15, "white"), 15, "black"),
    "large letterbox": lambda image: ImageOps.pad(image, (900, 900), color="grey"),
    "mirrored": ImageOps.mirror,
    "steep contrast curve": lambda image: image.convert("L").point(lambda value: 255 * (value / 255) ** 4 * 2),
    "all at once": lambda image: ImageOps.expand(ImageOps.mirror(ImageOps.autocontrast(image, 3)), 20, "white"),
}


@pytest.mark.parametrize("edit", EDITS)
def test_edited_copies_join_their_originals_and_no_others(tmp_path, edit):
    for seed in range(12):
        save(tmp_path / f"a/{seed}.jpg", photo := picture(seed, (200, 140)))
        save(tmp_path / f"b/{seed}.jpg", EDITS[edit](photo))
    assert pd.factorize(load_catalog(tmp_path)["group"])[0].tolist() == [*range(12)] * 2


def test_a_photo_that_faces_neither_way_still_meets_its_mirror_image():
    photos = [picture(seed) for seed in range(300)]
    retouched = [ImageOps.mirror(Image.blend(photo, picture(999), 0.1)) for photo in photos]
    assert clusters_of(photos + retouched) == [*range(300)] * 2


def test_many_differently_framed_copies_are_no_chain():
    photos = [Image.blend(picture(0, (200, 140)), picture(seed, (200, 140)), 0.04) for seed in range(12)]
    assert set(clusters_of([ImageOps.expand(photo, 6 * n, "black") for n, photo in enumerate(photos)])) == {0}


def test_levelled_hashes_must_be_nearer_and_their_chains_are_cut_too():
    bits = np.random.default_rng(0).integers(0, 2, 256, np.uint8)
    assert clusters([bits, flipped(bits, slice(1, 25))], kind=1).tolist() == [0, 0]
    assert clusters([bits, flipped(bits, slice(1, 26))], kind=1).tolist() == [0, 1]
    assert len(set(clusters([flipped(bits, slice(20 * step)) for step in range(12)], kind=1))) == 12


def test_different_cars_before_one_camera_stay_apart():
    frames = [ImageOps.expand(picture(0, (320, 240)), (0, 20), "black") for _ in range(60)]
    for seed, frame in enumerate(frames):
        frame.paste(picture(1 + seed, (240, 170)), (40, 70))
    assert clusters_of(frames) == [*range(60)]


def sources(*paths):
    """The sets of paths that their names join, in classes that each hold one more photo."""
    rows = pd.DataFrame({"path": paths, "label": [path.split("/")[-2] for path in paths]})
    rows = pd.concat([rows, rows.drop_duplicates("label").assign(path="other.jpg")], ignore_index=True)
    return [paths.tolist() for _, paths in rows["path"].groupby(namesakes(rows)) if len(paths) > 1]


def exported(stem, number):
    return f"{stem}_jpg.rf.{number:032x}.jpg"


@pytest.mark.parametrize(
    "copy",
    [
        *("a/car 7.png", "a/car 7.jpg.webp", "a/car 7 (2).jpg", "a/car 7(1).JPG", "a/Copy of car 7.jpg"),
        *("a/car 7 - Copy.jpg", "a/car 7 - Copy (3).jpg", "a/car 7 - Kopie - Kopie.jpg", "a/car 7 copy 2.jpg"),
        *("a/car 7 (another copy).jpg", exported("a/car 7", 1), exported(f"a/car 7_jpg.rf.{1:032x}", 2)),
    ],
)
def test_names_that_show_one_source(copy):
    for side in ["train"] if copy == "a/car 7.png" else ["train", "test"]:
        assert sources("train/a/car 7.jpg", f"{side}/{copy}", "train/a/car 70.jpg") == [
            ["train/a/car 7.jpg", f"{side}/{copy}"]
        ]


@pytest.mark.parametrize(
    "paths",
    [
        [f"a/car ({number}).jpg" for number in (1, 2, 3)],
        ["a/images.jpg", *(f"a/images ({number}).jpg" for number in range(1, 9))],
        ["a/1.jpg", "b/1.jpg", "c/1.png"],
        ["train/a/audi_1.jpg", "test/a/audi_1.png"],
        [exported(f"{side}/{label}/1", ord(side[1])) for side in ("train", "test") for label in "ab"],
        [exported("a/image", number) for number in range(51)],
    ],
)
def test_names_that_only_count_different_photos(paths):
    assert sources(*paths) == []


def test_a_copy_among_bulk_renamed_photos_joins_only_its_original():
    paths = [f"{side}/a/car ({number}).jpg" for side in ("train", "test") for number in range(1, 201)]
    copies = ["train/a/car (7) - Copy.jpg", "test/a/car (9) (2).jpg"]
    assert sorted(sources(*paths, *copies)) == [["test/a/car (9).jpg", copies[1]], ["train/a/car (7).jpg", copies[0]]]


def test_names_group_a_catalog_but_never_a_whole_class_of_many_photos(tmp_path):
    names = [exported(f"a/{number // 3}", number) for number in range(9)]
    tree(tmp_path, *names, *(exported("b/image", number) for number in range(8)))
    assert load_catalog(tmp_path).groupby("label")["group"].nunique().to_dict() == {"a": 3, "b": 8}
