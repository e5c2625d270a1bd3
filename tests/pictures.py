"""Small made-up photos for the data tests."""

import numpy as np
from PIL import Image


def picture(seed, size=(96, 64)):
    """Smooth coloured blotches: different for each seed, and still recognisable when resized."""
    blotches = np.random.default_rng(seed).integers(0, 256, (16, 16, 3), np.uint8)
    return Image.fromarray(blotches).resize(size, Image.Resampling.BICUBIC)


def save(path, image, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    image.save(path, **options)
    return str(path)


def tree(root, *names):
    """A different picture under each name."""
    return [save(root / name, picture(seed)) for seed, name in enumerate(names)]
