"""What the caches take, and clearing them."""

import os
import shutil
from pathlib import Path

from tqdm import tqdm

from lib.system.files import cache_home

# The cache folder is the user's choice and may hold other things, so only these are ever counted or removed.
PARTS = {
    "views": "resized photos, trunk features and runs' outputs",
    "fingerprints": "the hashes of photos",
    "rendered": "the built-in set",
    "detections": "vehicle boxes",
    "fitting": "the trainings behind `carstudy fit`; saved models need none of them",
    "hub": "photos of hf: data sets",
}


def _bytes_in(folder: Path) -> int:
    return sum(os.lstat(os.path.join(root, name)).st_size for root, _, names in os.walk(folder) for name in names)


def describe_caches() -> str:
    sizes = {name: _bytes_in(cache_home() / name) for name in PARTS}
    rows = [*((name, size, PARTS[name]) for name, size in sizes.items()), ("total", sum(sizes.values()), cache_home())]
    return "\n".join(f"{name:<13}{tqdm.format_sizeof(size, 'B'):>8}  {what}" for name, size, what in rows)


def clear_caches() -> None:
    """A part that the user has made a link leads to a folder of theirs, which is left alone."""
    for name in PARTS:
        if (folder := cache_home() / name).is_dir() and not folder.is_symlink():
            shutil.rmtree(folder)
