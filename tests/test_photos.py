import os
import struct
import sys
import zlib
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import torch
import xxhash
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


@pytest.mark.parametrize("side", [11_000, 12_000, 60_000])
@pytest.mark.filterwarnings("error")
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


def deep_colour_png(values):
    """Pillow cannot write 16-bit colour."""

    def chunk(content):
        return struct.pack(">I", len(content) - 4) + content + struct.pack(">I", zlib.crc32(content))

    header = b"IHDR" + struct.pack(">IIBBBBB", values.shape[1], len(values), 16, 2, 0, 0, 0)
    lines = b"".join(b"\0" + line.astype(">u2").tobytes() for line in values)
    return b"\x89PNG\r\n\x1a\n" + chunk(header) + chunk(b"IDAT" + zlib.compress(lines)) + chunk(b"IEND")


@pytest.mark.parametrize(("darkness", "gain"), [(1, 4), (1, 16), (1, 64), (1, 256), (8, 257)])
def test_a_cameras_deep_png_reads_like_its_twin_even_in_a_dark_box(tmp_path, darkness, gain):
    colour = np.asarray(picture(0)) // darkness
    colour[:8, :8] //= 16
    deep = colour.astype(np.uint16) * gain
    for box in (None, (0, 0, 8, 8)):
        assert torch.equal(read_photo(deep_colour_png(deep), box), read_photo(colour, box))
        grey = save(tmp_path / "a.png", Image.fromarray(deep[..., 0]))
        assert torch.equal(read_photo(grey, box), read_photo(colour[..., 0], box))


def with_segment(marker, content):
    return lambda data: data[:20] + bytes([255, marker]) + (len(content) + 2).to_bytes(2) + content + data[20:]


ODDITIES = {
    "EXIF that is no TIFF": with_segment(0xE1, b"Exif\0\0garbage!"),
    "EXIF of three bytes": with_segment(0xE1, b"Exif\0\0II*"),
    "short colour profile": with_segment(0xE2, b"ICC_PROFILE\0"),
    "short JFIF": with_segment(0xE0, b"JFIF"),
    "short Photoshop block": with_segment(0xED, b"Photoshop 3.0\08BIM\4\4"),
    "no end marker": lambda data: data[:-2],
    "half an end marker": lambda data: data[:-1],
    "zeros for an end marker": lambda data: data[:-2] + bytes(3),
    "a trailer": lambda data: data + b"trailer" * 99,
}


@pytest.mark.parametrize("progressive", [False, True])
@pytest.mark.parametrize("oddity", ODDITIES)
def test_a_jpeg_with_whole_pixels_reads_like_its_twin(tmp_path, oddity, progressive):
    exif = b"" if "EXIF" in oddity else oriented(6)
    path = Path(save(tmp_path / "a.jpg", picture(0), dpi=(72, 72), progressive=progressive, exif=exif))
    for size in (None, (8, 8)):
        assert torch.equal(read_photo(ODDITIES[oddity](path.read_bytes()), None, size), read_photo(path, None, size))


@pytest.mark.parametrize("progressive", [False, True])
@pytest.mark.parametrize("lost", [20, 200, 1000])
def test_a_jpeg_that_lacks_even_its_last_pixels_is_refused(tmp_path, lost, progressive):
    data = Path(save(tmp_path / "a.jpg", picture(0), progressive=progressive)).read_bytes()
    with pytest.raises(ValueError, match="cut off"):
        read_photo(data[:-lost])


def test_a_video_is_called_one_by_its_name_or_its_bytes(tmp_path):
    (tmp_path / "clip.mkv").write_bytes(bytes(99))
    for source in (*find_photos([tmp_path]), b"\0\0\0\x18ftypmp42" + bytes(99)):
        with pytest.raises(ValueError, match="a video"):
            read_photo(source)
    assert find_photos([tmp_path])


def test_a_photo_that_changed_since_the_catalog_is_refused(tmp_path):
    path = Path(save(tmp_path / "a.png", picture(0)))
    digest = xxhash.xxh3_128_hexdigest(path.read_bytes())
    assert torch.equal(read_photo(path, None, None, digest), pixels(picture(0)))
    save(path, picture(1))
    with pytest.raises(ValueError, match="a.png: changed.*set-up cell"):
        read_photo(path, None, None, digest)


@pytest.mark.parametrize("suffix", ["jpg", "png", "tif"])
def test_a_pillow_image_reads_like_its_file_and_is_left_as_it_was(tmp_path, suffix):
    path = save(tmp_path / f"a.{suffix}", picture(0), exif=oriented(6))
    with open(path, "rb") as file:
        image = Image.open(file)
        assert torch.equal(read_photo(image, (5, 9, 50, 80), (2, 2)), read_photo(path, (5, 9, 50, 80)))
        assert torch.equal(read_photo(image), read_photo(path))
    with Image.open(path) as closed:
        pass
    with pytest.raises(ValueError, match="closed"):
        read_photo(closed)


@pytest.mark.parametrize("mode", ["L", "RGB", "RGBA"])
def test_arrays_and_tensors_read_like_their_files(tmp_path, mode):
    image = picture(0).convert(mode)
    if mode == "RGBA":
        image.putalpha(picture(1).convert("L"))
    expected = read_photo(save(tmp_path / "a.png", image))
    assert torch.equal(read_photo(np.asarray(image)), expected) and torch.equal(read_photo(expected), expected)
    assert torch.equal(read_photo(np.asarray(image)[:, ::-1]), expected.flip(2))


@pytest.mark.parametrize(
    "source",
    [
        *(np.zeros(shape, np.uint8) for shape in [(3, 8, 8), (8,), (0, 8, 3), (1, 8, 8, 3)]),
        *(np.zeros((8, 8, 3)), torch.zeros(3, 8, 8), torch.zeros(8, 8, 3, dtype=torch.uint8), None, 7),
    ],
)
def test_other_things_are_refused_with_what_is_wanted(source):
    with pytest.raises(ValueError, match=f"H x W x 3.*not this {type(source).__name__}"):
        read_photo(source)


def test_a_photo_too_big_for_memory_is_named(tmp_path, monkeypatch):
    path = save(tmp_path / "huge.png", picture(0).convert("L"))
    monkeypatch.setattr(Image.Image, "convert", lambda *_: bytearray(2**60))
    with pytest.raises(ValueError, match="huge.png: too large for the memory"):
        read_photo(path)


@pytest.mark.skipif(sys.platform != "linux", reason="other systems refuse such names")
def test_undecodable_names_are_found_and_read(tmp_path):
    wanted = tree(tmp_path, os.fsdecode(b"\x8akoda/\xe9.png"))
    assert find_photos([tmp_path]) == wanted and read_photo(wanted[0]).shape == (3, 64, 96)


@pytest.mark.filterwarnings("error")
def test_threads_read_above_pillows_limit_without_warnings_and_restore_it(tmp_path, monkeypatch):
    paths = [save(tmp_path / "phone.jpg", Image.new("L", (12_000, 9_000))), *tree(tmp_path, "a.tif", "b.png") * 40]
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 4000)
    with ThreadPoolExecutor(4) as pool:
        shapes = list(pool.map(lambda path: read_photo(path, (0, 0, 12_000, 9_000), (64, 64)).shape, paths))
    assert shapes == [(3, 1125, 1500), *[(3, 64, 96)] * 80] and Image.MAX_IMAGE_PIXELS == 4000


def test_a_png_with_unreadable_exif_is_read_as_it_lies(tmp_path):
    assert torch.equal(read_photo(save(tmp_path / "a.png", picture(0), exif=b"garbage!")), pixels(picture(0)))
