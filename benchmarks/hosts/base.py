"""What the benchmark needs from a host."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from importlib import import_module
from typing import Any, ClassVar, Self

import torch
from torch import Tensor, nn

import detassign as da
from benchmarks.layouts import Layout, Stored
from benchmarks.workloads import Workload

Loss = Callable[[], Tensor]


class Host(ABC):
    """One of a host's models, untrained. Only the calls that it hands out are timed, so conversion belongs outside."""

    name: ClassVar[str]
    layout: ClassVar[Layout]  # of its head's outputs
    adapter: ClassVar[str | None] = None  # its module in `detassign.integrations`, if that is measured

    def __init__(self, workload: Workload, device: str) -> None:
        torch.manual_seed(0)
        self.model = self.build(workload).to(device).train()

    def patched(self) -> Self:
        import_module(f"detassign.integrations.{self.adapter}").patch(self.model)
        return self

    @abstractmethod
    def build(self, workload: Workload) -> nn.Module: ...

    @abstractmethod
    def targets(self, workload: Workload) -> Any:
        """The objects, as the host's loader gives them."""

    @abstractmethod
    def loss(self, workload: Workload, grid: da.Grid, outputs: Stored) -> Loss:
        """The total loss of these raw outputs. No layer runs."""

    def forward(self, workload: Workload, images: Tensor) -> Loss:
        """The total loss of these images, through the whole model."""
        raise NotImplementedError


def blank_images(workload: Workload) -> Tensor:
    """For code that reads only their shape."""
    return workload.boxes.new_zeros(()).expand(workload.batch_size, 3, *workload.size)


def blank_features(grid: da.Grid, like: Tensor) -> list[Tensor]:
    """A map for each level, with the batch size and type of `like`, for code that reads no values."""
    return [like.new_zeros(len(like), 1, level.rows, level.columns) for level in grid.levels]
