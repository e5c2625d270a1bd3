"""Sources of photos, recognised from their layout. A reader returns one row a photo and opens none of them."""

import os
from pathlib import Path

from pandas import DataFrame

from lib.data.render import rendered_set
from lib.data.sources.folders import read_folders
from lib.data.sources.names import LAYOUTS
from lib.data.sources.public import read_public
from lib.data.sources.table import read_table


def list_source(source: str | Path, level: str | None = None) -> DataFrame:
    """The rows of `source`: `path`, `label` and whatever else it knows. `level` says what counts as a class."""
    if not isinstance(source, str | Path) or not source:
        raise ValueError(f"{source!r} is not a path or the name of a source. {LAYOUTS}")
    name = os.path.expanduser(source)
    kind, _, size = name.partition(":")
    if kind == "rendered":
        if level is not None:
            raise ValueError(f"The rendered set has one level of classes. Leave out level={level!r}.")
        return rendered_set(size) if size else rendered_set()

    if (rows := read_public(name, level)) is not None:
        return rows
    path = Path(os.path.abspath(name))
    if path.is_dir():
        return read_folders(path, level)
    if not path.exists():
        raise FileNotFoundError(f"{path} does not exist. {LAYOUTS}")
    if path.suffix.lower() not in (".csv", ".tsv", ".txt"):
        raise ValueError(f"{path} is not a folder or a CSV file. Unpack an archive; save a workbook as CSV. {LAYOUTS}")
    return read_table(path, level)
