"""The one way to find photos and to decode them, and the limits on what is accepted."""

import io
import math
import os
import struct
import warnings
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import BinaryIO

import numpy as np
import torch
from PIL import ExifTags, Image
from torch import Tensor

MAX_PIXELS = 120_000_000
MAX_PHOTOS = 1_000_000
MAX_CLASSES = 20_000

# Pillow's own guard starts below a 108-megapixel phone photo, and only warns of what `_decode` refuses.
Image.MAX_IMAGE_PIXELS = MAX_PIXELS
warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)
Image.init()

# Naming the formats keeps a mislabelled file away from decoders such as EPS, which starts another program.
_FORMATS = tuple(name for name in ("JPEG", "PNG", "WEBP", "BMP", "TIFF", "GIF", "PPM", "AVIF") if name in Image.OPEN)
_SUFFIXES = (
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".mpo", ".png", ".webp", ".bmp", ".tif", ".tiff", ".gif", ".ppm", ".pgm"),
    # Pictures that may not decode are listed too, so that they are named instead of being missed.
    *(".avif", ".heic", ".heif", ".hif", ".jxl", ".jp2", ".psd", ".svg", ".tga", ".exr", ".mov", ".mp4", ".avi"),
    *(".dng", ".raw", ".cr2", ".cr3", ".nef", ".arw", ".orf", ".raf", ".rw2"),
)
_JUNK_FOLDERS = {"__MACOSX", "__pycache__", "@eaDir", "$RECYCLE.BIN"}
_UPRIGHT = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
_SIDEWAYS = (5, 6, 7, 8)
_TOO_LARGE = f"larger than the limit of {MAX_PIXELS // 10**6} megapixels; scale it down"


def read_photo(
    source: str | Path | bytes, box: Sequence[float] | None = None, at_least: tuple[int, int] | None = None
) -> Tensor:
    """An upright uint8 RGB tensor, 3 x H x W, cropped to `box` (x1, y1, x2, y2, clamped to the photo).

    With `at_least` = (height, width), a JPEG may be decoded at 1/2, 1/4 or 1/8 of its size, as long as the result
    stays twice that large. A file that cannot be decoded raises a ValueError that names it.
    """
    with io.BytesIO(source) if isinstance(source, bytes) else open(source, "rb") as file:
        try:
            image, _ = decode(file, box, at_least)
        except ValueError as error:
            raise ValueError(f"{'The photo' if isinstance(source, bytes) else source}: {error}") from error
    # The colours stay interleaved in memory, which spares a copy here and another in each resize.
    return torch.from_numpy(np.array(image)).permute(2, 0, 1)


def decode(
    file: BinaryIO, box: Sequence[float] | None = None, at_least: tuple[int, int] | None = None
) -> tuple[Image.Image, tuple[int, int]]:
    """`read_photo` as a Pillow image, with the (width, height) of the whole upright photo. Errors give the cause."""
    try:
        image, (width, height), shrink = _decode(file, box, at_least)
    except Image.DecompressionBombError as error:
        raise ValueError(_TOO_LARGE) from error
    except Image.UnidentifiedImageError as error:
        if file.seek(0, os.SEEK_END) == 0:
            raise ValueError("an empty file; copy it again") from error
        raise ValueError("damaged, or in a format that cannot be read; convert it to JPEG or PNG") from error
    except (OSError, SyntaxError, EOFError, IndexError, TypeError, RuntimeError, struct.error) as error:
        raise ValueError(f"cut off or damaged ({error}); copy it again") from error
    if box is not None:
        x1, y1, x2, y2 = (edge / shrink for edge in _inside(box, width, height))
        image = image.crop((math.floor(x1), math.floor(y1), math.ceil(x2), math.ceil(y2)))
    return _rgb(image), (width, height)


