"""Recognise a public data set from its layout, and hand it to its reader."""

from pathlib import Path

from pandas import DataFrame

from lib.data.sources import boxcars, compcars, hub, stanford
from lib.data.sources.layout import check_level


def read_public(source: str, level: str | None) -> DataFrame | None:
    """The photos of the public data set at `source`, or None if it is not one.

    `level` picks one of BoxCars' splits, or CompCars' boxes ("cropped").
    """
    if source.startswith(hub.PREFIX):
        check_level(source, level)
        return hub.read_hub(source)
    folder = Path(source).expanduser().absolute()
    if not folder.is_dir():
        return None
    photos = compcars.read_compcars(folder, level)
    if photos is None:
        photos = boxcars.read_boxcars(folder, level)
    if photos is None and (photos := stanford.read_stanford(folder)) is not None:
        check_level("Stanford Cars", level)
    return photos
