"""A cached folder of files that is made in one go, and made again if any byte of it has changed since."""

import shutil
from collections.abc import Callable
from pathlib import Path

from filelock import FileLock

from lib.files import atomic
from lib.keys import file_key, key_of

SEAL = "seal"


def sealed_folder(folder: Path, fill: Callable[[Path], None]) -> Path:
    """`folder`, holding exactly what `fill` wrote into an empty one. Processes that want it wait for the first."""
    folder.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(f"{folder}.lock"):
        if not (folder / SEAL).is_file() or (folder / SEAL).read_bytes() != _checksum(folder):
            with atomic(folder) as scratch:
                scratch.mkdir()
                fill(scratch)
                (scratch / SEAL).write_bytes(_checksum(scratch))
                shutil.rmtree(folder, ignore_errors=True)  # only now, as `fill` may fail for lack of a network
    return folder


def _checksum(folder: Path) -> bytes:
    """Hidden files do not count, since a file manager leaves them in any folder that it shows."""
    return key_of({file.name: file_key(file) for file in folder.glob("[!.]*") if file.name != SEAL}).encode()
