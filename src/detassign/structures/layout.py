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


class Geometry(NamedTuple):
    """Of some priors, in pixels. All but `level` end in an axis for x and y."""

    center: Tensor
    shape: Tensor
    stride: Tensor
    level: Tensor


def send(rows: Sequence[Sequence[float]], dtype: torch.dtype, device: torch.device) -> Tensor:
    """A table from the host, on `device` without waiting for it."""
    return torch.tensor(rows, dtype=dtype, device="cpu").to(device, non_blocking=device.type == "cuda")


@lru_cache(maxsize=32)
def cached(build: Callable[..., dict[str, Tensor]], *args: Any) -> dict[str, Tensor]:
    """Trainers describe their priors anew at each step, and there are few different ones."""
    with torch.inference_mode(False):  # The tables outlive the call, and may meet autograd later.
        return build(*args)
