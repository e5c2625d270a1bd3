from pathlib import Path

import pandas as pd
import pytest
import torch
from PIL import Image
from torchvision.transforms.v2.functional import to_pil_image

from lib.data import originals
from lib.data.augment import random_crops
from lib.data.originals import crops_on_card, crops_on_host, decodes_jpegs
from lib.data.photos import read_photo
from lib.system.keys import file_key
from tests.test_augment import picture, seeded

pytestmark = pytest.mark.filterwarnings("ignore:The image decoding")
CPU, CUDA, SIZE, ALL = torch.device("cpu"), torch.device("cuda"), (24, 32), torch.arange(10)


@pytest.fixture
def files(tmp_path):
    """Three plain JPEGs, and then files that only Pillow's path reads rightly."""
    image, turned = to_pil_image(picture(60, 90)), Image.Exif()
    turned[0x0112] = 6
    options = [{}, {"progressive": True}, {"subsampling": 0}, {"exif": turned}, {"xmp": b'tiff:Orientation="6"'}]
    files = [(image, each) for each in [*options, {"format": "PNG"}, {}, {}]]
    files += [(image.convert(mode), {}) for mode in ("L", "CMYK")]
    paths = [tmp_path / f"{number}.jpg" for number in range(len(files))]
    for path, (each, settings) in zip(paths, files, strict=True):
        each.save(path, **settings)
    paths[6].write_bytes(paths[6].read_bytes()[:-2])
    boxes = [(10, 10, 50, 40) if number == 7 else None for number in range(len(paths))]
    return pd.DataFrame({"path": map(str, paths), "digest": map(file_key, paths), "box": boxes})


@pytest.fixture(params=["working", "failing", "dropped"])
def decoder(request, monkeypatch):
    def failing(*_, **__):
        raise RuntimeError("nvJPEG refuses this file.")

    if request.param == "failing":
        monkeypatch.setattr(originals.io, "decode_jpeg", failing)
    if request.param == "dropped":
        monkeypatch.delattr(originals.io, "decode_jpeg")
    return request.param


def pillows_crops(files):
    return random_crops([read_photo(row.path, row.box) for row in files.itertuples()], SIZE, seeded())


@pytest.mark.parametrize("threads", [0, 2])
def test_crops_of_files_are_those_of_pillows_photos(files, decoder, threads, monkeypatch):
    by_pillow = []
    monkeypatch.setattr(
        originals, "read_photo", lambda *given, **more: by_pillow.append(1) or read_photo(*given, **more)
    )
    assert torch.equal(crops_on_host(files, SIZE, threads)(ALL, seeded()), pillows_crops(files))
    assert len(by_pillow) == (7 if decoder == "working" else 10)


@pytest.mark.parametrize("device", [CPU, pytest.param(CUDA, marks=pytest.mark.gpu)])
def test_a_card_gives_the_same_crops(files, decoder, device):
    assert decodes_jpegs(device) == (decoder == "working" and device == CUDA)
    read, crop = crops_on_card(files, SIZE, device)
    errors = (crop(read(ALL, seeded()), seeded()).cpu().float() - pillows_crops(files)).abs()
    # A card upsamples colour and resizes in its own way.
    assert errors.mean((1, 2, 3)).max() <= (0 if device == CPU else 4)


def test_the_device_is_idle_while_it_decodes(files, monkeypatch):
    """Otherwise nvJPEG overwrites memory of steps that are still queued."""
    calls, decode_jpeg = [], originals.io.decode_jpeg
    monkeypatch.setattr(torch.cpu, "synchronize", lambda _: calls.append("wait"))
    monkeypatch.setattr(originals.io, "decode_jpeg", lambda *given: calls.append("decode") or decode_jpeg(*given))
    read, crop = crops_on_card(files, SIZE, CPU)
    crop(read(ALL[:3], seeded()), seeded())
    assert calls == ["wait", "decode", "wait"]


@pytest.mark.parametrize("change", [lambda old: old + old, lambda old: old[:-9] + b"\0" + old[-8:]])
def test_a_file_that_changes_during_training_is_refused(files, change):
    load, path = crops_on_host(files, SIZE), Path(files["path"][0])
    path.write_bytes(change(path.read_bytes()))
    with pytest.raises(ValueError, match="changed since"):
        load(ALL, seeded())
