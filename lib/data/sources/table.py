"""A CSV of path and class, with optional domain, track, camera, box and split."""

import csv
import io
import math
import os
import re
import unicodedata
from collections.abc import Iterator
from functools import cache
from itertools import islice
from pathlib import Path
from typing import Any, TextIO

from charset_normalizer import from_path
from pandas import DataFrame

from lib.data.photos import check_photo_count
from lib.data.sources.layout import side_named

_CORNERS = ("x1", "y1", "x2", "y2")
# Each column's accepted headers, best first, in lower case and without spaces or punctuation.
_HEADERS = {
    "path": ("path", "filepath", "imagepath", "file", "filename", "image"),
    "label": ("class", "label", "classname"),
    "domain": ("domain",),
    "track": ("track", "trackid"),
    "camera": ("camera", "cameraid"),
    "split": ("split",),
    "box": ("box", "bbox"),
    "x1": ("x1", "xmin", "bboxx1"),
    "y1": ("y1", "ymin", "bboxy1"),
    "x2": ("x2", "xmax", "bboxx2"),
    "y2": ("y2", "ymax", "bboxy2"),
}
_TITLE_LINES = 30
# What Excel writes. With a second code page to choose from, a few short names are often misread, even in UTF-8.
_ENCODINGS = ["utf_8", "utf_16", "cp1252"]
# How databases and R write a missing value. A class may well be called NA, so this is for the optional columns.
_MISSING = {"", "na", "n/a", "#n/a", "nan", "null", "none", "-", "\\n"}


def read_table(file: Path, level: str | None = None) -> DataFrame:
    """Paths are relative to the CSV's folder. `level` names another column to take as the class."""
    # Paths and model names look messier than prose, and bytes that are valid Unicode are never that by chance.
    readings = from_path(file, cp_isolation=_ENCODINGS, threshold=0.4)
    if (text := min(readings, key=lambda reading: reading.encoding == "cp1252", default=None)) is None:
        raise ValueError(f"{file} is not text in an encoding that can be read. Save it as 'CSV UTF-8'.")
    try:
        rows = list(_rows(file, io.StringIO(str(text), newline=""), level))
    except csv.Error as error:
        raise ValueError(f"{file} is not a valid CSV ({error}). Look for a quotation mark left open.") from error
    if not rows:
        raise ValueError(f"{file} has a header but no rows. Add one row a photo.")
    table = DataFrame(rows, columns=["path", "label", "domain", "track", "camera", "split", "box"])

    @cache
    def names_in(folder: str) -> dict[str, str]:
        names = os.listdir(folder) if os.path.isdir(folder) and os.access(folder, os.R_OK) else []
        return {unicodedata.normalize("NFC", name): name for name in names}

    def on_disk(path: str) -> str:
        """Folders from a Mac spell their accents decomposed, and other systems take that for another name."""
        if path.isascii() or os.path.exists(path):
            return path
        folder, name = on_disk(os.path.dirname(path)), os.path.basename(path)
        return os.path.join(folder, names_in(folder).get(unicodedata.normalize("NFC", name), name))

    return table.assign(path=table["path"].map(on_disk))


def _rows(file: Path, text: TextIO, level: str | None) -> Iterator[tuple[Any, ...]]:
    title_lines, delimiter, header, columns = _find_header(file, text, level)
    reader = csv.reader(text, delimiter=delimiter, skipinitialspace=True)
    folder, next_line = str(file.parent), title_lines + 2
    for count, raw in enumerate(reader, 1):
        line, next_line = next_line, title_lines + 2 + reader.line_num
        cells = [cell.strip() for cell in raw]
        if not any(cells) or cells == header:
            continue
        check_photo_count(count, file)
        try:
            if any(cells[len(header) :]):
                raise ValueError(f"it has more cells than the header. Put quotes around text with a {delimiter!r}")
            yield _row({name: cells[index] if index < len(cells) else "" for name, index in columns.items()}, folder)
        except ValueError as error:
            raise ValueError(f"{file}, line {line}: {error}.") from error


