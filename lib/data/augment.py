"""The augmentation of Wolf et al. 2024 on whole batches: random resized crop, flip and RandAugment.

Each photo has its own draw. All draws come from a CPU generator, so a seed gives the same choices on any device and
the host never waits for the device to learn what to do next.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor
from torchvision.transforms.v2.functional import autocontrast, equalize, rgb_to_grayscale

ASPECTS = (3 / 4, 4 / 3)
CROP_ATTEMPTS = 10
LEVEL = 10 / 14
APPLY_PROBABILITY = 0.5
OPERATIONS = (
    "autocontrast",
    "equalize",
    "invert",
    "rotate",
    "posterize",
    "solarize",
    "solarize_add",
    "colour",
    "contrast",
    "brightness",
    "sharpness",
    "shear_x",
    "shear_y",
    "translate_x",
    "translate_y",
)


def random_crops(
    photos: Sequence[Tensor],
    size: tuple[int, int],
    generator: torch.Generator,
    scale: tuple[float, float] = (0.08, 1.0),
) -> Tensor:
    """RandomResizedCrop: uint8 photos of any sizes become one uint8 batch of `size` (height, width).

    A crop covers a share of its photo's area drawn from `scale`, and is resized by antialiased bicubic interpolation.
    """
    if not 0 < scale[0] <= scale[1] <= 1:
        raise ValueError(f"The crop scale is {scale}. Give two shares of the area, with 0 < least <= most <= 1.")
    draws = torch.rand(len(photos), CROP_ATTEMPTS, 4, generator=generator).tolist()
    crops = [_crop(photo, attempts, scale) for photo, attempts in zip(photos, draws, strict=True)]
    return _resize(crops, size)


def random_flip(batch: Tensor, generator: torch.Generator) -> Tensor:
    """Mirror each photo of a batch left to right with probability 0.5."""
    rows = _upload((torch.rand(len(batch), generator=generator) < 0.5).nonzero()[:, 0], batch.device)
    return batch.index_copy(0, rows, batch.index_select(0, rows).flip(-1))


def rand_augment(batch: Tensor, generator: torch.Generator, fill: tuple[int, int, int]) -> Tensor:
    """RandAugment (Cubuk et al. 2020) at level 10 of 14: each photo gets one of 15 operations with probability 0.5."""
    draws = torch.rand(len(batch), 3, generator=generator).tolist()
    names = [OPERATIONS[int(which * len(OPERATIONS))] if coin < APPLY_PROBABILITY else None for coin, which, _ in draws]
    return apply_operations(batch, names, [1 if coin < 0.5 else -1 for *_, coin in draws], fill)


def apply_operations(
    batch: Tensor, names: Sequence[str | None], signs: Sequence[int], fill: tuple[int, int, int]
) -> Tensor:
    """Give each photo of a uint8 batch its named operation, or none, in the direction of its sign (1 or -1).

    Operations that differ only in their parameters run together, so a batch of any size takes seven passes at most.
    """
    jobs: dict[Callable[..., Tensor], list[tuple[int, Tensor | None]]] = defaultdict(list)
    for row, (name, sign) in enumerate(zip(names, signs, strict=True)):
        if name is not None:
            kernel, parameters = _plan(name, sign, batch.shape[2], batch.shape[3])
            jobs[kernel].append((row, parameters))
    result = batch.clone()
    for kernel, job in jobs.items():
        rows = _upload(torch.tensor([row for row, _ in job]), batch.device)
        if stack := [parameters for _, parameters in job if parameters is not None]:
            extra = [_upload(torch.tensor(fill), batch.device)] if kernel is _warp else []
            changed = kernel(batch.index_select(0, rows), _upload(torch.stack(stack), batch.device), *extra)
        else:
            changed = kernel(batch.index_select(0, rows))
        result.index_copy_(0, rows, changed)
    return result


def _crop(photo: Tensor, attempts: list[list[float]], scale: tuple[float, float]) -> Tensor:
    """The first attempt that fits in the photo, or else the largest central crop of an allowed aspect; as a batch."""
    _, full_height, full_width = photo.shape
    for area_draw, aspect_draw, top_draw, left_draw in attempts:
        area = full_height * full_width * (scale[0] + area_draw * (scale[1] - scale[0]))
        aspect = ASPECTS[0] * (ASPECTS[1] / ASPECTS[0]) ** aspect_draw
        height, width = round(math.sqrt(area / aspect)), round(math.sqrt(area * aspect))
        if 0 < height <= full_height and 0 < width <= full_width:
            top, left = int(top_draw * (full_height - height + 1)), int(left_draw * (full_width - width + 1))
            break
    else:
        height, width = (
            min(full_height, round(full_width / ASPECTS[0])),
            min(full_width, round(full_height * ASPECTS[1])),
        )
        top, left = (full_height - height) // 2, (full_width - width) // 2
    # One call in place of slicing's three, each of which would hand the GIL to another thread.
    strides = photo.stride()
    start = photo.storage_offset() + top * strides[1] + left * strides[2]
    return photo.as_strided((1, 3, height, width), (3 * full_height * full_width, *strides), start)


def _resize(crops: Sequence[Tensor], size: tuple[int, int]) -> Tensor:
    if crops[0].is_cpu:
        return torch.cat([F.interpolate(crop, size, mode="bicubic", antialias=True) for crop in crops])
    # Only the CPU resizes bytes.
    return _to_bytes(torch.cat([F.interpolate(crop.float(), size, mode="bicubic", antialias=True) for crop in crops]))


def _upload(tensor: Tensor, device: torch.device) -> Tensor:
    """Only a copy from pinned memory may be left running: any other source could be freed before it is read."""
    return tensor.pin_memory().to(device, non_blocking=True) if device.type == "cuda" else tensor.to(device)


def _to_bytes(values: Tensor) -> Tensor:
    return values.round_().clamp_(0, 255).to(torch.uint8)


def _plan(name: str, sign: int, height: int, width: int) -> tuple[Callable[..., Tensor], Tensor | None]:
    """An operation's kernel and one photo's parameters for it, with the ranges of mmpretrain's Swin settings."""
    level = sign * LEVEL
    factor = torch.tensor(1 + 0.9 * level).view(1, 1, 1)
    values = torch.arange(256, dtype=torch.uint8)
    match name:
        case "autocontrast":
            return autocontrast, None
        case "equalize":
            return equalize, None
        case "invert":
            return _look_up, 255 - values
        case "posterize":
            dropped_bits = 8 - math.ceil(4 * (1 - LEVEL))
            return _look_up, values >> dropped_bits << dropped_bits
        case "solarize":
            return _look_up, values.where(values < 256 * (1 - LEVEL), 255 - values)
        case "solarize_add":
            return _look_up, values.where(values >= 128, values + int(110 * LEVEL))
        case "brightness":
            return _look_up, _to_bytes(values * factor.item())
        case "colour":
            return _colour, factor
        case "contrast":
            return _contrast, factor
        case "sharpness":
            return _sharpness, factor
        case "rotate":
            cos, sin = math.cos(math.radians(30 * level)), math.sin(math.radians(30 * level))
            return _warp, torch.tensor([[cos, -sin * height / width, 0], [sin * width / height, cos, 0]])
        case "shear_x":  # Shears keep the top left corner, (-1, -1), in place.
            slope = 0.3 * level * height / width
            return _warp, torch.tensor([[1, slope, slope], [0, 1, 0]])
        case "shear_y":
            slope = 0.3 * level * width / height
            return _warp, torch.tensor([[1, 0, 0], [slope, 1, slope]])
        case "translate_x":
            return _warp, torch.tensor([[1, 0, 2 * 0.45 * level], [0, 1, 0]])
        case "translate_y":
            return _warp, torch.tensor([[1, 0, 0], [0, 1, 2 * 0.45 * level]])
    raise ValueError(f"There is no operation {name!r}. Choose from {', '.join(OPERATIONS)}.")


