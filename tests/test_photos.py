import struct
import zlib
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image, ImageOps, features

from lib.data import photos
from lib.data.photos import find_photos, read_photo
from tests.pictures import picture, save, tree


def pixels(image):
    return torch.from_numpy(np.array(image.convert("RGB"))).permute(2, 0, 1)


def gap(a, b):
    assert a.shape == b.shape and a.dtype == torch.uint8
    return (a.float() - b.float()).abs().mean()


def oriented(orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    return exif


@pytest.mark.parametrize("suffix", ["jpg", "png", "webp", "tif"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_exif_orientation_agrees_with_pillow(tmp_path, suffix, orientation):
    path = save(tmp_path / f"a.{suffix}", picture(0), exif=oriented(orientation))
    with open(path, "rb") as file:
        upright = pixels(ImageOps.exif_transpose(Image.open(file)))
    assert upright.shape == ((3, 96, 64) if orientation > 4 else (3, 64, 96))
    assert torch.equal(read_photo(path), upright)
    assert torch.equal(read_photo(path, box=(5, 10, 30, 50)), upright[:, 10:50, 5:30])


@pytest.mark.parametrize(
    ("mode", "name"), [("CMYK", "a.jpg"), ("L", "a.JPG"), ("P", "a.png"), ("P", "a.gif"), ("RGBA", "a.webp")]
)
def test_modes_match_their_plain_twins(tmp_path, mode, name):
    image = picture(0).convert(mode)
    assert gap(read_photo(save(tmp_path / name, image, quality=100, lossless=True)), pixels(image)) < 1


@pytest.mark.parametrize("suffix", ["png", "tif", "pgm"])
def test_sixteen_bit_grey_is_scaled_not_clipped(tmp_path, suffix):
    grey = picture(0).convert("L")
    deep = Image.fromarray(np.asarray(grey).astype(np.uint16) * 257)
    assert torch.equal(read_photo(save(tmp_path / f"a.{suffix}", deep)), pixels(grey))


def test_transparency_lies_on_white(tmp_path):
    for mode, colour in [("RGBA", (9, 9, 9, 0)), ("LA", (9, 0))]:
        assert read_photo(save(tmp_path / "a.png", Image.new(mode, (4, 4), colour))).min() == 255
    assert read_photo(save(tmp_path / "a.png", Image.new("P", (4, 4)), transparency=0)).min() == 255


def test_box_is_clamped_and_bytes_read_like_files(tmp_path):
    path = Path(save(tmp_path / "a.png", picture(0)))
    assert torch.equal(read_photo(path.read_bytes(), box=(-5, 10.5, 500, 20.2)), pixels(picture(0))[:, 10:21])
    with pytest.raises(ValueError, match="covers none"):
        read_photo(path, box=(100, 0, 120, 10))


def test_draft_decoding_keeps_twice_the_size_and_the_same_crop(tmp_path):
    path = save(tmp_path / "a.jpg", picture(0, (1600, 800)), exif=oriented(6), quality=95)
    assert read_photo(path, at_least=(200, 100)).shape == (3, 400, 200)
    assert read_photo(path, at_least=(201, 100)).shape == (3, 800, 400)
    assert read_photo(path, at_least=(900, 10)).shape == (3, 1600, 800)
    box = (400, 800, 800, 1200)
    halved = torch.nn.functional.avg_pool2d(read_photo(path, box).float(), 2)
    assert gap(read_photo(path, box, at_least=(100, 100)), halved) < 2


@pytest.mark.parametrize("suffix", ["jpg", "png", "webp", "bmp", "gif", "tif"])
@pytest.mark.parametrize("share", [0, 0.02, 0.6])
@pytest.mark.filterwarnings("ignore:Corrupt EXIF", "ignore:Truncated")
def test_a_cut_off_file_is_named(tmp_path, suffix, share):
    path = Path(save(tmp_path / f"cut.{suffix}", picture(0)))
    path.write_bytes(path.read_bytes()[: int(path.stat().st_size * share)])
    with pytest.raises(ValueError, match=f"cut.{suffix}"):
        read_photo(path, at_least=(8, 8))


@pytest.mark.parametrize("side", [12_000, 60_000])
@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
def test_too_many_pixels_are_refused_from_the_header(tmp_path, side):
    data = bytearray(Path(save(tmp_path / "a.png", picture(0))).read_bytes())
    data[16:24] = struct.pack(">II", side, side)
    data[29:33] = struct.pack(">I", zlib.crc32(data[12:29]))
    with pytest.raises(ValueError, match="120 megapixels"):
        read_photo(bytes(data))


def test_finding_skips_junk_and_survives_a_link_loop(tmp_path):
    wanted = tree(tmp_path, "a/B.JPG", "a/c.webp", "z.png")
    tree(tmp_path, "a/._x.jpg", ".ipynb_checkpoints/x.jpg", "__MACOSX/a/x.jpg")
    for name in (".DS_Store", "Thumbs.db", "notes.txt"):
        (tmp_path / name).write_text("junk")
    (tmp_path / "a" / "loop").symlink_to(tmp_path)
    assert find_photos([tmp_path]) == wanted
    assert find_photos([wanted[2], tmp_path / "Thumbs.db", tmp_path / "a/._x.jpg"]) == wanted[2:]
    with pytest.raises(FileNotFoundError, match="gone"):
        find_photos([tmp_path / "gone"])


def test_too_many_photos_are_refused(tmp_path, monkeypatch):
    tree(tmp_path, "a.png", "b.png", "c.png")
    monkeypatch.setattr(photos, "MAX_PHOTOS", 2)
    with pytest.raises(ValueError, match="limit of 2 photos"):
        find_photos([tmp_path])


@pytest.mark.skipif(not features.check("avif"), reason="this Pillow has no AVIF")
def test_damaged_avif_pixels_are_named(tmp_path):
    data = Path(save(tmp_path / "a.avif", picture(0))).read_bytes()
    start = data.index(b"mdat") + 4
    with pytest.raises(ValueError, match="damaged"):
        read_photo(data[:start] + bytes(len(data) - start))