def _find_header(file: Path, text: TextIO, level: str | None) -> tuple[int, str, list[str], dict[str, int]]:
    """Read up to the first line that names a path and a class column under some delimiter."""
    headers = _HEADERS | ({"label": (_plain(level),)} if level else {})
    for number, line in enumerate(islice(text, _TITLE_LINES)):
        for delimiter in ",;\t|":
            cells = [cell.strip() for cell in next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))]
            names = [_plain(cell) for cell in cells]
            columns = {
                column: names.index(present[0])
                for column, accepted in headers.items()
                if (present := [name for name in accepted if name in names])
            }
            if not {"path", "label"} <= columns.keys():
                continue
            if twice := [cells[index] for index in columns.values() if names.count(names[index]) > 1]:
                raise ValueError(f"{file} has two columns called {twice[0]!r}. Rename or remove one.")
            if 0 < len(absent := [corner for corner in _CORNERS if corner not in columns]) < 4:
                raise ValueError(f"{file} has no column {absent[0]!r}. A box needs x1, y1, x2 and y2.")
            return number, delimiter, cells, columns
    raise ValueError(
        f"{file} has no header with the columns 'path' and {level or 'class'!r} in its first {_TITLE_LINES} lines. "
        "Start it with a line such as: path,class (or pass the name of the class column as level)."
    )


def _plain(header: str) -> str:
    return re.sub(r"[\W_]", "", header).lower()


def _row(cells: dict[str, str], folder: str) -> tuple[Any, ...]:
    path, label = cells.pop("path"), cells.pop("label").replace("\N{NO-BREAK SPACE}", " ")
    if not path or not label:
        raise ValueError(f"the {'class of ' + repr(path) if path else 'path'} is empty. Fill it in or remove the row")
    if re.search(r"[\r\n\0]", path + label):
        raise ValueError("the path or class holds a line break or a NUL. Look for a quotation mark left open")
    given = {name: cell for name, cell in cells.items() if cell.lower() not in _MISSING}
    domain, side = given.get("domain", "web").lower(), side_named(given["split"]) if "split" in given else ""
    if domain not in ("web", "surveillance"):
        raise ValueError(f"the domain is {given['domain']!r}. Write web or surveillance")
    if "split" in given and not side:
        raise ValueError(f"the split is {given['split']!r}. Write train, val or test")
    if given.keys() & _CORNERS:
        edges = [cells[corner] or "(empty)" for corner in _CORNERS]
    else:
        edges = re.findall(r"[^\s,;()\[\]]+", given.get("box", ""))
    path = os.path.normpath(os.path.join(folder, os.path.expanduser(path.replace("\\", "/"))))
    # pandas writes whole numbers as 7.0 once a column has a gap, and 7 and 7.0 must stay one track.
    track, camera = (re.sub(r"^(\d+)[.,]0$", r"\1", given.get(name, "")) for name in ("track", "camera"))
    return path, label, domain, track, camera, side, _box(edges)


def _box(edges: list[str]) -> tuple[float, ...] | None:
    if not edges:
        return None
    shown = f"the box is {' '.join(edges)!r}"
    if any(re.fullmatch(r"[1-9]\d?,\d{3}", edge) for edge in edges):
        raise ValueError(f"{shown}, where a comma could mark thousands or decimals. Write plain numbers")
    try:
        x1, y1, x2, y2 = box = tuple(float(edge.replace(",", ".")) for edge in edges)
    except ValueError:
        raise ValueError(f"{shown}. Write four numbers, without thousands marks: x1 y1 x2 y2") from None
    if not (all(map(math.isfinite, box)) and x1 < x2 and y1 < y2):
        raise ValueError(f"{shown}. Write the corners x1 y1 x2 y2, with x1 < x2 and y1 < y2, not a width and height")
    if max(box) <= 1:
        raise ValueError(f"{shown}. Write pixels, not shares of the photo")
    return box
