"""Sources of photos, recognised from their layout. A reader returns one row a photo and opens none of them."""

import os
from pathlib import Path

from pandas import DataFrame

LAYOUTS = """A source is one of:
  a folder per class     FOLDER/<class>/*.jpg, or nested: FOLDER/<make>/<model>/*.jpg
  the same, split        FOLDER/{train,val,test}/<class>/*.jpg
  a CSV file             with the columns path and class, and optionally domain, track, camera, box, split
  a public data set      CompCars, BoxCars or Stanford Cars as unpacked, or hf:owner/name
  the built-in set       rendered"""

SIDES = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validation"), "val"),
    **dict.fromkeys(("test", "testing"), "test"),
}


def list_source(source: str | Path, level: str | None = None) -> DataFrame:
    """The rows of `source`: `path`, `label` and whatever else it knows. `level` says what counts as a class."""
    # Imported here because the readers import this package, and so that each loads only when it is needed.
    from lib.data.sources.folders import read_folders
    from lib.data.sources.table import read_table

    if not isinstance(source, str | Path) or not source:
        raise ValueError(f"{source!r} is not a path or the name of a source. {LAYOUTS}")
    name = os.path.expanduser(source)
    kind, _, size = name.partition(":")
    if kind == "rendered":
        from lib.data.render import rendered_set

        if level is not None:
            raise ValueError(f"The rendered set has one level of classes. Leave out level={level!r}.")
        return rendered_set(size) if size else rendered_set()

    from lib.data.sources.public import read_public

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
