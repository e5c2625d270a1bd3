"""Sources of photos, recognised from their layout. A reader returns one row a photo and opens none of them."""

import os
import unicodedata
from pathlib import Path

from pandas import DataFrame

from lib.data.decoding import A_VIDEO, VIDEOS
from lib.data.render import rendered_set
from lib.data.sources import boxcars, compcars, hub, stanford
from lib.data.sources.folders import read_folders
from lib.data.sources.layout import LAYOUTS, check_level
from lib.data.sources.table import read_table


def list_source(source: str | Path, level: str | None = None) -> DataFrame:
    """The rows of `source`: `path`, `label` and whatever else it knows. `level` says what counts as a class."""
    if not isinstance(source, str | Path) or not source:
        raise ValueError(f"{source!r} is not a path or the name of a source. {LAYOUTS}")
    rows = _read(os.path.expanduser(source), level)
    # A Mac writes Š as an S and an accent, which nobody can type as a class's name.
    composed = {label: unicodedata.normalize("NFC", label) for label in rows["label"].unique()}
    return rows.assign(label=rows["label"].map(composed))


def _read(name: str, level: str | None) -> DataFrame:
    kind, _, size = name.partition(":")
    if kind == "rendered":
        check_level("the rendered set", level)
        return rendered_set(size) if size else rendered_set()
    if name.startswith(hub.PREFIX):
        check_level(name, level)
        return hub.read_hub(name)
    path = Path(os.path.abspath(name))
    if path.is_dir():
        for read_public in (compcars.read_compcars, boxcars.read_boxcars, stanford.read_stanford):
            if (rows := read_public(path, level)) is not None:
                return rows
        return read_folders(path, level)
    if not path.exists():
        raise FileNotFoundError(f"{path} does not exist. {LAYOUTS}")
    if path.suffix.lower() in VIDEOS:
        raise ValueError(f"{path} is {A_VIDEO}\n{LAYOUTS}")
    if path.suffix.lower() not in (".csv", ".tsv", ".txt"):
        raise ValueError(f"{path} is not a folder or a CSV file. Unpack an archive; save a workbook as CSV. {LAYOUTS}")
    return read_table(path, level)
