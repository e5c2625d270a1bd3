"""Simulated poor cameras: one to test on, one with many more faults to train on, and one that training never sees."""

import io
import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from PIL import Image, ImageFilter
from torch import Tensor
from torchvision.transforms.v2.functional import to_pil_image

from lib.data.photos import read_photo
from lib.data.steps import resize
from lib.data.views import PhotoStep
from lib.system.keys import seed_of

Range = tuple[float, float]


class SimulatedCamera(PhotoStep):
    """It stands for what happened before a photo reached us, so a saved model does not repeat it."""


def _shape(photo: Tensor, width: float) -> tuple[int, int]:
    return max(1, round(round(width) * photo.shape[1] / photo.shape[2])), max(1, round(width))


def _exposed(image: Image.Image, light: float, noise: Range, chance: np.random.Generator) -> np.ndarray:
    """A change of gain, gamma and colour, of at most `light` in the logarithm, and then the sensor's noise."""
    pixels = np.asarray(image) / 255
    gain, gamma, *cast = np.exp(chance.uniform(-light, light, 5) * [1, 1, 0.25, 0.25, 0.25])
    return 255 * gain * np.array(cast) * pixels**gamma + chance.normal(0, chance.uniform(*noise), pixels.shape)


def _compressed(pixels: np.ndarray, quality: float, kind: str = "JPEG") -> Tensor:
    image = Image.fromarray(pixels.round().clip(0, 255).astype(np.uint8))
    image.save(file := io.BytesIO(), kind, quality=round(quality))
    return read_photo(file.getvalue())


@dataclass(frozen=True)
class Degrade(SimulatedCamera):
    """The simulated surveillance camera. Each photo has its own draw from these ranges, and another for each `copy`."""

    width: Range = (48, 96)
    blur: Range = (0.4, 1.2)
    noise: Range = (2, 6)
    quality: Range = (35, 70)
    light: float = 0.25  # the largest log-change of gain and of gamma
    copy: int = 0

    def __call__(self, photo: Tensor, row: Any) -> Tensor:
        chance = np.random.default_rng(seed_of(row.digest, self))
        small = to_pil_image(resize(photo, _shape(photo, chance.uniform(*self.width))))
        blurred = small.filter(ImageFilter.GaussianBlur(chance.uniform(*self.blur)))
        return _compressed(_exposed(blurred, self.light, self.noise, chance), chance.uniform(*self.quality))


@dataclass(frozen=True)
class AnyCamera(SimulatedCamera):
    """A camera of which nothing is known, from slight faults to harsh ones.

    Beside `Degrade`'s faults it has other ways of shrinking, motion blur, sharpening halos and a grey night mode.
    """

    width: Range
    copy: int = 0

    def __call__(self, photo: Tensor, row: Any) -> Tensor:
        return self.spoil(photo, np.random.default_rng(seed_of(row.digest, self)))

    def spoil(self, photo: Tensor, chance: np.random.Generator) -> Tensor:
        width = min(math.exp(chance.uniform(*np.log(self.width))), photo.shape[2])
        shrinking = chance.choice([Image.Resampling.BICUBIC] * 2 + [Image.Resampling.BILINEAR, Image.Resampling.BOX])
        image = to_pil_image(photo).resize(_shape(photo, width)[::-1], shrinking)
        image = image.filter(ImageFilter.GaussianBlur(chance.uniform(0, 1.3)))
        moving, sharpened, night, upright = chance.random(4) < [0.15, 0.15, 0.05, 0.3]
        if moving and min(image.size) >= 5:
            streak = np.zeros((5, 5))
            streak[2] = [tail := chance.random(), 1, 1, 1, tail]
            image = image.filter(ImageFilter.Kernel((5, 5), (streak.T if upright else streak).ravel().tolist()))
        if sharpened:
            image = image.filter(ImageFilter.UnsharpMask(1, 80, 0))
        if night:
            image = image.convert("L").convert("RGB")
        return _compressed(_exposed(image, 0.3 * chance.random(), (0, 8), chance), chance.uniform(25, 95))


@dataclass(frozen=True)
class UnseenCamera(SimulatedCamera):
    """Only kinds of fault that no training has: interlacing, colour fringes, haze, dead pixels and WebP."""

    width: Range = (48, 96)

    def __call__(self, photo: Tensor, row: Any) -> Tensor:
        chance = np.random.default_rng(seed_of(row.digest, self))
        pixels = resize(photo, _shape(photo, chance.uniform(*self.width))).permute(1, 2, 0).numpy().astype(float)
        pixels[1::2] = np.roll(pixels[1::2], 1, axis=1)
        pixels[..., 0] = np.roll(pixels[..., 0], chance.choice([-1, 1]), axis=1)
        pixels += chance.uniform(0.1, 0.4) * (200 - pixels)
        pixels[chance.random(pixels.shape[:2]) < 0.003] = 0
        return _compressed(pixels, chance.uniform(30, 70), "WEBP")
