"""Child processes, their progress lines, and threads that work ahead."""

import io
import os
import sys
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, TypeVar

from tqdm import tqdm

from lib.system.files import PACKAGE


def python_calling(module: str, *arguments: str | int) -> list[str]:
    """The command that calls `module.main(*arguments)` in this interpreter, whatever `lib` the current folder holds."""
    load = f"import sys; sys.path.insert(0, {str(PACKAGE.parent)!r}); import lib; del sys.path[0]"
    return [sys.executable, "-P", "-c", f"{load}; from {module} import main; main(*{list(arguments)!r})"]


def line_bar(show: Callable[[str], object], seconds: float) -> type[tqdm]:
    """A stand-in for `tqdm` that hands its line to `show`, at most once in `seconds`."""

    class LineBar(tqdm):
        shown_at = -float("inf")

        def __init__(self, *arguments: Any, **settings: Any) -> None:
            settings.update(file=io.StringIO(), ascii=False)
            super().__init__(*arguments, **settings)

        def display(self, msg: str | None = None, pos: int | None = None) -> None:
            if msg is None and time.monotonic() - self.shown_at >= seconds and (line := str(self)):
                self.shown_at = time.monotonic()
                show(line)

    return LineBar


Item = TypeVar("Item")
Result = TypeVar("Result")


def core_count() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def reader_threads() -> int:
    return min(16, core_count())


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
