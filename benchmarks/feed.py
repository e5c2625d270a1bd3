"""The most photos a second that any number of loader threads could give a GPU, from 800 × 567 JPEGs.

Threads run side by side, except while one holds Python's global lock (the GIL). So the ceiling is one over the time
for which a photo holds it, which is the time that a second thread loses meanwhile. It needs two idle cores.
"""

import sys
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import torch

from benchmarks.measuring import scratch, seconds
from benchmarks.photos import write_photos
from benchmarks.rows import Row
from lib.data.augment import random_crops
from lib.data.catalog import load_catalog
from lib.data.originals import crops_on_host
from lib.data.photos import read_photo
from lib.system.devices import one_thread

SIZE, BATCH, TARGET, TURNS = (256, 256), 32, 10_000, 3


def run(photos: int = 512) -> list[Row]:
    chance = torch.Generator()
    with scratch() as folder:
        rows = load_catalog(write_photos(folder / "photos", photos, 4))
        ours = crops_on_host(rows, SIZE)

        def by_pillow(positions: torch.Tensor, chance: torch.Generator) -> torch.Tensor:
            return random_crops([read_photo(path) for path in rows["path"].iloc[positions.numpy()]], SIZE, chance)

        def epoch(load: Callable[..., object]) -> None:
            for positions in torch.arange(photos).split(BATCH):
                load(positions, chance)

        with one_thread():
            epochs = [partial(epoch, load) for load in (ours, by_pillow)]
            alone = [photos / min(seconds(each) for _ in range(TURNS)) for each in epochs]
            ceiling = [photos / sorted(_seconds_locked(each) for _ in range(TURNS))[TURNS // 2] for each in epochs]
    return [
        Row("feed, one thread", alone[0], alone[1], "photos/s", "decoding with Pillow", True),
        Row("feed, ceiling of many threads", ceiling[0], ceiling[1], "photos/s", "decoding with Pillow", True),
        Row("feed, ceiling of many threads", ceiling[0], TARGET, "photos/s", "target", True),
    ]


def _seconds_locked(work: Callable[[], None]) -> float:
    """The gaps in a thread that only reads the clock, less those that it has beside a sleeping thread."""

    def lost(beside: Callable[[], None]) -> tuple[float, float]:
        with ThreadPoolExecutor(1) as pool:
            started = last = time.perf_counter()
            running, gaps = pool.submit(beside), 0.0
            while not running.done():
                now = time.perf_counter()
                gaps, last = gaps + (now - last) * (now - last > 3e-6), now
            running.result()
        return gaps, last - started

    usual = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    try:
        (busy, took), (idle, slept) = lost(work), lost(partial(time.sleep, 0.2))
    finally:
        sys.setswitchinterval(usual)
    return max(busy - idle * took / slept, 1e-9)
