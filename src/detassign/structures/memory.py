"""Where a tensor lives: what may be done with it there, and how to allocate results quickly."""

import ctypes
import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

_LARGE = 1 << 22  # Bytes.


def on_host(tensor: Tensor) -> bool:
    """Whether NumPy may stand in. It compares and selects several times faster than PyTorch does on a CPU."""
    return tensor.device.type == "cpu" and not torch.compiler.is_compiling()


def may_wait(tensor: Tensor) -> bool:
    """Whether sizes may depend on its values. That would stall a CUDA stream, or break a compiled graph."""
    return not tensor.is_cuda and not torch.compiler.is_compiling()


def true_places(values: Tensor) -> tuple[Tensor, ...]:
    """The indices of the few entries that are not 0. This waits for a GPU."""
    if not on_host(values):
        return values.nonzero(as_tuple=True)
    flat = np.flatnonzero(values.numpy().astype(bool, copy=False))
    return tuple(map(torch.from_numpy, np.unravel_index(flat, values.shape) if values.ndim > 1 else (flat,)))


def allocate(shape: Sequence[int], dtype: torch.dtype, device: torch.device, zeroed: bool) -> Tensor:
    if device.type != "cpu" or torch.compiler.is_compiling():
        return (torch.zeros if zeroed else torch.empty)(shape, dtype=dtype, device=device)
    size = math.prod(shape) * dtype.itemsize
    if size >= _LARGE:  # NumPy asks for huge pages, which take far fewer faults, and come zeroed.
        return torch.from_numpy((np.zeros if zeroed else np.empty)(size, np.uint8)).view(dtype).view(*shape)
    tensor = torch.empty(shape, dtype=dtype, device=device)
    if zeroed:  # PyTorch would wake its threads for this, and they would go on spinning beside the kernels'.
        ctypes.memset(tensor.data_ptr(), 0, size)
    return tensor
