"""Which classes are known, and which photos are for training, validation and test.

A split depends on the photos' content, their labels and the seed: never on folders or on the order of rows.
"""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from numbers import Real

import numpy as np
from pandas import DataFrame, Series

from lib.data.notices import notify
from lib.data.sides import (
    VALIDATION_SHARE,
    as_published,
    by_camera,
    given_sides,
    hold_out_groups,
    stable_uniform,
    typicality,
    with_validation,
)
from lib.system.hints import did_you_mean, require_known

WAYS = ("random", "camera", "published", "hard")


@dataclass(frozen=True, eq=False)
class Split:
    """`rows` is the catalog plus `side`: train and val rows of the known classes, and test rows of all classes.

    Rows are ordered by label and content. `known` is sorted, and a class's index is its place there. `how` is the
    one of `WAYS` that made it.
    """

    rows: DataFrame
    known: tuple[str, ...]
    too_small: tuple[str, ...]
    how: str = "random"

    @property
    def train(self) -> DataFrame:
        return self.rows[self.rows["side"] == "train"]

    @property
    def val(self) -> DataFrame:
        return self.rows[self.rows["side"] == "val"]

    @property
    def test(self) -> DataFrame:
        return self.rows[self.rows["side"] == "test"]


def has_given_split(catalog: DataFrame) -> bool:
    """Whether the source holds photos out itself, as test or as val."""
    return "split" in catalog and bool(catalog["split"].isin(["test", "val"]).any())


def split_catalog(
    catalog: DataFrame,
    seed: int,
    *,
    how: str = "auto",
    known: float | Sequence[str] = 0.5,
    features: np.ndarray | None = None,
    test_share: float = 0.3,
) -> Split:
    """The open-set split of Wolf et al. (2024, section 4), in which no group lies on two sides.

    `known` is a share of the classes, rounded up, or their names. `features`, one row a photo, are for the hard
    split. `test_share=0` gives train and validation only. "auto" is the source's own split, or else random.
    """
    require_known([how], ("auto", *WAYS), "There is no split called")
    if how == "auto":
        how = "published" if has_given_split(catalog) else "random"
    if not 0 <= test_share < 1:
        raise ValueError(f"test_share must be at least 0 and below 1, not {test_share}.")
    order = _content_order(catalog)
    rows = catalog.iloc[order].reset_index(drop=True)

    sides = np.full(len(rows), "train", object)
    if how == "published":
        given = given_sides(rows)
        if test_share and not given.eq("test").any():
            given = given.replace("val", "test")  # What its owner held out is never trained on.
        if absent := [side for side in ("test", "train")[not test_share :] if not given.eq(side).any()]:
            raise ValueError(
                f"The source publishes no {absent[0]} set. Give it a {absent[0]} folder, or {absent[0]} rows in its "
                "split column, or split at random."
            )
        sides = as_published(rows, given)
    elif how == "camera":
        sides = by_camera(rows, test_share or VALIDATION_SHARE, "test" if test_share else "val", seed)
    elif test_share:
        if how == "random":
            priority = stable_uniform(rows["group"].tolist(), "test", seed)
        elif features is None or np.ndim(features) != 2 or len(features) != len(rows):
            raise ValueError(f"The hard split needs features: one row for each of the {len(rows):,} photos.")
        elif not np.isfinite(features).all():
            raise ValueError("The hard split's features hold NaN or infinity. Compute them again in float32.")
        else:
            priority = typicality(rows, np.asarray(features)[order])
        sides[hold_out_groups(rows, priority, test_share, spare=2)] = "test"
    if not test_share:
        sides[sides == "test"] = ""
    sides = with_validation(rows, sides, seed)

    drawn_test = how != "published" and test_share > 0
    usable = _classes_on(rows, sides, "train", "val", *["test"] * drawn_test)
    too_small = set(rows["label"].unique()) - usable
    if how == "published":
        too_small &= set(rows["label"][given != ""].unique())
        if not (isinstance(known, Real) and known == 1):
            # Classes that are published for testing alone are unknowns by design.
            too_small &= set(rows["label"][given.isin(["train", "val"])].unique())
    notify("Classes left out, with too few distinct photos, tracks or cameras to lie on every side", sorted(too_small))
    return _assemble(rows, sides, _choose_known(usable, too_small, known, seed), too_small, how)


