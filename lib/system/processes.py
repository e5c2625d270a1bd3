"""Child processes, progress bars, and threads that work ahead."""

import io
import itertools
import os
import sys
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

from tqdm import tqdm

from lib.system.files import PACKAGE

LOG_SECONDS = 15
_chosen_bar: Callable[..., tqdm] | None = None


def python_calling(module: str, *arguments: str | int) -> list[str]:
    """The command that calls `module.main(*arguments)` in this interpreter, whatever `lib` the current folder holds."""
    deaf = "import signal; signal.signal(signal.SIGINT, signal.SIG_IGN)"  # the parent decides when to stop
    load = f"import sys; sys.path.insert(0, {str(PACKAGE.parent)!r}); import lib; del sys.path[0]"
    return [sys.executable, "-P", "-c", f"{deaf}; {load}; from {module} import main; main(*{list(arguments)!r})"]


def progress_bar(iterable: Iterable[Any] | None = None, **settings: Any) -> tqdm:
    """A `tqdm` for where it is seen: redrawn in a terminal, text that vanishes in a notebook, and lines in a log."""
    ipython = sys.modules.get("IPython")
    if _chosen_bar:
        bar = _chosen_bar
    elif ipython and hasattr(ipython.get_ipython(), "kernel"):
        handle = ipython.display.DisplayHandle()
        shows = itertools.chain([handle.display], itertools.repeat(handle.update))
        bar = line_bar(lambda line: next(shows)({"text/plain": line} if line else {}, raw=True), 0.25)
    elif sys.stderr.isatty():
        bar = tqdm
    else:
        bar = line_bar(lambda line: line and print(line, file=sys.stderr, flush=True), LOG_SECONDS)
    return bar(iterable, **{"leave": False, "delay": 1, "miniters": 0, "dynamic_ncols": True} | settings)


def use_bar(bar: Callable[..., tqdm]) -> None:
    """For a child process whose bars are seen somewhere else."""
    global _chosen_bar
    _chosen_bar = bar


def line_bar(show: Callable[[str], object], seconds: float) -> type[tqdm]:
    """A stand-in for `tqdm` that hands its line to `show`, at most once in `seconds`, and "" when it closes."""

    class LineBar(tqdm):
        monitor_interval = 0  # tqdm would start a thread for each class
        shown_at: float | None = None

        def __init__(self, *arguments: Any, **settings: Any) -> None:
            super().__init__(*arguments, **settings | {"file": io.StringIO(), "ascii": False, "dynamic_ncols": False})

        def display(self, msg: str | None = None, pos: int | None = None) -> None:
            due = self.shown_at is None or time.monotonic() - self.shown_at >= seconds
            if msg is None and due and (line := str(self)):
                self.shown_at = time.monotonic()
                show(line)

        def close(self) -> None:
            super().close()
            if self.shown_at is not None:
                self.shown_at = None
                show("")

    return LineBar


def core_count() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def reader_threads() -> int:
    return min(16, core_count())


def prefetched[Item, Result](work: Callable[[Item], Result], items: Iterable[Item], threads: int) -> Iterator[Result]:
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
