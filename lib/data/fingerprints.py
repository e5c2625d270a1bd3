"""What each file holds (digest, size, perceptual hash), read once and remembered.

The memory is a folder of packs: arrays of records that are written once, by atomic rename, and named after their
own checksum. So any number of processes can share it on any file system, and a damaged pack is seen and dropped.
"""

import hashlib
import os
import stat
import time
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from pathlib import Path

import numpy as np
import xxhash
from filelock import FileLock
from tqdm.auto import tqdm

from lib.data.duplicates import HASH_SIDE, perceptual_hash
from lib.data.photos import decode
from lib.system.files import atomic, cache_home
from lib.system.processes import prefetched, reader_threads

# Raise this when a record's meaning changes.
_VERSION = 1
_PACK_RECORDS = 2048
RECORD = np.dtype([("key", "V16"), ("digest", "V16"), ("width", "<i4"), ("height", "<i4"), ("hash", "u1", 32)])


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

    folder = cache_home() / "fingerprints" / f"v{_VERSION}"
    records = _recall(folder, set(keys.values()))
    if wanted := {key for key in keys.values() if key not in records}:
        with ExitStack() as held:
            # Jobs that start together on one source wait for the first. A full or read-only cache only costs time.
            with suppress(OSError):
                folder.mkdir(parents=True, exist_ok=True)
                held.enter_context(FileLock(folder / f"{min(keys.values())[-1]:02x}.lock"))
            records |= _recall(folder, wanted)
            if missing := {path: key for path, key in keys.items() if key not in records}:
                _let_clock_tick(max(changed_ns[path] for path in missing))
                _read_all(folder, missing, records, problems)
    blank = bytes(RECORD.itemsize)
    return np.frombuffer(b"".join(records.get(keys.get(path, b""), blank) for path in paths), RECORD), problems


def _recall(folder: Path, wanted: set[bytes]) -> dict[bytes, bytes]:
    records = {}
    for pack in folder.glob("*.pack"):
        with suppress(OSError):
            data = pack.read_bytes()
            if xxhash.xxh3_128_hexdigest(data) != pack.stem:
                pack.unlink()
                continue
            for index, key in enumerate(np.frombuffer(data, RECORD)["key"].tolist()):
                if key in wanted:
                    records[key] = data[index * RECORD.itemsize : (index + 1) * RECORD.itemsize]
    return records


def _let_clock_tick(changed_ns: int) -> None:
    """A file edited twice within one tick of its file system's clock keeps its key, so read it after that tick."""
    tick = 2.0 if changed_ns % 10**9 == 0 else 0.02
    time.sleep(min(tick, max(0.0, changed_ns / 1e9 + tick - time.time())))


def _read_all(folder: Path, keys: dict[str, bytes], records: dict[bytes, bytes], problems: dict[str, str]) -> None:
    """Add each file to `records` or `problems`. Failures are not remembered, since many of them pass."""
    paths = list(keys)
    with tqdm(total=len(paths), desc="Reading photos", unit="photo", delay=1, leave=False) as bar:
        for start in range(0, len(paths), _PACK_RECORDS):
            batch = paths[start : start + _PACK_RECORDS]
            pack = []
            results = prefetched(lambda path: _read(path, keys[path]), batch, reader_threads())
            for path, result in zip(batch, results, strict=True):
                if isinstance(result, str):
                    problems[path] = result
                else:
                    records[keys[path]] = result
                    pack.append(result)
                bar.update()
            if data := b"".join(pack):
                with suppress(OSError), atomic(folder / f"{xxhash.xxh3_128_hexdigest(data)}.pack") as scratch:
                    scratch.write_bytes(data)


def _read(path: str, key: bytes) -> bytes | str:
    """The file's record, or why it has none."""
    try:
        with open(path, "rb") as file:
            # Decoding comes first, because it refuses most bad files from their header alone.
            image, (width, height) = decode(file, at_least=(HASH_SIDE, HASH_SIDE))
            file.seek(0)
            digest = hashlib.file_digest(file, xxhash.xxh3_128).digest()  # type: ignore[arg-type]
    except OSError as error:
        return error.strerror or str(error)
    except ValueError as error:
        return str(error)
    return np.array((key, digest, width, height, perceptual_hash(image)), RECORD).tobytes()
