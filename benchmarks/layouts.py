"""How hosts keep a head's outputs in memory, and the cheapest way from there to `HeadOutputs`."""

from abc import ABC, abstractmethod
from typing import NamedTuple

import torch
from torch import Tensor

import detassign as da


class Stored(NamedTuple):
    """The tensors that a head's last layers leave. A list is empty where the head has no such output."""

    logits: list[Tensor]
    regression: list[Tensor]
    objectness: list[Tensor]

    def leaves(self) -> list[Tensor]:
        return [tensor for tensors in self for tensor in tensors]


class Layout(ABC):
    def store(self, outputs: da.HeadOutputs, grid: da.Grid | None, images: int, device: str) -> Stored:
        """The outputs for the first images, as tensors that take a gradient."""

        def leaves(output: Tensor | None) -> list[Tensor]:
            parts = [] if output is None else self.split(torch.atleast_3d(output[:images]), grid)
            return [part.to(device).contiguous().detach().requires_grad_() for part in parts]

        return Stored(*map(leaves, outputs))

    def outputs(self, stored: Stored, grid: da.Grid | None) -> da.HeadOutputs:
        logits, regression, objectness = (self.join(parts, grid) if parts else None for parts in stored)
        return da.HeadOutputs(logits, regression, None if objectness is None else objectness.squeeze(2))

    @abstractmethod
    def split(self, output: Tensor, grid: da.Grid | None) -> list[Tensor]:
        """From `[B,A,C]`."""

    @abstractmethod
    def join(self, parts: list[Tensor], grid: da.Grid | None) -> Tensor:
        """Back to `[B,A,C]`."""


class ChannelsLast(Layout):
    """`[B,A,C]`."""

    def split(self, output: Tensor, grid: da.Grid | None) -> list[Tensor]:
        return [output]

    def join(self, parts: list[Tensor], grid: da.Grid | None) -> Tensor:
        return parts[0]


class ChannelsFirst(Layout):
    """`[B,C,A]`."""

    def split(self, output: Tensor, grid: da.Grid | None) -> list[Tensor]:
        return [output.mT]

    def join(self, parts: list[Tensor], grid: da.Grid | None) -> Tensor:
        return parts[0].mT


class Maps(Layout):
    """`[B, priors a cell * C, rows, columns]` for each level. Joining them takes a copy."""

    def split(self, output: Tensor, grid: da.Grid) -> list[Tensor]:
        levels = zip(output.split(list(grid.counts), dim=1), grid.levels, strict=True)
        return [part.reshape(len(part), level.rows, level.columns, -1).permute(0, 3, 1, 2) for part, level in levels]

    def join(self, parts: list[Tensor], grid: da.Grid) -> Tensor:
        if len(grid.levels[0].shapes) == 1:
            return torch.cat([part.flatten(2) for part in parts], dim=2).mT
        cells = torch.cat([part.flatten(2).mT for part in parts], dim=1)
        return cells.view(len(cells), len(grid), -1)
