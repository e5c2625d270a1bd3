"""What the benchmarks share: scratch folders, child processes and clocks."""

import multiprocessing
import os
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest.mock import patch

from lib.system.files import PACKAGE


@contextmanager
def scratch(private_cache: bool = True) -> Iterator[Path]:
    """A temporary folder. Until it goes, it also holds the kit's caches and the compilers', so that all start cold."""
    with TemporaryDirectory(prefix="carstudy-benchmark-") as folder, patch.dict(os.environ):
        if private_cache:
            for name in ("CARSTUDY_CACHE", "TORCHINDUCTOR_CACHE_DIR", "TRITON_CACHE_DIR"):
                os.environ[name] = os.path.join(folder, name.lower())
            os.environ.pop("CARSTUDY_RUNS", None)
        yield Path(folder)


def seconds(work: Callable[..., object], *arguments: object) -> float:
    started = time.perf_counter()
    work(*arguments)
    return time.perf_counter() - started


def carstudy(*arguments: str | Path) -> None:
    """The whole command, from the interpreter's start."""
    command = [sys.executable, "-m", "lib", *map(str, arguments)]
    subprocess.run(command, cwd=PACKAGE.parent, stdout=subprocess.DEVNULL, check=True)


def with_peak_memory[Result](work: Callable[..., Result], *arguments: object) -> tuple[Result, float]:
    """The result of `work` in a new process, and that process's peak memory in GB, with torch itself."""
    # A fork server's child starts with a clean peak; a spawned one inherits this process's on Linux.
    with ProcessPoolExecutor(1, mp_context=multiprocessing.get_context("forkserver")) as pool:
        return pool.submit(work, *arguments).result(), pool.submit(_peak_gb).result()


def _peak_gb() -> float:
    import resource  # Unix only, and the other benchmarks should still import elsewhere

    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e9
