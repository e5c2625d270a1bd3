"""What the caches take, and clearing them."""

import os
import re
import shutil
from contextlib import suppress
from pathlib import Path

from tqdm import tqdm

from lib.system.files import cache_home

_KEY = "[0-9a-f]{24}"
_SCRATCH = r"(.*/)?\.[0-9a-f]{32}\.partial"  # what a killed `atomic` leaves
# The cache folder is the user's choice and may hold other things, even in folders of these names. So each part has
# a pattern for the kit's own entries, and only those are ever counted or removed.
PARTS = {
    "views": (_KEY, "resized photos, trunk features and runs' outputs"),
    "fingerprints": (r"v\d+/([0-9a-f]{32}\.\w+|[0-9a-f]{2}\.lock)", "the hashes of photos"),
    "rendered": (r"[0-9a-f]{16}(\.lock)?", "the built-in set"),
    "detections": (_KEY, "vehicle boxes"),
    "fitting": (
        rf"{_KEY}|unfinished/(slot-)?{_KEY}(\.lock|\.progress)?|slurm/[0-9a-f]{{8}}-(\d+|%j)"
        r"|tensorboard/.+_[0-9a-f]{8}",
        "the trainings behind `carstudy fit`; saved models need none of them",
    ),
    "carstudy-hub": ("[^/]+", "photos of hf: data sets"),
}


def _entries(part: str) -> list[Path]:
    """A link leads to a folder of the user's, which is left alone."""
    home, own = cache_home(), re.compile(f"{PARTS[part][0]}|{_SCRATCH}").fullmatch
    found = list(home.glob(f"{part}/*"))
    found += [path for inner in found if not own(inner.name) for path in inner.glob("*")]
    found = [path for path in found if own(path.relative_to(home / part).as_posix())]
    if part == "carstudy-hub":  # version 0.1.0 kept these in `hub`, which is Hugging Face's name too
        sets = [seal.parent for seal in home.glob("hub/*/seal") if seal.with_name("index.json").exists()]
        found += [path for folder in sets for path in (folder, Path(f"{folder}.lock")) if path.exists()]
    return [path for path in found if path.resolve() == home.resolve() / path.relative_to(home)]


def _bytes_in(path: Path) -> int:
    files = [os.path.join(root, name) for root, _, names in os.walk(path) for name in names]
    return sum(os.lstat(file).st_size for file in (files if path.is_dir() else [path]))


def describe_caches() -> str:
    rows = [(part, sum(map(_bytes_in, _entries(part))), what) for part, (_, what) in PARTS.items()]
    rows.append(("total", sum(size for _, size, _ in rows), str(cache_home())))
    return "\n".join(f"{name:<13}{tqdm.format_sizeof(size, 'B'):>8}  {what}" for name, size, what in rows)


def clear_caches() -> None:
    for path in (path for part in PARTS for path in _entries(part)):
        if path.is_dir():
            shutil.rmtree(path)
        path.unlink(missing_ok=True)
        with suppress(OSError):  # a folder goes with its last entry
            for parent in path.relative_to(cache_home()).parents[:-1]:
                (cache_home() / parent).rmdir()
