import numpy as np
import pandas as pd
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from scipy.sparse.csgraph import connected_components

from lib.data.duplicates import near_duplicates, perceptual_hash
from tests.pictures import picture


def flipped(bits, places):
    bits = bits.copy()
    bits[places] ^= 1
    return bits


def clusters(bits, classes=None):
    classes = np.zeros(len(bits), int) if classes is None else classes
    return pd.factorize(near_duplicates(np.packbits(bits, axis=1), classes))[0]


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
    assert clusters(np.unpackbits([perceptual_hash(i) for i in images], axis=1)).tolist() == [0, 0, 0, *range(1, 7)]