def fitting_split(catalog: DataFrame, seed: int, cameras_wanted: bool = False) -> tuple[Split, str]:
    """Train and validation for a recogniser of every class, and in words what keeps the two apart.

    Photos marked test stay unseen, as do their tracks and copies, so that the source's owner can still test on them.
    """
    given = given_sides(catalog)
    catalog = catalog.assign(split=given)[~catalog["group"].isin(catalog["group"][given == "test"])]
    if catalog.empty:
        raise ValueError("Every photo is marked test, or is a copy of one that is. Give photos to train on.")
    how, apart_by = "random", "track" if catalog["track"].ne("").any() else "picture"
    named = catalog["camera"] != ""
    if has_given_split(catalog):
        how, apart_by = "published", "the source's own split"
    elif cameras_wanted or (named.mean() > 0.5 and catalog["camera"][named].nunique() > 1):
        sides = Series(by_camera(catalog, VALIDATION_SHARE, "val", seed), catalog.index)
        # A class that the cameras of only one side saw is still learned, and is divided as if it had no cameras.
        seen = sides.where((sides != "") & (named | cameras_wanted))
        one_sided = seen.groupby(catalog["label"]).transform("nunique") < 2
        if count := catalog["label"][one_sided].nunique():
            how, apart_by = "camera", f"camera (by {apart_by} for {count} of the classes, which too few cameras saw)"
        else:
            how = apart_by = "camera"
        catalog = catalog.assign(split=sides.mask(one_sided, "train"))[one_sided | (sides != "")]
    split = split_catalog(catalog, seed, how="random" if how == "random" else "published", known=1.0, test_share=0)
    return replace(split, how=how), apart_by


def inner_fold(split: Split, seed: int, held_out: float = 0.25) -> Split:
    """An open-set split that never sees the test photos, for choices that need unknown classes.

    The outer validation photos are its test set, in which a share `held_out` of the known classes is unknown. It
    trains and validates on the other classes' outer training photos.
    """
    if not 0 < held_out < 1:
        raise ValueError(f"held_out is a share of the known classes, between 0 and 1, not {held_out}.")
    rows = split.rows[split.rows["side"] != "test"].reset_index(drop=True)
    sides = with_validation(rows, np.where(rows["side"] == "val", "test", "train").astype(object), seed)
    usable = _classes_on(rows, sides, "train", "val")
    count = min(len(usable), len(split.known) - 1, max(2, _share_of(len(split.known), 1 - held_out)))
    if count < 2:
        raise ValueError(
            "An inner fold needs three known classes, two of them with two or more training photos or tracks. "
            "Add classes or photos, or make more classes known."
        )
    return _assemble(rows, sides, _shuffled(usable, "inner", seed)[:count], (), split.how)


def subset(split: Split, classes: float, samples: float, seed: int) -> Split:
    """A share of the known classes and of each one's training photos; under one seed, smaller lies within larger.

    Dropped classes leave every side. The other validation and test rows, unknown classes included, all stay.
    """
    if not (0 < classes <= 1 and 0 < samples <= 1):
        raise ValueError(f"classes and samples are shares above 0 and up to 1, not {classes} and {samples}.")
    order = _shuffled(split.known, "subset", seed)
    count = _share_of(len(order), classes)
    if count < 2:
        raise ValueError(f"{classes:.0%} of {len(order)} known classes is a single class. Use a larger share.")
    rows = split.rows[~split.rows["label"].isin(order[count:])].reset_index(drop=True)
    train = rows[rows["side"] == "train"]
    # Photos of a group share a lot, so fewer samples also means fewer vehicles.
    by_class = train.assign(lot=stable_uniform(train["group"].tolist(), "subset", seed)).groupby("label")["lot"]
    surplus = by_class.rank(method="first") > by_class.transform("size").map(lambda size: _share_of(size, samples))
    return replace(
        split, rows=rows.drop(train.index[surplus]).reset_index(drop=True), known=tuple(sorted(order[:count]))
    )


