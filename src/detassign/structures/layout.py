"""What the two kinds of priors, `Grid` and `Priors`, have in common."""

from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import torch
from torch import Tensor

MAX_PRIORS = 2**29 - 1

# A slab is all the priors of one level that have one shape. These are the columns of the two tables about slabs.
STRIDE_X, STRIDE_Y, SHAPE_WIDTH, SHAPE_HEIGHT = range(4)
FIRST, COLUMNS, ROWS, STEP, LEVEL = range(5)
# The rows of the table about priors.
SLAB, ROW, COLUMN = range(3)


class Layout(NamedTuple):
    """All that a rule may know of the priors before it sees a batch. The image's size is not part of it."""

    regular: bool
    strides: tuple[tuple[float, float], ...] | None  # (y, x) for each level
    shapes_per_cell: tuple[int, ...]
    has_boxes: bool
    has_size: bool
    offset: float = 0.0

    @property
    def ranks(self) -> list[int]:
        """Each level's place, counted from the finest. Some heads list the coarsest first."""
        strides = self.strides or [(0.0, 0.0)] * len(self.shapes_per_cell)
        return [
            sum([other < own or (other == own and before < level) for before, other in enumerate(strides)])
            for level, own in enumerate(strides)
        ]


class Geometry(NamedTuple):
    """Of some priors, in pixels. All but `level` end in an axis for x and y."""

    center: Tensor
    shape: Tensor
    stride: Tensor
    level: Tensor


def send(rows: Sequence[Sequence[float]], dtype: torch.dtype, device: torch.device) -> Tensor:
    """A table from the host, on `device` without waiting for it."""
    return torch.tensor(rows, dtype=dtype, device="cpu").to(device, non_blocking=device.type == "cuda")


class Tables:
    """Tensors that outlive the call that made them, and may be read on another CUDA stream."""

    def __init__(self, build: Callable[..., dict[str, Tensor]], *args: Any, device: torch.device) -> None:
        with torch.inference_mode(False):  # They may meet autograd later.
            self._tensors = build(*args, device)
        self._streams = [torch.accelerator.current_stream(device)] if device.type == "cuda" else []

    def ready(self) -> dict[str, Tensor]:
        if self._streams:
            maker = self._streams[0]
            stream = torch.accelerator.current_stream(maker.device_index)
            if torch.cuda.is_current_stream_capturing():  # It began with the device idle, and may not wait.
                _captured.add(self)
            elif stream not in self._streams:
                stream.wait_stream(maker)
                for tensor in self._tensors.values():
                    tensor.record_stream(stream)
                self._streams.append(stream)
        return self._tensors


_captured: set[Tables] = set()  # A CUDA graph has their addresses.
# Trainers describe their priors anew at each step, and there are few different ones.
cached = lru_cache(maxsize=32)(Tables)
