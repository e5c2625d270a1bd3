"""The catalog: one row a readable photo, with its content's digest and the group that no split may divide."""

import os
import re
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from pandas import DataFrame

from lib.data.decoding import clamp_box
from lib.data.duplicates import components, namesakes, near_duplicates
from lib.data.fingerprints import fingerprint
from lib.data.notices import listing, notify
from lib.data.photos import check_photo_count
from lib.data.sources import list_source

MAX_CLASSES = 20_000
_TEXT_DEFAULTS = {"domain": "web", "track": "", "camera": "", "split": "", "origin": "real"}
_OPTIONAL = ("box", "box3d", "to_camera", "parts")


def load_catalog(
    source: str | Path, *, level: str | None = None, track_pattern: str | None = None, camera_pattern: str | None = None
) -> DataFrame:
    """The catalog of a source. Each pattern is a regular expression whose one group is found in the file name."""
    return catalog_of(read_rows(source, level, track_pattern, camera_pattern))


def catalog_of(rows: DataFrame) -> DataFrame:
    """A reader's rows, in their order, without the unreadable files, which are named on stderr.

    Adds the defaults, `digest`, `width`, `height`, `picture` (equal for copies, by pixels or name) and `group`
    (equal for rows joined by a picture or a track).
    """
    catalog, unreadable = survey(rows)
    causes = [f"{path}: {cause}" for path, cause in unreadable.items()]
    if catalog.empty:
        raise ValueError(f"None of the source's {len(rows):,} photos can be read:{listing(causes, 5)}")
    notify("Unreadable files left out; `carstudy check` lists them all", causes)
    return catalog


def read_rows(
    source: str | Path, level: str | None, track_pattern: str | None, camera_pattern: str | None
) -> DataFrame:
    """A source's rows, with the tracks and cameras that its file names give."""
    rows = list_source(source, level)
    if camera_pattern:
        rows = rows.assign(camera=from_names(rows, "camera", camera_pattern))
    if track_pattern:
        rows = rows.assign(track=from_names(rows, "track", track_pattern))
        # File names often start counting again in each class folder, and one vehicle has one class.
        reused = (rows.groupby("track")["label"].transform("nunique") > 1) & (rows["track"] != "")
        rows["track"] = rows["track"].mask(reused, rows["label"] + "/" + rows["track"])
    return rows


def from_names(rows: DataFrame, column: str, pattern: str) -> list[str]:
    advice = r"Give a regular expression with one group in brackets, such as '^(\d+)_' for 0017_03.jpg."
    try:
        expression = re.compile(pattern)
    except re.error as error:
        raise ValueError(f"The {column} pattern '{pattern}' is not valid: {error}. {advice}") from error
    if expression.groups != 1:
        raise ValueError(f"The {column} pattern '{pattern}' has {expression.groups} groups. {advice}")
    paths = rows["path"].tolist()
    found = [(match and match[1]) or "" for match in map(expression.search, map(os.path.basename, paths))]
    if not any(found):
        raise ValueError(f"The {column} pattern '{pattern}' matches no name, not {Path(paths[0]).name}. {advice}")
    notify(f"File names that the {column} pattern misses", (p for p, f in zip(paths, found, strict=True) if not f))
    given = rows[column].fillna("").tolist() if column in rows else [""] * len(rows)
    return [new or old for new, old in zip(found, given, strict=True)]


def survey(rows: DataFrame) -> tuple[DataFrame, dict[str, str]]:
    """The catalog of `rows`, and for each file that is left out the cause."""
    check_photo_count(len(rows), "The source")
    if (classes := rows["label"].nunique()) > MAX_CLASSES:
        raise ValueError(f"The source has {classes:,} classes; the limit is {MAX_CLASSES:,}. Use a coarser level.")
    rows = rows.reset_index(drop=True).astype({"path": str, "label": str})
    for column, default in _TEXT_DEFAULTS.items():
        rows[column] = rows[column].fillna(default).astype(str) if column in rows else default
    for column in _OPTIONAL:
        rows[column] = rows[column].astype(object).where(rows[column].notna(), None) if column in rows else None

    records, unreadable = fingerprint(rows["path"].tolist())
    readable = records["width"] > 0
    rows, records = rows[readable].reset_index(drop=True), records[readable]
    digests = np.array([digest.hex() for digest in records["digest"].tolist()], object)
    rows = rows.assign(digest=digests, width=records["width"].astype(int), height=records["height"].astype(int))
    rows["box"] = pd.Series(_usable_boxes(rows), dtype=object)

    hashes = records["hashes"].copy()
    hashes[rows["origin"] == "rendered"] = 0  # each is known to be a vehicle of its own, however alike two may look
    copies = near_duplicates(hashes, pd.factorize(rows["label"])[0]), namesakes(rows)
    rows["picture"] = _join(digests, *copies)
    rows["group"] = _join(digests, *copies, rows["track"].where(rows["track"] != ""))
    return rows, dict(sorted(unreadable.items()))


def _usable_boxes(rows: DataFrame) -> list[Any]:
    boxes, outside = rows["box"].tolist(), []
    for index, (width, height) in enumerate(rows[["width", "height"]].to_numpy().tolist()):
        if boxes[index] is not None and clamp_box(boxes[index], width, height) is None:
            outside.append(f"{rows['path'][index]}: {boxes[index]} in {width}x{height}")
            boxes[index] = None
    notify("Boxes that cover no pixel, for which the whole photo is used", outside)
    return boxes


def _join(digests: np.ndarray, *keys: Any) -> np.ndarray:
    """For each row, the least digest among the rows that it is linked to by equal digests or equal keys."""
    content, names = pd.factorize(digests, sort=True)
    first, second = [], []
    for key in keys:
        codes = pd.factorize(key)[0]
        members, codes = content[codes >= 0], codes[codes >= 0]
        first.append(members)
        second.append(members[np.unique(codes, return_index=True)[1]][codes])
    linked = components(len(names), np.concatenate(first), np.concatenate(second))
    return names[np.unique(linked, return_index=True)[1]][linked[content]]
