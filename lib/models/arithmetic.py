"""The fastest way to run a network on a device, in 16 bits or in true float32."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any

import torch
from torch.nn.functional import linear
from torch.overrides import TorchFunctionMode

from lib.scores import linear_by_convolution


def half_type(device: torch.device, wanted: bool = True) -> torch.dtype | None:
    """The 16-bit type that `device` computes natively, if any. Emulated bfloat16 is slower than float32."""
    if wanted and device.type == "cuda":
        return torch.bfloat16 if torch.cuda.get_device_capability(device)[0] >= 8 else torch.float16
    if wanted and device.type == "cpu" and torch.cpu._is_avx512_bf16_supported() and _onednn_has_bfloat16():
        return torch.bfloat16
    return None


def _onednn_has_bfloat16() -> bool:
    """ONEDNN_MAX_CPU_ISA can switch it off."""
    return torch.ops.mkldnn._is_mkldnn_bf16_supported()


class _LinearByConvolution(TorchFunctionMode):
    """A mode and not a layer, so that it reaches any backbone and leaves what is saved or exported alone."""

    def __torch_function__(self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
        on_tokens = func is linear and args[0].ndim > 2
        return (linear_by_convolution if on_tokens else func)(*args, **(kwargs or {}))


@contextmanager
def cudnn_settings(*, exact: bool, benchmark: bool = False) -> Iterator[None]:
    """Left alone, cuDNN rounds float32 to TF32 on recent cards. The user's own settings come back afterwards."""
    cudnn: Any = torch.backends.cudnn
    before = cudnn.benchmark, cudnn.conv.fp32_precision, cudnn.rnn.fp32_precision
    cudnn.benchmark = cudnn.benchmark or (benchmark and not cudnn.deterministic)
    if exact:
        cudnn.allow_tf32 = False
    try:
        yield
    finally:
        if exact:
            cudnn.allow_tf32 = before[1] == "tf32"  # torch refuses to go on if its two switches disagree
        cudnn.benchmark, cudnn.conv.fp32_precision, cudnn.rnn.fp32_precision = before


def arithmetic(device: torch.device, mixed: bool) -> AbstractContextManager[Any]:
    """The context of a forward pass."""
    if half := half_type(device, mixed):
        return torch.autocast(device.type, half)
    if device.type == "cuda":
        return cudnn_settings(exact=True)
    return _LinearByConvolution() if device.type == "cpu" else nullcontext()
