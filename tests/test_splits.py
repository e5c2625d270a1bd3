import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from lib.data.splits import (
    WAYS,
    Split,
    fitting_split,
    has_given_split,
    inner_fold,
    sample_classes,
    split_catalog,
    subset,
)

seeds = st.integers(0, 2**31)


def catalog(classes=8, photos=20):
    names = [f"{label}-{n:03}" for label in range(classes) for n in range(photos)]
    rows = pd.DataFrame({"path": names, "digest": names, "group": names})
    number = rows.index % photos
    published = np.where(number < photos * 0.7, "train", "test")
    return rows.assign(label=(rows.index // photos).astype(str), camera=(number % 5).astype(str), split=published)


def tangled(seed):
    """Uneven classes in which groups cross classes, cameras and the published split."""
    rng = np.random.default_rng(seed)
    rows = catalog(10, 30)
    rows = rows[rng.random(300) < np.repeat([0.05, 0.1, 0.2, 0.5, *[1] * 6], 30)].reset_index(drop=True)
    for _ in range(30):
        first = rng.integers(len(rows))
        rows.loc[first, "group"] = rows["group"][(first + rng.choice([1, 2, 40])) % len(rows)]
    return rows, rng.normal(size=(len(rows), 4))


def sides(rows):
    return list(zip(rows["digest"], rows["side"], strict=True))


def test_the_papers_shares():
    split = split_catalog(catalog(281, 50), 0, how="random")
    assert len(split.known) == 141 and split.known == tuple(sorted(split.known))
    assert (len(split.train), len(split.val), len(split.test)) == (141 * 28, 141 * 7, 281 * 15)
    assert len(split_catalog(catalog(100, 3), 0, how="random", known=0.07).known) == 7


@given(seeds, st.sampled_from(WAYS), st.sampled_from([0, 0.3]))
def test_no_leak_no_empty_class_and_no_dependence_on_paths_or_order(seed, how, share):
    rows, features = tangled(seed)
    split = split_catalog(rows, seed, how=how, features=features, test_share=share)
    assert split.rows.groupby("group")["side"].nunique().max() == 1
    assert set(split.train["label"]) == set(split.val["label"]) == set(split.known)
    assert not set(split.too_small) & set(split.rows["label"])
    assert split.rows.index.equals(pd.RangeIndex(len(split.rows))) and list(split.rows) == [*rows, "side"]
    if not share:
        assert split.test.empty
    elif how != "published":
        assert set(split.test["label"]) == set(rows["label"]) - set(split.too_small)
    if how == "camera":
        assert not set(split.test["camera"]) & (set(split.train["camera"]) | set(split.val["camera"]))
    order = np.random.default_rng(seed).permutation(len(rows))
    again = split_catalog(rows.iloc[order].assign(path="x"), seed, how=how, features=features[order], test_share=share)
    assert sides(again.rows) == sides(split.rows)


def test_each_seed_draws_its_own_classes_and_validation():
    assert len({split_catalog(catalog(20), seed).known for seed in range(3)}) == 3
    first, second = (split_catalog(catalog(), seed, how="published", known=1.0) for seed in range(2))
    assert sides(first.test) == sides(second.test) and sides(first.val) != sides(second.val)


def test_the_hard_split_tests_on_the_outliers():
    positions = np.tile([0, -50, 1, 2, 30, 3, 4, 5, 20, 6], 2)[:, None]
    split = split_catalog(catalog(2, 10), 0, how="hard", known=1.0, features=positions)
    assert split.test["digest"].tolist() == [f"{label}-{n:03}" for label in range(2) for n in (1, 4, 8)]


def test_published_training_sides_ignore_the_test_photos():
    rows = catalog()
    other = rows.copy()
    other.loc[other["split"] == "test", ["digest", "group"]] += "new"
    other.loc[(other["split"] == "test") & (other["label"] == "3"), "label"] = "only in test"
    first, second = (split_catalog(source, 1, how="published") for source in (rows, other))
    assert sides(first.train) == sides(second.train) and sides(first.val) == sides(second.val)
    assert "only in test" in set(second.test["label"])
    assert split_catalog(other, 1, how="published", known=1.0).too_small == ("only in test",)


def test_a_published_split_keeps_its_test_and_val_and_drops_training_copies(capsys):
    rows = catalog(3)
    rows.loc[0, "group"] = rows["group"][39]
    rows.loc[[1, 21], "split"] = "val"
    split = split_catalog(rows, 0, how="published", known=1.0)
    assert set(rows["digest"]) - set(split.rows["digest"]) == {"0-000"} and "0-000" in capsys.readouterr().err
    assert split.val["digest"].tolist()[:2] == ["0-001", "1-001"]
    assert split.val["label"].tolist() == ["0", "1", "2", "2", "2"]


def test_without_a_test_set_validation_takes_whole_cameras():
    split = split_catalog(catalog(), 0, how="camera", known=1.0, test_share=0)
    assert len(split.val) == 32 and len(split.train) == 128
    assert not set(split.val["camera"]) & set(split.train["camera"])


def test_small_classes_are_named_and_do_not_cost_their_neighbours(capsys):
    rows = catalog(3, 3)
    rows = pd.concat([rows, rows[:3].assign(label="tiny", group=["0-000", "0-001", "0-001"])])
    split = split_catalog(rows, 0, how="random", known=["0", "1", "tiny"])
    assert (split.known, split.too_small) == (("0", "1"), ("tiny",)) and "tiny" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("rows", "options", "cause"),
    [
        (catalog(1), {}, "single class"),
        (catalog(2), {}, "single class"),
        (catalog(4, 2), {}, "No class"),
        (catalog(), {"known": 0.99}, "no unknown"),
        (catalog(), {"known": 5}, "share"),
        (catalog(), {"known": "12"}, "list of names"),
        (catalog(), {"known": ["1", "Audi"]}, "'Audi'"),
        (catalog(), {"how": "easy"}, "Choose from: auto, random"),
        (catalog(), {"test_share": 1}, "test_share"),
        (catalog(), {"how": "hard"}, "needs features"),
        (catalog(), {"how": "hard", "features": np.full((160, 2), np.nan)}, "NaN"),
        (catalog().assign(camera=""), {"how": "camera"}, "two cameras"),
        (catalog().assign(split="train"), {"how": "published"}, "no test set"),
    ],
)
def test_impossible_splits_say_why(rows, options, cause):
    with pytest.raises(ValueError, match=cause):
        split_catalog(rows, 0, **{"how": "random"} | options)


@given(seeds)
def test_the_inner_fold_has_unknowns_and_no_outer_test_photo(seed):
    outer = split_catalog(tangled(seed)[0], seed, how="random", known=0.75)
    inner = inner_fold(outer, seed)
    assert set(inner.test["digest"]) == set(outer.val["digest"])
    assert set(inner.train["digest"]) | set(inner.val["digest"]) <= set(outer.train["digest"])
    assert set(inner.train["label"]) == set(inner.val["label"]) == set(inner.known) < set(outer.known)
    assert inner.rows.groupby("group")["side"].nunique().max() == 1


def test_subsets_are_nested_and_keep_the_unknowns():
    split = split_catalog(catalog(16, 50), 0)
    grid = {(c, s): subset(split, c, s, 3) for c in (0.25, 0.5, 1) for s in (0.25, 0.5, 1)}
    assert sides(grid[1, 1].rows) == sides(split.rows)
    for (classes, samples), small in grid.items():
        assert len(small.known) == 8 * classes and len(small.train) == 8 * 28 * classes * samples
        assert set(small.test["label"]) - set(small.known) == set(split.test["label"]) - set(split.known)
        for large in (other for (c, s), other in grid.items() if c >= classes and s >= samples):
            assert set(sides(small.rows)) <= set(sides(large.rows))


def test_sampled_classes_are_disjoint_and_fixed():
    rows = catalog(10)
    first, second = (set(sample_classes(rows, 4, skip)["label"]) for skip in (0, 4))
    assert len(first) == len(second) == 4 and first | second == set(sample_classes(rows[::-1], 8)["label"])
    with pytest.raises(ValueError, match="has 10"):
        sample_classes(rows, 4, 10)


def marked(rows, **renamed):
    return rows.assign(split=rows["split"].replace(renamed))


@given(seeds, st.sampled_from(["train", ""]), st.sampled_from(["test", "val"]))
def test_what_a_source_holds_out_is_by_default_the_test_set(seed, train, test):
    rows = tangled(seed)[0]
    source = marked(rows, train=train, test=test)
    split = split_catalog(source, seed)
    assert has_given_split(source) and split.how == "published"
    assert sides(split.rows) == sides(split_catalog(rows, seed, how="published").rows)
    assert set(split.test["split"]) == {test} and set(split.train["split"]) == set(split.val["split"]) == {train}


@given(seeds, st.sampled_from(["train", ""]))
def test_a_source_that_holds_nothing_out_is_split_at_random(seed, side):
    rows = tangled(seed)[0].assign(split=side)
    split = split_catalog(rows, seed)
    assert not has_given_split(rows) and split.how == "random"
    assert sides(split.rows) == sides(split_catalog(rows, seed, how="random").rows)


def test_blank_rows_beside_marked_training_rows_are_left_out():
    rows = catalog()
    rows.loc[0, "split"] = ""
    assert "0-000" not in set(split_catalog(rows, 0, known=1.0).rows["digest"])


@pytest.mark.parametrize("how", WAYS)
def test_a_split_and_those_made_from_it_know_their_way(how):
    split = split_catalog(catalog(), 0, how=how, features=np.arange(160.0)[:, None])
    assert split.how == inner_fold(split, 0).how == subset(split, 0.5, 0.5, 0).how == how
    assert Split(split.rows, split.known, ()).how == "random"


@given(seeds, st.sampled_from(["train", ""]), st.booleans())
def test_fitting_never_uses_a_test_photo_or_its_group(seed, train, cameras):
    rows = marked(tangled(seed)[0], train=train).assign(track="")
    split, apart_by = fitting_split(rows if cameras else rows.assign(camera=""), seed)
    assert not set(split.rows["group"]) & set(rows["group"][rows["split"] == "test"])
    assert split.test.empty and split.rows.groupby("group")["side"].nunique().max() == 1
    assert (split.how, apart_by.split()[0]) == (("camera", "camera") if cameras else ("random", "picture"))


@pytest.mark.parametrize("train", ["train", ""])
def test_fitting_validates_on_a_given_val(train):
    rows = marked(catalog(), train=train, test="val").assign(track="")
    split, apart_by = fitting_split(rows, 0)
    assert set(split.val["digest"]) == set(rows["digest"][rows["split"] == "val"])
    assert (split.how, apart_by) == ("published", "the source's own split")


@given(seeds)
def test_a_few_blank_cameras_keep_the_split_by_camera(seed):
    rows = catalog().assign(split="", track="t")
    rows.loc[[0, 31], "camera"] = ""
    split, apart_by = fitting_split(rows, seed)
    assert apart_by == "camera" and len(split.rows) == len(rows)
    assert not set(split.val["camera"]) & set(split.train["camera"])
    mostly_blank = rows.assign(camera=rows["camera"].where(rows.index % 20 < 5, ""))
    assert fitting_split(mostly_blank, seed)[1] == "track"
    assert fitting_split(mostly_blank, seed, cameras_wanted=True)[0].how == "camera"


@pytest.mark.parametrize("camera", "01234")
def test_a_class_of_one_camera_and_one_blank_cell_is_learned_from_most_of_its_photos(camera):
    rows = catalog().assign(split="", track="")
    rows.loc[:19, "camera"] = ["", *camera * 19]
    split, apart_by = fitting_split(rows, 0)
    assert split.train["label"].eq("0").sum() == 16 and "by picture for 1 of the classes" in apart_by


def test_fitting_refuses_a_source_that_is_all_test():
    with pytest.raises(ValueError, match="marked test"):
        fitting_split(catalog().assign(split="test", track=""), 0)
