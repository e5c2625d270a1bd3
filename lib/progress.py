"""Progress bars as lines of text, for a process that has no screen of its own to draw on."""

import io
import time
from collections.abc import Callable
from typing import Any

from tqdm import tqdm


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
