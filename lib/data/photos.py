"""The one way to find photos and to read them."""

import io
import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np
import torch
import xxhash
from PIL import Image
from torch import Tensor

from lib.data.decoding import VIDEOS, Corners, Size, decode
from lib.data.notices import notify

MAX_PHOTOS = 1_000_000
NO_MEMORY = "too large for the memory that is free; scale it down"

_SUFFIXES = (
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".mpo", ".png", ".webp", ".bmp", ".tif", ".tiff", ".gif", ".ppm", ".pgm"),
    # Pictures that may not decode are listed too, so that they are named instead of being missed.
    *(".avif", ".heic", ".heif", ".hif", ".jxl", ".jp2", ".psd", ".svg", ".tga", ".exr", *VIDEOS),
    *(".dng", ".raw", ".cr2", ".cr3", ".nef", ".arw", ".orf", ".raf", ".rw2"),
)
_JUNK = re.compile(r"\..*|__MACOSX|__pycache__|@eaDir|@__thumb|Thumbs\.db")
_DRIVES_OWN = re.compile(
    r"[#@$]?recycle[dr]?([ .]bin)?|[#~@](recently-)?snapshots?|@tmp|@sharebin|trash(box)?|lost\+found|lost\.dir"
    r"|found\.\d+|system volume information|network trash folder|temporary items",
    re.IGNORECASE,
)


def read_photo(
    source: str | Path | bytes | Image.Image | np.ndarray | Tensor,
    box: Corners | None = None,
    at_least: Size | None = None,
    digest: str | None = None,
) -> Tensor:
    """An upright uint8 RGB tensor, 3 x H x W, cropped to `box` (x1, y1, x2, y2, clamped to the photo).

    With `at_least` = (height, width), a JPEG file may be decoded at 1/2, 1/4 or 1/8 of its size, as long as the result
    stays twice that large. A file that cannot be decoded, or no longer has the catalog's `digest`, raises a ValueError
    that names it.
    """
    name = source if isinstance(source, str | Path) else "The photo"
    try:
        if not isinstance(source, str | Path | bytes):
            image, _ = decode(_as_image(source), box)
        else:
            with io.BytesIO(source) if isinstance(source, bytes) else open(source, "rb") as file:
                # The bytes that were compared are the ones decoded, even if the file changes in between.
                if digest and xxhash.xxh3_128_hexdigest(content := file.read()) != digest:
                    raise ValueError("changed since the source was read; read the source again (rerun the set-up cell)")
                image, _ = decode(io.BytesIO(content) if digest else file, box, at_least)
        # The colours stay interleaved in memory, which spares a copy here and another in each resize.
        return torch.from_numpy(np.array(image)).permute(2, 0, 1)
    except (ValueError, MemoryError) as error:
        raise ValueError(f"{name}: {NO_MEMORY if isinstance(error, MemoryError) else error}") from error


def _as_image(source: object) -> Image.Image:
    if isinstance(source, Image.Image):
        if getattr(source, "tile", None) and not getattr(source, "fp", None):
            raise ValueError("its file was closed before it was read; give its path, or call its load() in time")
        return source
    given = type(source).__name__
    if isinstance(source, np.ndarray | Tensor):
        given += f" of {source.dtype}, shaped {tuple(source.shape)}"
    if isinstance(source, Tensor) and source.dtype == torch.uint8 and source.ndim == 3 and len(source) == 3:
        source = source.permute(1, 2, 0).cpu().numpy()
    match source:
        case np.ndarray(dtype=np.uint8, shape=(_, _) | (_, _, 3 | 4)) if source.size:
            return Image.fromarray(source)
    raise ValueError(
        "give a path, a file's bytes, a PIL image, a uint8 array of H x W, H x W x 3 (RGB) or H x W x 4 (RGBA), "
        f"or a uint8 tensor of 3 x H x W, not this {given}"
    )


def find_photos(paths: Iterable[str | Path]) -> list[str]:
    """Files as given, and the photos below each folder in sorted order. Hidden and system files are skipped."""
    found: list[str] = []
    skipped: list[str] = []
    for path in map(os.path.expanduser, paths):
        if not os.path.exists(path):
            raise FileNotFoundError(f"{path} does not exist. Give a photo or a folder of photos.")
        if os.path.isdir(path):
            for photo in _walk(path, (), skipped):
                found.append(photo)
                check_photo_count(len(found), path)
        elif not os.path.basename(path).startswith("._") and os.path.basename(path) not in (".DS_Store", "Thumbs.db"):
            found.append(path)
    notify("Folders left out", skipped)
    return found


def _walk(folder: str, ancestors: tuple[os.stat_result, ...], skipped: list[str]) -> Iterator[str]:
    here = os.stat(folder)
    if any(os.path.samestat(here, ancestor) for ancestor in ancestors):
        return  # A link back up the tree.
    with os.scandir(folder) as scan:
        entries = {entry.name: entry for entry in scan if not _JUNK.fullmatch(entry.name)}
    if ancestors and "study.json" in entries:
        skipped.append(f"{folder}: the kit's own results")
        return
    for name, entry in sorted(entries.items()):
        try:
            if not entry.is_dir():
                if name.lower().endswith(_SUFFIXES):
                    yield entry.path
            elif _DRIVES_OWN.fullmatch(name):
                skipped.append(f"{entry.path}: the drive's own folder")
            else:
                yield from _walk(entry.path, (*ancestors, here), skipped)
        except OSError as error:
            skipped.append(f"{entry.path}: {error.strerror}")


def check_photo_count(count: int, source: str | Path) -> None:
    """Readers call this as they go, so that an oversized source is refused before it is held in memory."""
    if count > MAX_PHOTOS:
        raise ValueError(f"{source} has more than the limit of {MAX_PHOTOS:,} photos. Use a part of it.")
