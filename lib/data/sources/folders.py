"""A folder per class: flat, nested as make/model, and either of these below train/val/test."""

import os
from pathlib import Path

from pandas import DataFrame

from lib.data.notices import listing, notify
from lib.data.photos import find_photos
from lib.data.sources.names import LAYOUTS, SIDES

_DEPTHS = {None: None, "make": 1, "model": 2}


def read_folders(root: Path, level: str | None = None) -> DataFrame:
    """A class is named by its folders, joined with spaces; `level` "make" keeps the first and "model" the first two."""
    if level not in _DEPTHS:
        raise ValueError(f"For folders, level is 'make' (the first folder) or 'model' (the first two), not {level!r}.")
    paths = find_photos([root])
    if garbled := [ascii(path) for path in paths if path.encode(errors="replace").decode() != path]:
        raise ValueError(f"These file names are not UTF-8. Rename them:{listing(garbled)}")
    folders = [path.rpartition(os.sep)[0] for path in paths]
    parts = {folder: Path(folder).relative_to(root).parts for folder in set(folders)}
    depth = _side_depth([names for names in parts.values() if names])

    places = {}
    for folder, names in parts.items():
        side = ""
        if depth is not None:
            side = SIDES.get(names[depth].lower(), "") if len(names) > max(depth, 0) else ""
            names = (names[:-1] if depth == -1 else names[depth + 1 :]) if side else ()
        if names:
            places[folder] = (" ".join(names[: _DEPTHS[level]]), side)
    if not places:
        found = "photos, but no class folders" if paths else "no photos"
        raise ValueError(f"{root} holds {found}. {LAYOUTS}")
    photos = list(zip(paths, folders, strict=True))
    notify("Left out, because they are in no class folder", (path for path, folder in photos if folder not in places))
    rows = [(path, *places[folder]) for path, folder in photos if folder in places]
    return DataFrame(rows, columns=["path", "label", "split"])


def _side_depth(folders: list[tuple[str, ...]]) -> int | None:
    """Which folder of each path is train, val or test: -1 for the last, None if there is no such level."""
    # Archives unpack into wrapping folders, so look below those that every photo shares.
    for depth in range(max(map(len, folders), default=0)):
        here = {names[depth] for names in folders if len(names) > depth}
        above_classes = {names[depth].lower() for names in folders if len(names) > depth + 1} & SIDES.keys()
        # Beside "bus" and "car", a lone "train" is a class.
        if len(above_classes) > 1 or (above_classes and all(name.lower() in SIDES for name in here)):
            return depth
        if len(here) > 1:
            break
    return -1 if folders and all(names[-1].lower() in SIDES for names in folders) else None
