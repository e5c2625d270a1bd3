"""What the caches are made of: arrays by name, and folders of files. Both notice damage by checksum."""

import os
import shutil
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import lru_cache, partial
from pathlib import Path
from typing import Any

import xxhash
from filelock import FileLock
from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import Tensor

from lib.system.files import atomic, writing_to
from lib.system.keys import file_key, key_of


class ArrayCache:
    """Arrays by name. Shards are only ever added whole, so any number of processes can share the folder."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._shards: dict[Path, Any] = {}
        self._stamps: dict[Path, tuple[int, int]] = {}
        self._verified: set[Path] = set()
        self._homes: dict[str, Path] = {}

    def missing(self, names: Sequence[str]) -> set[str]:
        """Those of `names` that are not in the cache. A damaged shard is thrown away, so it counts as missing."""
        self._scan()
        while unchecked := {self._homes[name] for name in names if name in self._homes} - self._verified:
            for path in unchecked:
                if file_key(path) == path.stem:
                    self._verified.add(path)
                else:
                    path.unlink(missing_ok=True)
            self._scan()
        return set(names) - self._homes.keys()

    def names(self) -> list[str]:
        """All that the undamaged shards hold."""
        self._scan()
        self.missing(list(self._homes))
        return list(self._homes)

    def put(self, arrays: dict[str, Tensor]) -> None:
        content = save({name: array.contiguous().clone() for name, array in arrays.items()})
        with atomic(self.folder / f"{xxhash.xxh3_128_hexdigest(content)}.safetensors") as scratch:
            scratch.write_bytes(content)

    def require(self, names: Sequence[str]) -> None:
        """Take in what `put` wrote, and make sure that it holds `names`."""
        if self.missing(names):
            raise OSError(f"The cache in {self.folder} does not keep what is written to it. Check that disk.")

    def reader(self, name: str) -> Callable[[], Tensor]:
        """It holds its shard open, so it goes on working if the cache is cleared under a running kernel."""
        return partial(self._shards[self._homes[name]].get_tensor, name)

    def _scan(self) -> None:
        stamps = {path: _stamp(path) for path in self.folder.glob("*.safetensors")}
        if stamps == self._stamps:
            return
        unchanged = {path for path, stamp in stamps.items() if self._stamps.get(path) == stamp}
        shards = {path: shard for path, shard in self._shards.items() if path in unchanged}
        for path in sorted(stamps.keys() - unchanged):
            try:
                shards[path] = safe_open(path, "pt")
            except SafetensorError:
                path.unlink(missing_ok=True)
                del stamps[path]
        self._homes = {name: path for path, shard in shards.items() for name in shard.keys()}  # noqa: SIM118
        self._shards, self._stamps, self._verified = shards, stamps, self._verified & unchanged


def _stamp(path: Path) -> tuple[int, int]:
    status = os.stat(path)
    return status.st_size, status.st_mtime_ns


@lru_cache(maxsize=32)
def array_cache_at(folder: Path) -> ArrayCache:
    """One `ArrayCache` a folder, so that a process verifies each shard once."""
    return ArrayCache(folder)


def remembered(cache: Path, compute: Callable[[], dict[str, Tensor]], *inputs: Any) -> dict[str, Tensor]:
    """What `compute` gave before for these `inputs`, which must be all that decides it. Tensors count by content."""
    contents = [(each.shape, str(each.dtype), _digest(each)) if isinstance(each, Tensor) else each for each in inputs]
    kept = ArrayCache(cache / "views" / key_of(contents))
    with suppress(OSError):
        if names := kept.names():
            return {name: kept.reader(name)() for name in names}
    found = compute()
    with suppress(OSError):  # a full or read-only cache only costs time
        kept.put(found)
    return found


def _digest(tensor: Tensor) -> str:
    return xxhash.xxh3_128_hexdigest(tensor.contiguous().numpy().data)


SEAL = "seal"


def checksummed_folder(folder: Path, fill: Callable[[Path], None]) -> Path:
    """`folder`, holding exactly what `fill` wrote into an empty one. Processes that want it wait for the first."""
    with writing_to(folder):
        folder.parent.mkdir(parents=True, exist_ok=True)
    with writing_to(folder.parent), FileLock(f"{folder}.lock"):
        if not (folder / SEAL).is_file() or (folder / SEAL).read_bytes() != _checksum(folder):
            with atomic(folder) as scratch:
                scratch.mkdir()
                fill(scratch)
                (scratch / SEAL).write_bytes(_checksum(scratch))
                shutil.rmtree(folder, ignore_errors=True)  # only now, as `fill` may fail for lack of a network
    return folder


def _checksum(folder: Path) -> bytes:
    """Hidden files do not count, since a file manager leaves them in any folder that it shows."""
    files = (file for file in folder.glob("[!.]*") if file.name != SEAL)
    return key_of({file.name: xxhash.xxh3_128_hexdigest(file.read_bytes()) for file in files}).encode()