def _look_up(photos: Tensor, tables: Tensor) -> Tensor:
    return tables.gather(1, photos.flatten(1).long()).view(photos.shape)


def _blend(plain: Callable[[Tensor], Tensor], photos: Tensor, factors: Tensor) -> Tensor:
    """plain + factor (photo - plain), where the plain photo lacks the quality that is being changed."""
    values = photos.float()
    return _to_bytes(plain(values).lerp(values, factors))


def _smoothed(values: Tensor) -> Tensor:
    """Pillow's SMOOTH filter: a 3 x 3 kernel of ones about a five, which leaves the border alone."""
    rows = values[:, :, :-2] + values[:, :, 1:-1] + values[:, :, 2:]
    smoothed = values.clone()
    smoothed[:, :, 1:-1, 1:-1].mul_(4).add_(rows[..., :-2] + rows[..., 1:-1] + rows[..., 2:]).div_(13)
    return smoothed


_colour = partial(_blend, rgb_to_grayscale)
_contrast = partial(_blend, lambda values: rgb_to_grayscale(values).mean((2, 3), keepdim=True))
_sharpness = partial(_blend, _smoothed)


def _warp(photos: Tensor, matrices: Tensor, fill: Tensor) -> Tensor:
    """Bicubic affine warps. A 2 x 3 matrix takes an output position to its source, with both axes from -1 to 1."""
    ys, xs = (torch.linspace(1 / side - 1, 1 - 1 / side, side, device=photos.device) for side in photos.shape[2:])
    # affine_grid is a matrix product, which TF32 or autocast would round by a visible part of a pixel.
    per_x, per_y, offset = matrices[:, None, None].unbind(-1)
    grid = per_x * xs[:, None] + (per_y * ys[:, None, None] + offset)
    colour = fill.view(3, 1, 1).float()
    return _to_bytes(F.grid_sample(photos - colour, grid, mode="bicubic", align_corners=False).add_(colour))
