"""Random crops straight from photo files, quickly enough to feed a GPU.

Plain JPEGs go to torchvision's decoder, which holds the GIL far less than Pillow does, and runs on a CUDA card.
"""

import os
import re
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

import torch
import xxhash
from pandas import DataFrame
from torch import Generator, Tensor
from torchvision import io

from lib.data.augment import random_crops
from lib.data.decoding import Size
from lib.data.photos import read_photo
from lib.system.processes import prefetched

# JFIF, with a frame header of 8 bits and three colours: so not CMYK.
_PLAIN_JPEG = re.compile(rb"\xff\xd8\xff\xe0..JFIF.*?\xff[\xc0\xc2]\x00\x11\x08....\x03", re.DOTALL)
_NO_DECODER = (RuntimeError, AttributeError)  # torchvision refuses a file, lacks nvJPEG, or has dropped its decoders


def crops_on_host(rows: DataFrame, size: Size, threads: int = 0) -> Callable[[Tensor, Generator], Tensor]:
    """From row positions to a batch. `threads` share the work of one batch."""
    files = _files(rows)

    def decoded(file: Any) -> Tensor:
        with suppress(*_NO_DECODER):
            if (data := _plain_jpeg(file)) is not None:
                return io.decode_jpeg(data, io.ImageReadMode.RGB)
        return _by_pillow(file)

    return lambda at, chance: random_crops(
        list(prefetched(decoded, [files[i] for i in at.tolist()], threads)), size, chance
    )


def crops_on_card(
    rows: DataFrame, size: Size, device: torch.device
) -> tuple[Callable[..., Any], Callable[..., Tensor]]:
    """The host's share of the work, which is to read the files, and the card's."""
    files = _files(rows)

    def read(positions: Tensor, chance: Generator) -> list[Tensor]:
        chosen = [files[at] for at in positions.tolist()]
        return [_by_pillow(file) if (data := _plain_jpeg(file)) is None else data for file in chosen]

    return read, lambda loaded, chance: random_crops(_decoded_on(device, loaded), size, chance)


def decodes_jpegs(device: torch.device) -> bool:
    with suppress(*_NO_DECODER):
        blank = torch.zeros(3, 16, 16, dtype=torch.uint8)
        return device.type == "cuda" and len(_while_idle(device, [io.encode_jpeg(blank)])) == 1
    return False


def _while_idle(device: torch.device, jpegs: list[Tensor]) -> list[Tensor]:
    """nvJPEG writes from a queue of its own, and would be handed memory that waiting training steps still use."""
    wait = partial(torch.get_device_module(device).synchronize, device)
    wait()
    photos = io.decode_jpeg(jpegs, io.ImageReadMode.RGB, device)
    wait()
    return photos


def _decoded_on(device: torch.device, read: list[Tensor]) -> list[Tensor]:
    """`read` holds files' bytes, and photos that Pillow had to decode."""
    jpegs = [item for item in read if item.ndim == 1]
    try:
        decoded = iter(_while_idle(device, jpegs) if jpegs else ())
    except _NO_DECODER:
        decoded = (read_photo(data.numpy().tobytes()).to(device) for data in jpegs)
    return [next(decoded) if item.ndim == 1 else item.to(device) for item in read]


def _files(rows: DataFrame) -> list[Any]:
    """Threads hand the GIL on at each call to the system, so a file's length is asked for only once."""
    lengths = [os.path.getsize(path) if os.path.isfile(path) else 0 for path in rows["path"].tolist()]
    return list(rows[["path", "box", "digest"]].assign(length=lengths).itertuples())


def _by_pillow(file: Any) -> Tensor:
    return read_photo(file.path, file.box, digest=file.digest)


def _plain_jpeg(file: Any) -> Tensor | None:
    """Its bytes, if it is unchanged and whole, and has no EXIF or XMP before its pixels, which could turn it."""
    if file.box is not None or not file.length:
        return None
    descriptor = os.open(file.path, os.O_RDONLY | getattr(os, "O_BINARY", 0))
    try:
        content = os.read(descriptor, file.length + 1)
    finally:
        os.close(descriptor)
    plain = _PLAIN_JPEG.match(content, 0, 1024) and content.find(b"\xff\xe1", 0, content.find(b"\xff\xda")) < 0
    if plain and content.endswith(b"\xff\xd9") and xxhash.xxh3_128_hexdigest(content) == file.digest:
        return torch.frombuffer(bytearray(content), dtype=torch.uint8)
    return None
