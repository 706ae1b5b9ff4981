"""Priors on regular grids, one grid for each level of a feature pyramid."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from detassign.structures import layout
from detassign.structures.checks import positive_pair, whole_pair
from detassign.structures.layout import MAX_PRIORS, Geometry, Layout, Tables, cached, send

_MAX_CELLS = 2**15 - 1  # Rows, columns and slabs are stored as int16.
_POINT = (0.0, 0.0)


class Level(NamedTuple):
    rows: int
    columns: int
    stride: tuple[float, float]  # (y, x)
    shapes: tuple[tuple[float, float], ...]  # (w, h); a point is one shape of no size


class Grid:
    """Points or anchor boxes, ordered by level, row, column and shape.

    Args:
        size: The image's (height, width) in pixels, padding included.
        strides: For each level, in the order of the outputs, a stride or a pair (y, x) of them.
        shapes: For each level, the (width, height) of each anchor of a cell. Without them the priors are points.
            Shapes that are all (0, 0) give a cell several points, as in YOLOv1.
        offset: A prior's centre is `(index + offset) * stride`.
        level_sizes: Each level's (rows, columns). By default, the size over the stride, rounded up.

    >>> len(Grid((640, 640), strides=(8, 16, 32)))
    8400
    """

    def __init__(
        self,
        size: Sequence[int],
        strides: Sequence[float | Sequence[float]],
        shapes: Sequence[Sequence[Sequence[float]]] | Tensor | None = None,
        offset: float = 0.5,
        level_sizes: Sequence[Sequence[int]] | None = None,
    ) -> None:
        self.size = whole_pair("size", size)
        if isinstance(strides, int | float) or len(strides) == 0:
            raise ValueError(f"strides is {strides!r}; expected a list, with one for each level")
        for name, values in (("shapes", shapes), ("level_sizes", level_sizes)):
            if values is not None and len(values) != len(strides):
                raise ValueError(f"{name} has {len(values)} levels; expected {len(strides)}, as strides")
        if not 0 <= offset <= 1:
            raise ValueError(f"offset is {offset!r}; expected a fraction of a cell, from 0 to 1")
        self.offset = float(offset)
        self.levels = tuple(self._level(number, strides, shapes, level_sizes) for number in range(len(strides)))
        self.counts = tuple(level.rows * level.columns * len(level.shapes) for level in self.levels)
        self.count = sum(self.counts)
        self.layout = Layout(
            regular=True,
            strides=tuple(level.stride for level in self.levels),
            shapes_per_cell=tuple(len(level.shapes) for level in self.levels),
            has_boxes=any(shape != _POINT for level in self.levels for shape in level.shapes),
            has_size=True,
            offset=self.offset,
        )
        widest = max(sum(self.layout.shapes_per_cell), *(max(level.rows, level.columns) for level in self.levels))
        if self.count > MAX_PRIORS or widest > _MAX_CELLS:
            raise ValueError(
                f"the grid is too large: at most {MAX_PRIORS} priors, and {_MAX_CELLS} rows, columns or shapes"
            )
        self._tables: dict[torch.device, Tables] = {}

    def _level(self, number: int, strides: Any, shapes: Any, level_sizes: Any) -> Level:
        stride = positive_pair(f"strides[{number}]", strides[number])
        if level_sizes is None:
            rows, columns = math.ceil(self.size[0] / stride[0]), math.ceil(self.size[1] / stride[1])
        else:
            rows, columns = whole_pair(f"level_sizes[{number}]", level_sizes[number])
        if shapes is None:
            return Level(rows, columns, stride, (_POINT,))
        listed = shapes[number].tolist() if hasattr(shapes[number], "tolist") else shapes[number]
        if not listed or not all(hasattr(shape, "__len__") for shape in listed):
            raise ValueError(f"shapes[{number}] is {listed!r}; expected a list of (width, height)")
        if all(list(shape) == [0, 0] for shape in listed):
            return Level(rows, columns, stride, (_POINT,) * len(listed))
        return Level(rows, columns, stride, tuple(positive_pair(f"a shape of level {number}", s) for s in listed))

    def __len__(self) -> int:
        return self.count

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Grid) and self._identity() == other._identity()

    def __hash__(self) -> int:
        return hash(self._identity())

    def _identity(self) -> tuple[object, ...]:
        return self.size, self.levels, self.offset

    def __repr__(self) -> str:
        strides = tuple(y if y == x else (y, x) for y, x in (level.stride for level in self.levels))
        kind = "anchors" if self.layout.has_boxes else "points"
        return f"Grid(size={self.size}, strides={strides}, offset={self.offset}: {self.count} {kind})"

    def __getstate__(self) -> dict[str, object]:
        return self.__dict__ | {"_tables": {}}

    def tables(self, device: torch.device) -> dict[str, Tensor]:
        """The look-up tables that formulas read."""
        if torch.compiler.is_compiling():
            return _build_tables(self.levels, device)
        # Held here too, so that they outlive the shared cache for as long as a captured CUDA graph may read them.
        if device not in self._tables:
            self._tables[device] = cached(_build_tables, self.levels, device=device)
        return self._tables[device].ready()

    def at(self, image: Tensor | None, prior: Tensor) -> Geometry:
        """The geometry of the priors with these indices. It is the same in every image."""
        tables = self.tables(prior.device)
        slab, row, column = tables["cells"][:, prior]
        slab = slab.long()
        sizes = tables["slab_sizes"][slab]
        stride, shape = sizes[..., : layout.SHAPE_WIDTH], sizes[..., layout.SHAPE_WIDTH :]
        center = (torch.stack([column, row], -1).float() + self.offset) * stride
        return Geometry(center, shape, stride, tables["slabs"][:, layout.LEVEL][slab])

    def centers(self, device: torch.device | str = "cpu") -> Tensor:
        """`[A, 2]`: x and y of each prior."""
        return self._everywhere(device).center

    def strides(self, device: torch.device | str = "cpu") -> Tensor:
        """`[A, 2]`: each prior's stride along x and y."""
        return self._everywhere(device).stride

    def boxes(self, device: torch.device | str = "cpu") -> Tensor:
        """`[A, 4]`: x1, y1, x2, y2 of each prior. A point is a box of no size."""
        center, shape, _, _ = self._everywhere(device)
        return torch.cat([center - shape / 2, center + shape / 2], 1)

    def _everywhere(self, device: torch.device | str) -> Geometry:
        return self.at(None, torch.arange(self.count, device=device))


def _build_tables(levels: tuple[Level, ...], device: torch.device) -> dict[str, Tensor]:
    cells, first = [], 0
    sizes: list[tuple[float, ...]] = []
    slabs: list[tuple[int, ...]] = []
    for number, (rows, columns, (stride_y, stride_x), shapes) in enumerate(levels):
        ranges = ((0, rows), (0, columns), (len(slabs), len(slabs) + len(shapes)))
        axes = (torch.arange(start, end, dtype=torch.int16, device=device) for start, end in ranges)
        row, column, slab = torch.meshgrid(*axes, indexing="ij")
        cells.append(torch.stack([slab, row, column]).flatten(1))
        sizes += [(stride_x, stride_y, width, height) for width, height in shapes]
        slabs += [(first + index, columns, rows, len(shapes), number) for index in range(len(shapes))]
        first += rows * columns * len(shapes)
    return {
        "cells": torch.cat(cells, 1),
        "slab_sizes": send(sizes, torch.float32, device),
        "slabs": send(slabs, torch.int32, device),
    }
