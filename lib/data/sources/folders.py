"""A folder per class: flat or nested as make/model, with or without folders for the split and for tracks."""

import os
import re
from collections import Counter, defaultdict
from pathlib import Path

from pandas import DataFrame

from lib.data.notices import listing, notify
from lib.data.photos import find_photos
from lib.data.sources.layout import LAYOUTS, SIDES, side_named

Names = tuple[str, ...]
# Which of a photo's folders name its class.
_LEVELS = {"make": slice(1), "model": slice(2), "all": slice(None), "last": slice(-1, None), "track": slice(-1)}
_EDITION = re.compile(r"(19|20)\d\d(\W+((19|20)?\d\d)?)?|(mk|gen|model)\W?[\divx]+|unknown", re.IGNORECASE)
_PLATE = re.compile(r"(?=.*\d\D*\d)(?!.*(19|20)\d\d$)[a-z\d-]{7,}")


def read_folders(root: Path, level: str | None = None) -> DataFrame:
    """A class is named by its folders, or those of them that `level` picks, joined with spaces."""
    if level is not None and level not in _LEVELS:
        raise ValueError(f"For folders, level is one of {', '.join(map(repr, _LEVELS))}, not {level!r}.")
    paths = find_photos([root])
    if garbled := [ascii(path) for path in paths if path.encode(errors="replace").decode() != path]:
        raise ValueError(f"These file names are not UTF-8. Rename them:{listing(garbled)}")
    folders = [path.rpartition(os.sep)[0] for path in paths]
    parts = {folder: Path(folder).relative_to(root).parts for folder in set(folders)}
    placed = _without_sides({names for names in parts.values() if "results" not in names})
    if not placed:
        raise ValueError(f"{root} holds {'photos, but no class folders' if paths else 'no photos'}. {LAYOUTS}")
    classes = {names for names, _ in placed.values()}
    nested = {names for names in classes if len(names) > 1}
    if level in (None, "track"):
        _refuse_doubtful(root, {names[:-1] or names for names in classes} if level else classes)

    places, uses = {}, Counter(names[-1] for names in nested)
    for folder in (folder for folder in parts if parts[folder] in placed):
        (names, side), track = placed[parts[folder]], ""
        if level == "track" and names in nested:
            # An id that several classes use is a count that starts again, so it may do that in each split folder too.
            track = names[-1] if uses[names[-1]] == 1 else "/".join(parts[folder])
        places[folder] = (" ".join(names[_LEVELS[level or "all"]] or names), side, track)
    photos = list(zip(paths, folders, strict=True))
    notify("Left out, because they are in no class folder", (path for path, folder in photos if folder not in places))
    rows = [(path, *places[folder]) for path, folder in photos if folder in places]
    return DataFrame(rows, columns=["path", "label", "split", "track"])


def _without_sides(folders: set[Names]) -> dict[Names, tuple[Names, str]]:
    """For each folder of photos that has a class, the names that are left for that class, and its side."""
    children = defaultdict(set)
    for names in folders:
        for depth, name in enumerate(names):
            children[names[:depth]].add(name)
    sides: dict[Names, str] = {}
    for parent, names_here in sorted(children.items()):
        named = {name: side for name in names_here if (side := side_named(name, loosely=True))}
        for name, side in named.items():
            # Beside "bus" and "car", a lone "train" is a class, unless it holds those classes or is the only folder.
            others = names_here - {name}
            is_class = side == "train" and others and not others & children.get((*parent, name), set())
            if len(set(named.values())) > 1 or (side_named(name) and not is_class) or sides.get(parent) == side:
                sides[*parent, name] = side
    guessed = {f"{path[-1]}: {side}" for path, side in sides.items() if path[-1].lower() not in SIDES}
    notify("Folders taken for sides of the split; rename any that is not", sorted(guessed))

    # Archives unpack into wrapping folders. Those above the split folders are no part of a class's name.
    shared = os.path.commonprefix([names for names in folders if names and names not in children]) or ()
    above = (path[:-1] for path in sides if path in children and path[:-1] == shared[: len(path) - 1])
    wrapper = min(above, default=())
    has_train = any(side == "train" and path in children and path[:-1] == wrapper for path, side in sides.items())
    placed = {}
    for names in folders:
        found = [sides.get(names[: depth + 1], "") for depth in range(len(names))]
        rest = tuple(name for name, side in zip(names, found, strict=True) if not side)[len(wrapper) :]
        side = next(filter(None, reversed(found)), "")
        if rest and (side or not has_train):
            placed[names] = (rest, side)
    return placed


def _refuse_doubtful(root: Path, classes: set[Names]) -> None:
    """Nested folders are read as make and model, which would make a class of each track, or of each copy of a class."""
    models = {(names[0], *(name for name in names[1:] if not _EDITION.fullmatch(name))) for names in classes}
    tracks = "give level='track' (--level track)"
    if _are_ids([names for names in classes if len(names) > 1 and not _EDITION.fullmatch(names[-1])]):
        doubt = f"which look like one folder a vehicle, and each would become a class. If they are, {tracks}"
    elif any(_repeat(models, cut) for cut in (-1, *range(1, max(map(len, models))))):
        doubt = (
            "with the same names in several places, so a class would count several times. If the outer folders are a "
            f"split, call them train, val and test. If the inner ones are vehicles, {tracks}"
        )
    else:
        return
    raise ValueError(
        f"{root} has folders such as {'/'.join(min(classes))} and {'/'.join(max(classes))}, {doubt}. Otherwise say "
        "what names a class: level='make' (the first folder), 'last' (the last) or 'all' (all together)."
    )


def _repeat(classes: set[Names], cut: int) -> bool:
    """Whether most of what lies below the depth `cut` is found again in most of the folders above it."""
    outer, inner = {names[:cut] for names in classes}, Counter(names[cut:] for names in classes if names[cut:])
    repeated = [count for count in inner.values() if count > max(1, len(outer) / 2)]
    return len(repeated) > 1 and sum(repeated) > len(classes) / 2


def _are_ids(nested: list[Names]) -> bool:
    """Whether nearly all last folders are one word with a number, or number plates. Makes name their models freely."""
    if not 1 < len({names[:-1] for names in nested}) < len(nested):
        return False
    last = [re.sub(rf"^{re.escape(names[-2].lower())}[ _-]*(?=\d)", "", names[-1].lower()) for names in nested]
    shapes = Counter("plate #" if _PLATE.fullmatch(name) else re.sub(r"\d+", "#", name) for name in last)
    shape, count = shapes.most_common(1)[0]
    if shape == "#" and len(numbers := {int(name) for name in last if re.fullmatch(r"[1-9]\d{,3}", name)}) == count:
        # A few scattered numbers are Peugeot/208 and Fiat/500.
        return count > 0.8 * len(last) and (count > 12 or sum(n + 1 in numbers for n in numbers) > count / 3)
    return "#" in shape and count > 0.8 * len(last)