def _decode(
    file: BinaryIO, box: Sequence[float] | None, at_least: tuple[int, int] | None
) -> tuple[Image.Image, tuple[int, int], int]:
    image: Image.Image = Image.open(file, formats=_FORMATS)
    if image.width * image.height > MAX_PIXELS:
        raise ValueError(_TOO_LARGE)
    is_jpeg = image.format in ("JPEG", "MPO")
    if not is_jpeg:
        image.load()  # PNG may keep its EXIF after the pixels, and TIFF turns itself upright as it loads.
    orientation = image.getexif().get(ExifTags.Base.Orientation)
    width, height = image.size[::-1] if orientation in _SIDEWAYS else image.size
    shrink = 1
    if is_jpeg and at_least:
        x1, y1, x2, y2 = (0, 0, width, height) if box is None else _inside(box, width, height)
        room = int(min((y2 - y1) / at_least[0], (x2 - x1) / at_least[1]) / 2)
        stored_width = image.width
        if room > 1 and (draft := image.draft(None, (image.width // room, image.height // room))):
            shrink = round(stored_width / draft[1][2])
    image.load()
    return image.transpose(_UPRIGHT[orientation]) if orientation in _UPRIGHT else image, (width, height), shrink


def clamp_box(box: Sequence[float], width: int, height: int) -> tuple[float, float, float, float] | None:
    """The part of `box` that lies in the photo, or None if that has no area."""
    x1, y1, x2, y2 = max(box[0], 0), max(box[1], 0), min(box[2], width), min(box[3], height)
    return (x1, y1, x2, y2) if x1 < x2 and y1 < y2 else None


def _inside(box: Sequence[float], width: int, height: int) -> tuple[float, float, float, float]:
    if (clamped := clamp_box(box, width, height)) is None:
        raise ValueError(f"the box {tuple(box)} covers none of its {width}x{height} pixels; give x1, y1, x2, y2")
    return clamped


def _rgb(image: Image.Image) -> Image.Image:
    if image.mode == "F":
        raise ValueError("floating-point pixels have no fixed range; save it with 8 or 16 bits a channel")
    if image.mode.startswith("I"):
        # Pillow's own conversion clips 16-bit grey at 255, which leaves a white picture.
        image = Image.fromarray((np.asarray(image).clip(0, 65535) >> 8).astype(np.uint8))
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image if image.mode == "RGB" else image.convert("RGB")


def find_photos(paths: Iterable[str | Path]) -> list[str]:
    """Files as given, and the photos below each folder in sorted order. Hidden and system files are skipped."""
    found: list[str] = []
    for path in map(os.path.expanduser, paths):
        if not os.path.exists(path):
            raise FileNotFoundError(f"{path} does not exist. Give a photo or a folder of photos.")
        if os.path.isdir(path):
            for photo in _walk(path, ()):
                found.append(photo)
                check_photo_count(len(found), path)
        elif not os.path.basename(path).startswith("._") and os.path.basename(path) not in (".DS_Store", "Thumbs.db"):
            found.append(path)
    return found


def _walk(folder: str, ancestors: tuple[os.stat_result, ...]) -> Iterator[str]:
    here = os.stat(folder)
    if any(os.path.samestat(here, ancestor) for ancestor in ancestors):
        return  # A link back up the tree.
    with os.scandir(folder) as scan:
        entries = sorted((entry for entry in scan if not entry.name.startswith(".")), key=lambda entry: entry.name)
    for entry in entries:
        if entry.is_dir():
            if entry.name not in _JUNK_FOLDERS:
                yield from _walk(entry.path, (*ancestors, here))
        elif entry.name.lower().endswith(_SUFFIXES):
            yield entry.path


def check_photo_count(count: int, source: str | Path) -> None:
    """Readers call this as they go, so that an oversized source is refused before it is held in memory."""
    if count > MAX_PHOTOS:
        raise ValueError(f"{source} has more than the limit of {MAX_PHOTOS:,} photos. Use a part of it.")
