from collections import Counter

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from PIL import Image, ImageEnhance, ImageOps
from scipy.stats import chisquare, ks_2samp
from timm.data.auto_augment import solarize_add
from torchvision.transforms import RandomResizedCrop
from torchvision.transforms.v2.functional import pil_to_tensor, to_pil_image

from lib.data import augment
from lib.data.augment import OPERATIONS, apply_operations, rand_augment, random_crops, random_flip

DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)]
FILL = (124, 116, 104)
LEVEL = 10 / 14


def seeded(seed=0):
    return torch.Generator().manual_seed(seed)


def picture(height, width, seed=0):
    """Colour blotches that leave both ends of the range free."""
    coarse = 30 + 190 * torch.rand(1, 3, 12, 16, generator=seeded(seed))
    return F.interpolate(coarse, (height, width), mode="bilinear")[0].to(torch.uint8)


def affine(image, *matrix):
    return image.transform(image.size, Image.AFFINE, matrix, Image.BICUBIC, fillcolor=FILL)


COLOUR_REFERENCES = {
    "autocontrast": lambda image, _: ImageOps.autocontrast(image),
    "equalize": lambda image, _: ImageOps.equalize(image),
    "invert": lambda image, _: ImageOps.invert(image),
    "posterize": lambda image, _: ImageOps.posterize(image, 2),
    "solarize": lambda image, _: ImageOps.solarize(image, 73.14),
    "solarize_add": lambda image, _: solarize_add(image, 78),
    "colour": lambda image, level: ImageEnhance.Color(image).enhance(1 + 0.9 * level),
    "contrast": lambda image, level: ImageEnhance.Contrast(image).enhance(1 + 0.9 * level),
    "brightness": lambda image, level: ImageEnhance.Brightness(image).enhance(1 + 0.9 * level),
    "sharpness": lambda image, level: ImageEnhance.Sharpness(image).enhance(1 + 0.9 * level),
}
WARP_REFERENCES = {
    "rotate": lambda image, level: image.rotate(30 * level, Image.BICUBIC, fillcolor=FILL),
    "shear_x": lambda image, level: affine(image, 1, 0.3 * level, 0, 0, 1, 0),
    "shear_y": lambda image, level: affine(image, 1, 0, 0, 0.3 * level, 1, 0),
    "translate_x": lambda image, level: affine(image, 1, 0, 0.45 * level * image.width, 0, 1, 0),
    "translate_y": lambda image, level: affine(image, 1, 0, 0, 0, 1, 0.45 * level * image.height),
}


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("name", COLOUR_REFERENCES)
def test_colour_operations_match_pillow(name, device):
    batch = torch.randint(10, 240, (2, 3, 40, 56), generator=seeded(), dtype=torch.uint8)
    batch[1] //= 2
    exact = name in ("equalize", "invert", "posterize", "solarize", "solarize_add")
    results = apply_operations(batch.to(device), [name] * 2, [1, -1], FILL).cpu()
    for photo, result, sign in zip(batch, results, (1, -1), strict=True):
        expected = pil_to_tensor(COLOUR_REFERENCES[name](to_pil_image(photo), sign * LEVEL))
        assert (result.int() - expected).abs().max() <= (0 if exact else 1)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("name", WARP_REFERENCES)
def test_warps_match_pillow_but_for_the_blended_rim(name, device):
    batch = torch.stack([picture(120, 180, seed) for seed in range(2)])
    results = apply_operations(batch.to(device), [name] * 2, [1, -1], FILL).cpu()
    for photo, result, sign in zip(batch, results, (1, -1), strict=True):
        errors = (result.float() - pil_to_tensor(WARP_REFERENCES[name](to_pil_image(photo), sign * LEVEL))).abs()
        assert errors.mean() < 0.8
        assert errors.quantile(0.95) <= 2


@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last])
def test_a_mixed_batch_equals_its_photos_one_by_one(layout):
    names, signs = [None, *OPERATIONS] * 2, [1] * 16 + [-1] * 16
    batch = torch.stack([picture(20, 30, seed) for seed in range(32)]).contiguous(memory_format=layout)
    before = batch.clone()
    alone = [apply_operations(before[row, None], [names[row]], [signs[row]], FILL) for row in range(32)]
    together = apply_operations(batch, names, signs, FILL)
    assert (together.int() - torch.cat(alone)).abs().max() <= 1
    assert torch.equal(together[0], before[0])
    assert torch.equal(batch, before)


