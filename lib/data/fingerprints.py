"""What each file holds (digest, size, perceptual hashes), read once and remembered in an `ArrayCache`."""

import hashlib
import os
import stat
import time
from collections.abc import Sequence
from contextlib import ExitStack, suppress

import numpy as np
import torch
import xxhash
from filelock import FileLock

from lib.data.decoding import decode
from lib.data.hashes import HASH_SIDE, perceptual_hashes
from lib.data.photos import NO_MEMORY
from lib.data.stores import ArrayCache
from lib.system.files import cache_home
from lib.system.processes import prefetched, progress_bar, reader_threads

# Raise this when a record's meaning changes.
_VERSION = 2
_PACK_RECORDS = 2048
RECORD = np.dtype([("key", "V16"), ("digest", "V16"), ("width", "<i4"), ("height", "<i4"), ("hashes", "u1", (3, 32))])


def fingerprint(paths: Sequence[str]) -> tuple[np.ndarray, dict[str, str]]:
    """A `RECORD` for each path, and for each unreadable path the cause (its record is all zeros)."""
    keys: dict[str, bytes] = {}
    problems: dict[str, str] = {}
    changed_ns = {}
    for path in dict.fromkeys(paths):
        try:
            status = os.stat(path)
        except OSError as error:
            problems[path] = error.strerror or str(error)
            continue
        if not stat.S_ISREG(status.st_mode):
            problems[path] = "not a file"
            continue
        # No program can set ctime back, so even an edit that keeps size and mtime changes the key.
        state = f"\0{status.st_size} {status.st_mtime_ns} {status.st_ctime_ns} {status.st_ino}"
        keys[path] = xxhash.xxh3_128_digest(os.fsencode(path + state))
        changed_ns[path] = status.st_ctime_ns

    cache = ArrayCache(cache_home() / "fingerprints" / f"v{_VERSION}")
    records = _recall(cache, set(keys.values()))
    if wanted := {key for key in keys.values() if key not in records}:
        with ExitStack() as held:
            # Jobs that start together on one source wait for the first. A full or read-only cache only costs time.
            with suppress(OSError):
                cache.folder.mkdir(parents=True, exist_ok=True)
                held.enter_context(FileLock(cache.folder / f"{min(keys.values())[-1]:02x}.lock"))
            records |= _recall(cache, wanted)
            if missing := {path: key for path, key in keys.items() if key not in records}:
                _let_clock_tick(max(changed_ns[path] for path in missing))
                _read_all(cache, missing, records, problems)
    blank = bytes(RECORD.itemsize)
    return np.frombuffer(b"".join(records.get(keys.get(path, b""), blank) for path in paths), RECORD), problems


def _recall(cache: ArrayCache, wanted: set[bytes]) -> dict[bytes, bytes]:
    records: dict[bytes, bytes] = {}
    with suppress(OSError):
        for name in cache.names():
            pack = cache.reader(name)().numpy()
            keys = pack.view(RECORD)["key"].ravel().tolist()
            records |= {key: pack[index].tobytes() for index, key in enumerate(keys) if key in wanted}
    return records


def _let_clock_tick(changed_ns: int) -> None:
    """A file edited twice within one tick of its file system's clock keeps its key, so read it after that tick."""
    tick = 2.0 if changed_ns % 10**9 == 0 else 0.02
    time.sleep(min(tick, max(0.0, changed_ns / 1e9 + tick - time.time())))


def _read_all(cache: ArrayCache, keys: dict[str, bytes], records: dict[bytes, bytes], problems: dict[str, str]) -> None:
    """Add each file to `records` or `problems`. Failures are not remembered, since many of them pass."""
    pack: list[bytes] = []
    results = prefetched(lambda path: (path, _read(path, keys[path])), keys, reader_threads())
    for count, (path, result) in enumerate(progress_bar(results, desc="Reading photos", total=len(keys)), 1):
        if isinstance(result, str):
            problems[path] = result
        else:
            records[keys[path]] = result
            pack.append(result)
        if pack and (len(pack) == _PACK_RECORDS or count == len(keys)):
            data, pack = torch.frombuffer(bytearray().join(pack), dtype=torch.uint8).view(len(pack), -1), []
            with suppress(OSError):
                cache.put({xxhash.xxh3_128_hexdigest(data.numpy().data): data})


def _read(path: str, key: bytes) -> bytes | str:
    """The file's record, or why it has none."""
    try:
        with open(path, "rb") as file:
            # Decoding comes first, because it refuses most bad files from their header alone.
            image, (width, height) = decode(file, at_least=(HASH_SIDE, HASH_SIDE))
            file.seek(0)
            digest = hashlib.file_digest(file, xxhash.xxh3_128).digest()  # type: ignore[arg-type]
        return np.array((key, digest, width, height, perceptual_hashes(image)), RECORD).tobytes()
    except MemoryError:
        return NO_MEMORY
    except (OSError, ValueError) as error:
        return getattr(error, "strerror", None) or str(error)
