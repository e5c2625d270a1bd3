"""Picking a device, and the arithmetic that is fastest on it."""

import ctypes
import platform

import torch

from lib.system.processes import reader_threads


def _keep_freed_memory() -> None:
    """glibc hands every large freed tensor back to the system, and faulting it in again takes a quarter of a pass."""
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_threshold, libc = -1, -3, ctypes.CDLL(None)
        libc.mallopt(trim_threshold, 512 << 20)
        libc.mallopt(mmap_threshold, 32 << 20)


def pick_device(name: str = "auto") -> torch.device:
    """The named device, or for "auto" the first of CUDA, MPS and the CPU that is present."""
    _keep_freed_memory()
    present = {"cuda": torch.cuda.is_available(), "mps": torch.backends.mps.is_available(), "cpu": True}
    if name in ("auto", ""):
        return torch.device(next(kind for kind, found in present.items() if found))
    if not present.get(name.partition(":")[0]):
        choices = ", ".join(kind for kind, found in present.items() if found)
        raise ValueError(f"There is no device {name!r} here. Choose from: auto, {choices}.")
    return torch.device(name)


def half_type(device: torch.device) -> torch.dtype | None:
    """The 16-bit type that `device` computes natively, if any. Emulated bfloat16 is slower than float32."""
    if device.type == "cuda":
        return torch.bfloat16 if torch.cuda.get_device_capability(device)[0] >= 8 else torch.float16
    if device.type == "cpu" and torch.cpu._is_avx512_bf16_supported():
        return torch.bfloat16
    return None


def mixed_precision(device: torch.device, wanted: bool = True) -> torch.autocast:
    half = half_type(device) if wanted else None
    return torch.autocast(device.type if half else "cpu", half, enabled=half is not None)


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