def sample_classes(catalog: DataFrame, count: int, skip: int = 0) -> DataFrame:
    """The rows of up to `count` classes, after the first `skip` in one fixed shuffle of the class names.

    Develop with `skip=0` and report with `skip=count`, and no class is in both.
    """
    names = _shuffled(catalog["label"].unique(), "sample", 0)
    if count < 1 or not 0 <= skip < len(names):
        raise ValueError(f"Cannot take {count} classes after skipping {skip}: the source has {len(names)}.")
    return catalog[catalog["label"].isin(names[skip : skip + count])].reset_index(drop=True)


def _content_order(catalog: DataFrame) -> np.ndarray:
    keys = catalog[["label", "digest", "group"]].reset_index(drop=True)
    if keys.duplicated().any():
        # One file can be listed several times, as when a frame holds two cars.
        for column in catalog.columns.intersection(["box", "split", "domain", "camera", "track"]).sort_values():
            keys[column] = [str(value) for value in catalog[column].tolist()]
    return keys.sort_values(list(keys.columns)).index.to_numpy()


def _classes_on(rows: DataFrame, sides: np.ndarray, *wanted: str) -> set[str]:
    return set.intersection(*(set(rows["label"][sides == side].unique()) for side in wanted))


def _shuffled(names: Iterable[str], purpose: str, seed: int) -> list[str]:
    ordered = sorted(names)
    return [ordered[index] for index in np.argsort(stable_uniform(ordered, purpose, seed))]


def _share_of(count: int, share: float) -> int:
    """Rounded up, but not by floating-point error: 0.07 of 100 is 7."""
    return math.ceil(round(count * share, 9))


def _choose_known(usable: set[str], too_small: set[str], known: float | Sequence[str], seed: int) -> list[str]:
    if len(usable) < 2:
        raise ValueError(
            f"{'Only a single class' if usable else 'No class'} can be split, and at least two are needed. Give each "
            "class three or more distinct photos or tracks, so that every side gets one."
        )
    if isinstance(known, str) or (isinstance(known, int | float) and not 0 < known <= 1):
        raise ValueError(f"known is a share of the classes above 0 and up to 1, or a list of names, not {known!r}.")
    if isinstance(known, int | float):
        chosen = _shuffled(usable, "known", seed)[: _share_of(len(usable), known)]
        if known < 1 and len(chosen) == len(usable):
            raise ValueError(f"known={known} of {len(usable)} classes leaves no unknown class. Use a smaller share.")
    else:
        if strangers := sorted(set(known) - usable - too_small, key=str):
            hint = did_you_mean(strangers[0], sorted(usable))
            raise ValueError(f"These known classes have no training photos: {strangers}.{hint}")
        chosen = list(usable.intersection(known))
    if len(chosen) < 2:
        raise ValueError(
            f"Only {len(chosen)} of {len(usable)} classes would be known, and a single class leaves nothing to tell "
            "apart. Make more classes known, or add classes."
        )
    return chosen


def _assemble(rows: DataFrame, sides: np.ndarray, known: Sequence[str], too_small: Iterable[str], how: str) -> Split:
    too_small = tuple(sorted(too_small))
    keep = np.where(sides == "test", ~rows["label"].isin(too_small), (sides != "") & rows["label"].isin(known))
    return Split(rows.assign(side=sides)[keep].reset_index(drop=True), tuple(sorted(known)), too_small, how)
