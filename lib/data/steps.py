"""The deterministic changes that a view can make to a photo."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import interpolate
from torchvision.transforms.v2.functional import center_crop

from lib.data.decoding import Size
from lib.data.views import PhotoStep
from lib.models.box3d import unpack
from lib.models.hallucination import half_size
from lib.parts import part_box


def resize(photo: Tensor, size: Size) -> Tensor:
    return interpolate(photo[None], size, mode="bicubic", antialias=True)[0]


@dataclass(frozen=True)
class Resize(PhotoStep):
    """Stretch to `size` (height, width), bicubically."""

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


def framing(size: Size, how: str) -> Resize | CentreCrop:
    """The step that makes a photo a network's input."""
    return CentreCrop(size) if how == "centre" else Resize(half_size(size) if how == "half" else size)


@dataclass(frozen=True)
class Shrink(PhotoStep):
    """Bring the longer side down to `longest` pixels."""

    longest: int

    def __call__(self, photo: Tensor, row: Any) -> Tensor:
        height, width = photo.shape[1:]
        scale = self.longest / max(height, width)
        return photo if scale >= 1 else resize(photo, (max(1, round(height * scale)), max(1, round(width * scale))))


@dataclass(frozen=True)
class Whole(PhotoStep):
    """No change. Standing first, it keeps the decoder from skipping detail for the next step."""

    def __call__(self, photo: Tensor, row: Any) -> Tensor:
        return photo


@dataclass(frozen=True)
class Mirror(PhotoStep):
    def __call__(self, photo: Tensor, row: Any) -> Tensor:
        return photo.flip(-1)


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
