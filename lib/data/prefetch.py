"""Working ahead in threads. Decoding releases the GIL, and threads need neither fork nor shared memory."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

import torch

Item = TypeVar("Item")
Result = TypeVar("Result")


def core_count() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def reader_threads() -> int:
    return min(16, core_count())


def loader_threads(device: torch.device) -> int:
    """On the CPU the network already fills every core, and a loader beside it only stalls its thread pool."""
    return 0 if device.type == "cpu" else reader_threads()


def prefetched(work: Callable[[Item], Result], items: Iterable[Item], threads: int) -> Iterator[Result]:
    """`map(work, items)`, in order, with a bounded number of results made ahead by `threads` threads."""
    if threads == 0:
        yield from map(work, items)
        return
    with ThreadPoolExecutor(threads) as pool:
        pending: deque[Future[Result]] = deque()
        for item in items:
            pending.append(pool.submit(work, item))
            if len(pending) > threads + 1:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
