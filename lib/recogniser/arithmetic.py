"""The fastest way to run a finished network on a device."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any

import torch
from torch.nn.functional import linear
from torch.overrides import TorchFunctionMode

from lib.scores import linear_by_convolution
from lib.system.devices import half_type, mixed_precision


class _LinearByConvolution(TorchFunctionMode):
    """A mode and not a layer, so that it reaches any backbone and leaves what is saved or exported alone."""

    def __torch_function__(self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
        return (linear_by_convolution if func is linear else func)(*args, **(kwargs or {}))


def arithmetic(device: torch.device, mixed: bool) -> AbstractContextManager[Any]:
    if device.type == "cpu" and not (mixed and half_type(device)):
        return _LinearByConvolution()
    return mixed_precision(device, mixed)
