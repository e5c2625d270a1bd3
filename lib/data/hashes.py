"""Perceptual hashes: 256 bits that copies of one picture mostly share."""

import numpy as np
from PIL import Image
from scipy.fft import dctn

HASH_SIDE = 64
_BORDER_NOISE = 8  # grey levels; JPEG rings this much beside an edge
_MIRROR = (-1) ** np.arange(16)  # what mirroring does to each column of DCT coefficients


def perceptual_hashes(image: Image.Image) -> np.ndarray:
    """3 x 32 bytes, each saying which of the 16 x 16 lowest DCT coefficients lie above their median.

    The first is of the grey photo as it is. The second is of the photo without borders, with its histogram equalised,
    and facing a standard way; the third is its mirror image, if it is unclear which way that is. A hash of all zeros
    matches nothing, and is what a photo gets that has so little detail that its bits would be rounding noise.
    """
    grey = image.convert("L")
    hashes = np.zeros((3, 32), np.uint8)
    small = np.asarray(grey.resize((HASH_SIDE, HASH_SIDE), Image.Resampling.BILINEAR))
    hashes[0] = _bits(_lowest(small))
    grey = grey.reduce(max(1, min(grey.size) // 256))
    if (box := _inside_borders(np.asarray(grey))) != (0, 0, *grey.size):
        small = np.asarray(grey.crop(box).resize((HASH_SIDE, HASH_SIDE), Image.Resampling.BILINEAR))
    if hashes[0].any():  # Equalising would turn noise into detail.
        counts = np.bincount(small.ravel())
        low = _lowest(((counts.cumsum() - counts / 2) * 255 / small.size)[small])
        lean = low[:, 1::2] ** 3  # Mirroring negates it.
        low = low if lean.sum() > 0 else low * _MIRROR
        hashes[1] = _bits(low)
        if abs(lean.sum()) < 0.25 * np.abs(lean).sum():
            hashes[2] = _bits(low * _MIRROR)
    return hashes


def _lowest(pixels: np.ndarray) -> np.ndarray:
    return dctn(pixels.astype(np.float64), norm="ortho")[:16, :16]


def _bits(low: np.ndarray) -> np.ndarray:
    has_detail = np.sort(np.abs(low), axis=None)[128] > 1
    return np.packbits((low > np.sort(low, axis=None)[127]) & has_detail)


def _inside_borders(grey: np.ndarray) -> tuple[int, int, int, int]:
    """The box left when bands of one shade are taken off each edge, and off what that lays bare."""
    x1, y1, (y2, x2) = 0, 0, grey.shape
    for _ in range(3):
        inner = grey[y1:y2, x1:x2]
        left, top, right, bottom = bands = [_band(lines) for lines in (inner.T, inner, inner.T[::-1], inner[::-1])]
        if not any(bands) or min(x2 - x1 - left - right, y2 - y1 - top - bottom) < 16:
            break
        x1, y1, x2, y2 = x1 + left, y1 + top, x2 - right, y2 - bottom
    return x1, y1, x2, y2


def _band(lines: np.ndarray) -> int:
    shade = np.float32(lines[0].sum() / lines.shape[1])
    if np.abs(lines[0] - shade).sum() > lines.shape[1] * _BORDER_NOISE / 2:
        return 0
    return int((np.abs(lines - shade).mean(axis=1) > _BORDER_NOISE).argmax())
