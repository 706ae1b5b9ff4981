"""A grid spelled out as plain tensors, for the peers and for generating predictions."""

from dataclasses import dataclass

from torch import Tensor

import detassign as da


@dataclass(frozen=True)
class Priors:
    boxes: Tensor  # [A,4]
    centers: Tensor  # [A,2] (x, y)
    strides: Tensor  # [A,2] (x, y)
    levels: list[tuple[int, int, int]]  # rows, columns, priors a cell

    @classmethod
    def of(cls, grid: da.Grid) -> "Priors":
        levels = [(level.rows, level.columns, len(level.shapes)) for level in grid.levels]
        return cls(grid.boxes(), grid.centers(), grid.strides().contiguous(), levels)

    def to(self, device: str) -> "Priors":
        return Priors(self.boxes.to(device), self.centers.to(device), self.strides.to(device), self.levels)

    @property
    def level_counts(self) -> list[int]:
        return [rows * columns * shapes for rows, columns, shapes in self.levels]
