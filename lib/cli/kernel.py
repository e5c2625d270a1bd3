"""The kernel of `carstudy run`: IPython's own, except that progress bars go to the terminal and not the notebook."""

import os
from typing import Any

import tqdm
import tqdm.auto

from lib.system.processes import line_bar

LINE_SECONDS = 15


def main(label: str, redraw: bool, connection_file: str) -> None:
    """Without `redraw`, as in a log or beside other kernels, a bar is a labelled line now and then."""
    terminal = open(os.dup(2), "w", 1, errors="replace")  # noqa: SIM115 (ipykernel is about to capture descriptor 2)

    class TerminalBar(tqdm.tqdm):
        def __init__(self, *arguments: Any, **settings: Any) -> None:
            settings.update(file=terminal, dynamic_ncols=True)
            super().__init__(*arguments, **settings)

    bar = TerminalBar if redraw else line_bar(lambda line: terminal.write(f"{label}: {line}\n"), LINE_SECONDS)
    tqdm.auto.tqdm = bar  # type: ignore[misc, assignment]
    from ipykernel.kernelapp import IPKernelApp

    IPKernelApp.launch_instance(["-f", connection_file, "--HistoryManager.enabled=False"])
