"""Recognises a host's anchors as a `Grid`, on which rules are faster than on a list of boxes."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import torch
from torch import Tensor

from detassign.structures.grid import Grid

Pairs = tuple[tuple[int, int], ...]


class GridFinder:
    """For one generator, whose anchors depend on sizes alone. Only a new size waits for a GPU."""

    def __init__(self) -> None:
        self._found: dict[tuple[object, ...], tuple[Any, ...] | None] = {}

    def find(
        self, size: tuple[int, int], strides: Pairs, cells: Pairs, counts: Sequence[int], anchors: Tensor
    ) -> Grid | None:
        """The grid whose boxes equal the `[A, 4]` anchors, of which each level has `counts`, if there is one."""
        key = size, strides, cells, anchors.dtype
        if key not in self._found:
            self._found[key] = _arguments(size, strides, cells, counts, anchors.detach().cpu())
        arguments = self._found[key]
        return None if arguments is None else shared_grid(*arguments)


# Bounded, since a grid holds tables on its device and a run may see hundreds of sizes.
shared_grid = lru_cache(maxsize=32)(Grid)


def _arguments(
    size: tuple[int, int], strides: Pairs, cells: Pairs, counts: Sequence[int], anchors: Tensor
) -> tuple[Any, ...] | None:
    shapes = []
    for level, (rows, columns) in zip(torch.split(anchors.float(), list(counts)), cells, strict=True):
        first_cell = level[: len(level) // (rows * columns)]
        shapes.append(tuple(map(tuple, (first_cell[:, 2:] - first_cell[:, :2]).tolist())))
    offset = float(anchors[0, 0::2].float().mean()) / strides[0][1]
    arguments = size, strides, tuple(shapes), round(offset, 3), cells
    try:
        boxes = shared_grid(*arguments).boxes()
    except ValueError:
        return None
    # Under autocast a host rounds its anchors to 16 bits, by several pixels. The grid has those that it meant.
    rounding = 2 * torch.finfo(anchors.dtype).eps * float(boxes.abs().max()) if anchors.element_size() < 4 else 0
    same = boxes.shape == anchors.shape and bool((boxes - anchors.float()).abs().max() <= rounding)
    return arguments if same else None