def test_half_the_photos_get_one_of_fifteen_operations_in_either_direction(monkeypatch):
    monkeypatch.setattr(augment, "apply_operations", lambda _, names, signs, fill: zip(names, signs, strict=True))
    counts = Counter(rand_augment(torch.empty(30_000, 3, 1, 1), seeded(), FILL))
    expected = {(name, sign): 500 for name in COLOUR_REFERENCES | WARP_REFERENCES for sign in (1, -1)}
    expected |= {(None, 1): 7500, (None, -1): 7500}
    assert counts.keys() == expected.keys()
    assert chisquare([counts[key] for key in expected], list(expected.values())).pvalue > 0.01


@pytest.mark.parametrize("device", DEVICES)
def test_half_the_photos_are_mirrored(device):
    photo = picture(4, 6).to(device)
    result = random_flip(photo.repeat(2000, 1, 1, 1), seeded())
    mirrored, kept = ((result == version).flatten(1).all(1) for version in (photo.flip(-1), photo))
    assert (mirrored ^ kept).all()
    assert mirrored.float().mean().item() == pytest.approx(0.5, abs=0.03)


@pytest.mark.parametrize(
    ("shape", "box"), [((50, 200), (66, 0, 133, 50)), ((200, 60), (0, 60, 60, 140)), ((1, 1), (0, 0, 1, 1))]
)
def test_a_crop_that_cannot_fit_is_central_and_resized_as_pillow_does(shape, box):
    photo = torch.randint(64, 192, (3, *shape), generator=seeded(), dtype=torch.uint8)
    result = random_crops([photo], (24, 32), seeded(), scale=(1, 1))
    expected = pil_to_tensor(to_pil_image(photo).crop(box).resize((32, 24), Image.BICUBIC))
    assert result.dtype == torch.uint8
    assert (result[0].cpu().int() - expected).abs().max() <= 1


def test_crop_boxes_are_distributed_as_torchvisions(monkeypatch):
    monkeypatch.setattr(augment, "_resize", lambda crops, _: crops)
    photo = torch.zeros(3, 142, 200, dtype=torch.uint8)
    crops = random_crops([photo] * 1500, (8, 8), seeded())
    ours = np.array([(*divmod(crop.storage_offset(), 200), *crop.shape[2:]) for crop in crops])
    torch.manual_seed(1)
    theirs = np.array([RandomResizedCrop.get_params(photo, (0.08, 1), (3 / 4, 4 / 3)) for _ in crops])
    assert ks_2samp(ours, theirs).pvalue.min() > 0.01
    assert ks_2samp(ours[:, 2] / ours[:, 3], theirs[:, 2] / theirs[:, 3]).pvalue > 0.01


def whole_pipeline(device, seed=0):
    generator = seeded(seed)
    batch = random_crops([picture(30 + row, 90 - row, row) for row in range(30)], (16, 24), generator)
    batch = augment._upload(batch, torch.device(device))
    batch = rand_augment(random_flip(batch, generator), generator, FILL)
    return apply_operations(batch, OPERATIONS * 2, [1, -1] * 15, FILL)


def test_the_seed_alone_decides():
    state = torch.get_rng_state()
    assert torch.equal(whole_pipeline("cpu"), whole_pipeline("cpu"))
    assert not torch.equal(whole_pipeline("cpu"), whole_pipeline("cpu", seed=1))
    assert torch.equal(state, torch.get_rng_state())


def test_no_value_is_read_back_from_the_device():
    batch = whole_pipeline("meta")
    assert (batch.device.type, batch.dtype, batch.shape) == ("meta", torch.uint8, (30, 3, 16, 24))


@pytest.mark.gpu
def test_the_host_never_waits_for_cuda():
    torch.cuda.set_sync_debug_mode("error")
    try:
        assert whole_pipeline("cuda").is_cuda
    finally:
        torch.cuda.set_sync_debug_mode("default")


def test_bad_settings_are_refused():
    with pytest.raises(ValueError, match="crop scale"):
        random_crops([picture(8, 8)], (4, 4), seeded(), scale=(0.9, 0.1))
    with pytest.raises(ValueError, match="no operation 'blur'"):
        apply_operations(picture(8, 8)[None], ["blur"], [1], FILL)
