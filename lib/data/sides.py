"""Ways to deal whole groups of photos to train, validation and test. A row with the side "" is left out."""

from collections import defaultdict
from collections.abc import Iterable

import numpy as np
import pandas as pd
import torch
import xxhash
from pandas import DataFrame

from lib.data.notices import notify

VALIDATION_SHARE = 0.2


def stable_uniform(names: Iterable[str], purpose: str, seed: int) -> np.ndarray:
    """A number in [0, 1) for each name. Unlike a shuffle's, it does not depend on which other names are there."""
    return np.array([xxhash.xxh3_64_intdigest(f"{purpose} {seed} {name}".encode()) >> 11 for name in names]) / 2**53


def hold_out_groups(rows: DataFrame, priority: np.ndarray, shares: float | np.ndarray, spare: int) -> np.ndarray:
    """Which rows to set aside: whole groups, the least `priority` first, as near each class's share as they allow.

    A class with a share above 0 gives at least one group if it can, and every class keeps `spare` groups.
    """
    classes, groups = pd.factorize(rows["label"], sort=True)[0], pd.factorize(rows["group"], sort=True)[0]
    wanted = np.bincount(classes, np.broadcast_to(shares, len(rows))).round(6).tolist()
    cells, counts = np.unique(groups * len(wanted) + classes, return_counts=True)
    cell_groups, cell_classes = np.divmod(cells, max(len(wanted), 1))
    members = defaultdict(list)
    for group, label, count in zip(cell_groups.tolist(), cell_classes.tolist(), counts.tolist(), strict=True):
        members[group].append((label, count))
    sizes = np.bincount(groups)
    order = np.argsort(np.bincount(groups, priority) / sizes, kind="stable")
    left, given, taken = np.bincount(cell_classes).tolist(), [0] * len(wanted), np.zeros(len(sizes), bool)
    # A class too small to split will be dropped, so it must not hold back a group that it shares with another.
    doomed = [count <= spare for count in left]

    def take(group: int) -> None:
        if all(left[label] > spare or doomed[label] for label, _ in members[group]):
            taken[group] = True
            for label, count in members[group]:
                left[label] -= 1
                given[label] += count

    for group in order.tolist():
        gains = (abs(wanted[c] - given[c]) - abs(wanted[c] - given[c] - n) for c, n in members[group] if not doomed[c])
        if sum(gains) > 0:
            take(group)
    for group in order[np.argsort(sizes[order], kind="stable")].tolist():
        if any(wanted[label] and not given[label] and not doomed[label] for label, _ in members[group]):
            take(group)
    return taken[groups]


def mean_distances(rows: DataFrame, features: np.ndarray) -> np.ndarray:
    """Each photo's mean Euclidean distance to the others of its class."""
    distances = np.empty(len(rows))
    for members in rows.groupby("label").indices.values():
        points = torch.from_numpy(features[members].astype(np.float64))
        totals = torch.cat([torch.cdist(block, points).sum(dim=1) for block in points.split(512)])
        distances[members] = totals.numpy() / max(len(members) - 1, 1)
    return distances


def typicality(rows: DataFrame, features: np.ndarray) -> np.ndarray:
    """Each photo's rank in its class, from 0 (the largest mean Euclidean distance to the others) towards 1.

    The hard split of Buzzelli and Segantin (2021) tests on the first of them.
    """
    ranks, distances = np.empty(len(rows)), mean_distances(rows, features)
    for members in rows.groupby("label").indices.values():
        ranks[members[np.argsort(-distances[members], kind="stable")]] = np.arange(len(members)) / len(members)
    return ranks


def by_camera(rows: DataFrame, share: float, side: str, seed: int) -> np.ndarray:
    """Whole cameras with about `share` of the photos go to `side`. The rest, and photos with no camera, train."""
    sizes = rows["camera"][rows["camera"] != ""].value_counts().sort_index()
    if len(sizes) < 2:
        raise ValueError(
            f"A split by camera needs two cameras or more, and the source names {len(sizes)}. "
            "Add a camera column or a camera pattern, or split at random."
        )
    sizes = sizes.iloc[np.argsort(stable_uniform(sizes.index, "camera", seed))]
    chosen: list[str] = []
    wanted = share * sizes.sum()
    for camera, size in sizes.items():
        if size < 2 * wanted and len(chosen) < len(sizes) - 1:
            chosen.append(camera)
            wanted -= size
    aside = rows["camera"].isin(chosen or [sizes.idxmin()])
    # A vehicle that cameras on both sides saw stays where more than the usual share of its photos is.
    group_aside = aside.groupby(rows["group"]).transform("mean") > aside.mean()
    notify("Left out, because their track or a copy lies with the other cameras", rows["path"][aside != group_aside])
    return np.where(aside != group_aside, "", np.where(aside, side, "train")).astype(object)


def given_sides(rows: DataFrame) -> pd.Series:
    """The source's `split` column. Where it marks only what is held out, the other rows are for training."""
    marked = set(rows["split"].unique())
    return rows["split"].replace("", "train") if "train" not in marked and marked - {""} else rows["split"]


def as_published(rows: DataFrame, given: pd.Series) -> np.ndarray:
    """The `given` sides. A group that straddles them stays in test, or else in validation."""
    rank = given.map({"": 0, "train": 1, "val": 2, "test": 3})
    outranked = (rank > 0) & (rank < rank.groupby(rows["group"]).transform("max"))
    notify("Left out, because the published split does not list them", rows["path"][rank == 0])
    notify("Left out, because their track or a copy is in the published test or val set", rows["path"][outranked])
    return np.where(outranked, "", given).astype(object)


def with_validation(rows: DataFrame, sides: np.ndarray, seed: int) -> np.ndarray:
    """`sides`, with a fifth of the training photos moved to validation in each class that has none there yet."""
    pool = np.flatnonzero(sides == "train")
    train = rows[["label", "group"]].iloc[pool]
    shares = np.where(train["label"].isin(rows["label"][sides == "val"].unique()), 0, VALIDATION_SHARE)
    sides = sides.copy()
    if shares.any():
        priority = stable_uniform(train["group"].tolist(), "val", seed)
        sides[pool[hold_out_groups(train, priority, shares, spare=1)]] = "val"
    return sides
