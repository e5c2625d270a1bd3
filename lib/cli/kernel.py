"""The kernel of `carstudy run`: IPython's own, except that progress bars go to the terminal and not the notebook."""

import gc
import os
from functools import partial

from ipykernel.kernelapp import IPKernelApp
from tqdm import tqdm

from lib.system.processes import LOG_SECONDS, line_bar, use_bar


def main(label: str, redraw: bool, connection_file: str) -> None:
    """Without `redraw`, as in a log or beside other kernels, a bar is a labelled line now and then."""
    terminal = open(os.dup(2), "w", 1, errors="replace")  # noqa: SIM115 (ipykernel is about to capture descriptor 2)
    lines = line_bar(lambda line: line and terminal.write(f"{label}: {line}\n"), LOG_SECONDS)
    use_bar(partial(tqdm, file=terminal) if redraw else lines)
    gc.set_threshold(50_000)  # importing torch makes many objects and no garbage, and searching them takes a second
    IPKernelApp.launch_instance(["-f", connection_file, "--HistoryManager.enabled=False"])
