"""Priors spelled out as plain tensors, for the peers and for generating predictions."""

from dataclasses import dataclass

import torch
from torch import Tensor

import detassign as da


@dataclass(frozen=True)
class Priors:
    boxes: Tensor  # [A,4], or [B,A,4] for proposals
    centers: Tensor  # [A,2] (x, y)
    sizes: Tensor  # [A,2] (w, h), free of the rounding in `boxes`
    strides: Tensor  # [A,2] (x, y)
    levels: list[tuple[int, int, int]]  # rows, columns, priors a cell

    @classmethod
    def of(cls, grid: da.Grid) -> "Priors":
        levels = [(level.rows, level.columns, len(level.shapes)) for level in grid.levels]
        sizes = torch.cat([torch.tensor(level.shapes).repeat(level.rows * level.columns, 1) for level in grid.levels])
        return cls(grid.boxes(), grid.centers(), sizes, grid.strides().contiguous(), levels)

    @classmethod
    def of_proposals(cls, boxes: Tensor) -> "Priors":
        """These lie on no grid, so they have only their boxes."""
        nothing = torch.empty(0, 2)
        return cls(boxes, nothing, nothing, nothing, [])

    def to(self, device: str) -> "Priors":
        tensors = (self.boxes, self.centers, self.sizes, self.strides)
        return Priors(*(tensor.to(device) for tensor in tensors), self.levels)

    @property
    def level_counts(self) -> list[int]:
        return [rows * columns * shapes for rows, columns, shapes in self.levels]

    def level_indices(self) -> Tensor:
        """`[A]`: each prior's level."""
        return torch.repeat_interleave(torch.tensor(self.level_counts, device=self.boxes.device))

    def squares(self, side: float) -> Tensor:
        """`[A,4]`: a box of `side` strides about each prior."""
        half = side / 2 * self.strides
        return torch.cat([self.centers - half, self.centers + half], dim=1)
