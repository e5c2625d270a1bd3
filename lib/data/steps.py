"""The deterministic changes that a view can make to a photo."""

import io
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from PIL import ImageFilter
from torch import Tensor
from torch.nn.functional import interpolate
from torchvision.transforms.v2.functional import center_crop, to_pil_image

from lib.data.photos import read_photo
from lib.data.views import PhotoStep
from lib.models.box3d import unpack
from lib.parts import part_box
from lib.system.keys import seed_of

Size = tuple[int, int]  # height, width
Range = tuple[float, float]


def resize(photo: Tensor, size: Size) -> Tensor:
    return interpolate(photo[None], size, mode="bicubic", antialias=True)[0]


@dataclass(frozen=True)
class Resize(PhotoStep):
    """Stretch to `size`, bicubically."""

    size: Size
    least_size = True

    def __call__(self, photo: Tensor, row: Any) -> Tensor:
        return resize(photo, self.size)


@dataclass(frozen=True)
class CentreCrop(PhotoStep):
    """Wolf et al.'s test view: scale to cover 114% of `size` (292 px for 256), then keep the centre."""

    size: Size

    def __call__(self, photo: Tensor, row: Any) -> Tensor:
        height, width = photo.shape[1:]
        scale = max(round(1.14 * self.size[0]) / height, round(1.14 * self.size[1]) / width)
        return center_crop(resize(photo, (round(height * scale), round(width * scale))), list(self.size))


@dataclass(frozen=True)
class Shrink(PhotoStep):
    """Bring the longer side down to `longest` pixels."""

    longest: int

    def __call__(self, photo: Tensor, row: Any) -> Tensor:
        height, width = photo.shape[1:]
        scale = self.longest / max(height, width)
        return photo if scale >= 1 else resize(photo, (max(1, round(height * scale)), max(1, round(width * scale))))


@dataclass(frozen=True)
class Moments(PhotoStep):
    """Each colour's mean and mean square, on a scale of 0 to 1."""

    def __call__(self, photo: Tensor, row: Any) -> Tensor:
        values = photo.flatten(1) / 255
        return torch.stack([values.mean(1), values.square().mean(1)])


@dataclass(frozen=True)
class CropPart(PhotoStep):
    """A box of `share` of the photo's width and height about the row's `part_centre`."""

    share: float

    def __call__(self, photo: Tensor, row: Any) -> Tensor:
        left, top, right, bottom = part_box(row.part_centre, photo.shape[2], photo.shape[1], self.share)
        return photo[:, top:bottom, left:right]


@dataclass(frozen=True)
class Unpack(PhotoStep):
    """Lay the faces of the row's 3D box flat (Sochor et al.). The row must be uncropped, as the corners are."""

    size: Size

    def __call__(self, photo: Tensor, row: Any) -> Tensor:
        return unpack(photo, torch.tensor(row.box3d), self.size)


@dataclass(frozen=True)
class Degrade(PhotoStep):
    """Simulate a surveillance camera. Each photo has its own draw from these ranges, and another for each `copy`."""

    width: Range = (48, 96)
    blur: Range = (0.4, 1.2)
    noise: Range = (2, 6)
    quality: Range = (35, 70)
    light: float = 0.25  # the largest log-change of gain and of gamma
    copy: int = 0

    def __call__(self, photo: Tensor, row: Any) -> Tensor:
        draw = np.random.default_rng(seed_of(row.digest, self))
        width = round(draw.uniform(*self.width))
        small = to_pil_image(resize(photo, (max(1, round(width * photo.shape[1] / photo.shape[2])), width)))
        pixels = np.asarray(small.filter(ImageFilter.GaussianBlur(draw.uniform(*self.blur)))) / 255
        gain, gamma, *cast = np.exp(draw.uniform(-self.light, self.light, 5) * [1, 1, 0.25, 0.25, 0.25])
        pixels = 255 * gain * np.array(cast) * pixels**gamma + draw.normal(0, draw.uniform(*self.noise), pixels.shape)
        jpeg = io.BytesIO()
        image = to_pil_image(pixels.round().clip(0, 255).astype(np.uint8))
        image.save(jpeg, "JPEG", quality=round(draw.uniform(*self.quality)))
        return read_photo(jpeg.getvalue())
