"""From a picture file of any ordinary kind to upright 8-bit RGB. A failure is a ValueError that gives the cause."""

import io
import math
import re
import struct
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any, BinaryIO

import numpy as np
from PIL import ExifTags, Image

MAX_PIXELS = 120_000_000
VIDEOS = (".mov", ".mp4", ".m4v", ".avi", ".mkv", ".webm", ".wmv", ".mpg", ".mpeg", ".mts", ".3gp")
A_VIDEO = "a video; save its frames as photos, for example with: ffmpeg -i VIDEO -r 1 %04d.jpg"

# Naming the formats keeps a mislabelled file away from decoders such as EPS, which starts another program.
_FORMATS = ("JPEG", "PNG", "WEBP", "BMP", "TIFF", "GIF", "PPM", "AVIF")
_VIDEO_START = re.compile(rb"....ftyp(isom|mp4|qt|M4V|3gp)|RIFF....AVI |\x1aE\xdf\xa3", re.DOTALL)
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
_DAMAGE = (OSError, SyntaxError, EOFError, IndexError, TypeError, RuntimeError, struct.error)
Corners = Sequence[float]
Size = tuple[int, int]


class _Limit(int):
    """Pillow warns above its limit and refuses above twice that. Twice this one is itself, so it only refuses."""

    def __rmul__(self, factor: int) -> int:
        return int(self)


_limits_lock = threading.Lock()
_former_limits: list[int | None] = []


@contextmanager
def _our_limit() -> Iterator[None]:
    """Pillow's limit is a global, and lies below a 108-megapixel phone photo. The last thread to leave restores it."""
    with _limits_lock:
        _former_limits.append(Image.MAX_IMAGE_PIXELS)
        Image.MAX_IMAGE_PIXELS = _Limit(MAX_PIXELS)
    try:
        yield
    finally:
        with _limits_lock:
            Image.MAX_IMAGE_PIXELS = _former_limits.pop()


def decode(
    file: BinaryIO | Image.Image, box: Corners | None = None, at_least: Size | None = None
) -> tuple[Image.Image, Size]:
    """`read_photo` as a Pillow image, with the (width, height) of the whole upright photo."""
    try:
        with _our_limit():
            if isinstance(file, Image.Image):
                return _upright(file, box, None)  # A draft would shrink the caller's own image.
            try:
                return _upright(_open(file), box, at_least)
            except _DAMAGE as error:
                return _upright(_mended_jpeg(file, error), box, at_least)
    except Image.DecompressionBombError as error:
        raise ValueError(f"larger than the limit of {MAX_PIXELS // 10**6} megapixels; scale it down") from error
    except _DAMAGE as error:
        raise ValueError(f"cut off or damaged ({error}); copy it again") from error


def _open(file: BinaryIO) -> Image.Image:
    Image.init()
    image = Image.open(file, formats=[name for name in _FORMATS if name in Image.OPEN])
    if image.format == "PNG" and image.tile and image.tile[0].args == "RGB;16B" and np.asarray(image).max() < 64:
        # Pillow keeps only the high bytes of 16-bit colour. Read with the other byte order, it keeps the low ones.
        low = Image.open(file, formats=["PNG"])
        low.tile = [low.tile[0]._replace(args="RGB;16L")]
        image.paste(_eight_bits(np.asarray(image, np.uint16) << 8 | np.asarray(low)))
    return image


def _mended_jpeg(file: BinaryIO, error: Exception) -> Image.Image:
    """A JPEG whose pixels are whole, without the metadata or the ending that Pillow stumbled on."""
    file.seek(0)
    if not (start := file.read(16)):
        raise ValueError("an empty file; copy it again") from error
    if _VIDEO_START.match(start) or str(getattr(file, "name", "")).lower().endswith(VIDEOS):
        raise ValueError(A_VIDEO) from error
    if not start.startswith(b"\xff\xd8"):
        if isinstance(error, Image.UnidentifiedImageError):
            raise ValueError("damaged, or in a format that cannot be read; convert it to JPEG or PNG") from error
        raise error
    data, kept, at = start + file.read(), start[:2], 2
    while re.match(rb"\xff[\xe0-\xef\xfe]", data[at : at + 2]):
        segment = data[at : at + 2 + int.from_bytes(data[at + 2 : at + 4])]
        if segment[1] in (0xE1, 0xEE):  # EXIF has the rotation, and Adobe's segment the colour space.
            kept += segment
        at += len(segment)
    data = kept + data[at:].rstrip(b"\xff")
    # The decoder makes up pixels that are missing, so they are whole only if bytes added at the end change none.
    closed, padded = (io.BytesIO(data + padding + b"\xff\xd9") for padding in (b"", b"\x55" * 4096))
    with suppress(*_DAMAGE):
        if _open(closed).tobytes() == _open(padded).tobytes():
            return _open(closed)
    raise ValueError("cut off or damaged; copy it again") from error


def _upright(image: Image.Image, box: Corners | None, at_least: Size | None) -> tuple[Image.Image, Size]:
    if image.width * image.height > MAX_PIXELS:
        raise Image.DecompressionBombError
    is_jpeg = image.format in ("JPEG", "MPO")
    if not is_jpeg:
        image.load()  # PNG may keep its EXIF after the pixels, and TIFF turns itself upright as it loads.
    orientation: Any = None
    with suppress(*_DAMAGE, ValueError):
        orientation = image.getexif().get(ExifTags.Base.Orientation)
    width, height = image.size[::-1] if orientation in _SIDEWAYS else image.size
    if (inside := (0, 0, width, height) if box is None else clamp_box(box, width, height)) is None:
        raise ValueError(f"the box {box} covers none of its {width}x{height} pixels; give x1, y1, x2, y2")
    shrink, stored_width = 1, image.width
    if is_jpeg and at_least:
        room = int(min((inside[3] - inside[1]) / at_least[0], (inside[2] - inside[0]) / at_least[1]) / 2)
        if room > 1 and (draft := image.draft(None, (image.width // room, image.height // room))):
            shrink = round(stored_width / draft[1][2])
    image.load()
    if image.mode == "F":
        raise ValueError("floating-point pixels have no fixed range; save it with 8 or 16 bits a channel")
    if image.mode.startswith("I"):
        image = _eight_bits(np.asarray(image).clip(0, 65535))
    if orientation in _UPRIGHT:
        image = image.transpose(_UPRIGHT[orientation])
    if box is not None:
        x1, y1, x2, y2 = (edge / shrink for edge in inside)
        image = image.crop((math.floor(x1), math.floor(y1), math.ceil(x2), math.ceil(y2)))
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image if image.mode == "RGB" else image.convert("RGB"), (width, height)


def _eight_bits(pixels: np.ndarray) -> Image.Image:
    """Cameras put 10 to 14 bits into a 16-bit file without saying so. The brightest pixel tells how many."""
    depth = next(bits for bits in (8, 10, 12, 14, 16) if int(pixels.max()) < 1 << bits)
    if depth < 16 and not (pixels % 257).any():  # 8 bits that were widened to 16: the photo really is dark.
        depth = 16
    return Image.fromarray((pixels >> depth - 8).astype(np.uint8))


def clamp_box(box: Corners, width: int, height: int) -> Corners | None:
    """The part of `box` that lies in the photo, or None if that has no area."""
    x1, y1, x2, y2 = max(box[0], 0), max(box[1], 0), min(box[2], width), min(box[3], height)
    return (x1, y1, x2, y2) if x1 < x2 and y1 < y2 else None
