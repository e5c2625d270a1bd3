"""Generated JPEGs, all distinct, in a folder per class."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
from PIL import Image, ImageChops, ImageDraw

from lib.system.processes import core_count

WEB_SIZE = (800, 567)  # width and height of a typical CompCars web photo


def _noise(draw: np.random.Generator, width: int, height: int, levels: int = 256) -> Image.Image:
    return Image.fromarray(draw.integers(0, levels, (height, width, 3), np.uint8))


def scene(number: int, size: tuple[int, int] = WEB_SIZE) -> Image.Image:
    """Gradients, sharp edges and texture, so that its JPEG weighs about what a photo's does, and decodes as slowly."""
    draw = np.random.default_rng(number)
    image = _noise(draw, 12, 9).resize(size, Image.Resampling.BICUBIC)
    pen = ImageDraw.Draw(image)
    for _ in range(60):
        corners = (draw.random(2) + draw.normal(0, 0.08, (4, 2))) * size
        pen.polygon(corners.ravel().tolist(), tuple(draw.integers(0, 256, 3).tolist()))
    texture = _noise(draw, size[0] // 2, size[1] // 2, 32).resize(size, Image.Resampling.BILINEAR)
    return ImageChops.add(image, texture, offset=-16)


def blotches(number: int) -> Image.Image:
    """A small picture that is quick to make."""
    return _noise(np.random.default_rng(number), 24, 16).resize((72, 48), Image.Resampling.BILINEAR)


def write_photos(root: Path, count: int, classes: int, picture: Callable[[int], Image.Image] = scene) -> Path:
    folders = [root / f"class{kind:04}" for kind in range(min(classes, count))]

    def fill(kind: int) -> None:
        folders[kind].mkdir(parents=True)
        for number in range(kind, count, classes):
            picture(number).save(folders[kind] / f"{number:06}.jpg", quality=90)

    with ThreadPoolExecutor(core_count()) as pool:
        list(pool.map(fill, range(len(folders))))
    return root
