"""Recognise a public data set from its layout, and hand it to its reader."""

from pathlib import Path

from pandas import DataFrame

from lib.data.sources import boxcars, compcars, hub, stanford

LEVELS = (*boxcars.LEVELS, compcars.CROPPED)


def read_public(source: str, level: str | None) -> DataFrame | None:
    """The photos of the public data set at `source`, or None if it is not one.

    `level` picks one of BoxCars' splits, or CompCars' boxes ("cropped"). A set that lacks the choice ignores it,
    so that one setting serves a study of two sources.
    """
    if level and level not in LEVELS:
        raise ValueError(f"There is no level {level!r}. Choose one of {', '.join(LEVELS)}.")
    if source.startswith(hub.PREFIX):
        return hub.read_hub(source)
    folder = Path(source).expanduser().absolute()
    if not folder.is_dir():
        return None
    photos = compcars.read_compcars(folder, level)
    if photos is None:
        photos = boxcars.read_boxcars(folder, level)
    if photos is None:
        photos = stanford.read_stanford(folder)
    return photos
