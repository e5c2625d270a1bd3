"""Picking a device, and how much work to give it at once."""

import ctypes
import platform
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager

import torch

from lib.system.processes import reader_threads


def _keep_freed_memory() -> None:
    """glibc hands every large freed tensor back to the system, and faulting it in again takes a quarter of a pass."""
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_threshold, libc = -1, -3, ctypes.CDLL(None)
        libc.mallopt(trim_threshold, 512 << 20)
        libc.mallopt(mmap_threshold, 32 << 20)


def _usable_cards() -> list[int]:
    """The CUDA cards that this build of torch has kernels for. Those of one generation run on its later cards."""
    built = [(*divmod(int(re.sub(r"\D", "", name)), 10), name) for name in torch.cuda.get_arch_list()]

    def runs(card: tuple[int, int]) -> bool:
        fitting = ((major, minor) <= card and (major == card[0] or "compute" in name) for major, minor, name in built)
        return bool(torch.version.hip) or not built or any(fitting)

    cards = range(torch.cuda.device_count() if torch.cuda.is_available() else 0)
    return [index for index in cards if runs(torch.cuda.get_device_capability(index))]


def pick_device(name: str = "auto") -> torch.device:
    """The named device, or for "auto" the first of CUDA, MPS and the CPU that torch can run on."""
    _keep_freed_memory()
    cards = [] if name == "cpu" else _usable_cards()
    names = ["cuda"] * (0 < len(cards) == torch.cuda.device_count()) + [f"cuda:{index}" for index in cards]
    names += ["mps"] * torch.backends.mps.is_available() + ["cpu"]
    too_old = name != "cpu" and torch.cuda.is_available() and not cards
    cause = f" torch {torch.__version__} has no kernels for this machine's card; install a build that has." * too_old
    if name not in ("auto", "", *names):
        raise ValueError(f"There is no device {name!r} here. Choose from: auto, {', '.join(names)}.{cause}")
    if cause:
        print(f"Using {names[0]}.{cause}", file=sys.stderr)
    return torch.device(name if name in names else names[0])


def inference_batch(device: torch.device) -> int:
    """How many photos pass a network at once when nothing trains."""
    return 16 if device.type == "cpu" else 128


def machine_name(device: torch.device) -> str:
    """What a timing on `device` is a timing of."""
    if device.type == "cuda":
        return torch.cuda.get_device_name(device)
    return f"{device.type} of {platform.node()}, {torch.get_num_threads()} threads"


def loader_threads(device: torch.device) -> int:
    """On the CPU the network already fills every core, and a loader beside it only stalls its thread pool."""
    return 0 if device.type == "cpu" else reader_threads()


@contextmanager
def one_thread() -> Iterator[None]:
    """For tiny operations. Threads would spend longer waiting for one another, the more so beside a busy process."""
    usual = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(usual)
