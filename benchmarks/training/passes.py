"""A forward and backward pass from a head's raw outputs, on all of a batch or on its first images."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

import detassign as da
from benchmarks.hosts.base import Host, Loss
from benchmarks.layouts import Layout, Stored
from benchmarks.workloads import Workload


@dataclass(frozen=True)
class Batch:
    """It stays on the CPU, so that every device gets the same numbers."""

    workload: Workload
    grid: da.Grid | None  # None for proposals
    outputs: da.HeadOutputs
    layout: Layout
    device: str

    def first(self, images: int) -> tuple[Workload, Stored]:
        """On the device."""
        stored = self.layout.store(self.outputs, self.grid, images, self.device)
        return self.workload.first(images).to(self.device), stored


@dataclass(frozen=True)
class Pass:
    loss: Loss
    leaves: list[Tensor]

    @classmethod
    def of(cls, host: Host, batch: Batch, images: int) -> "Pass":
        workload, stored = batch.first(images)
        return cls(host.loss(workload, batch.grid, stored), stored.leaves())

    def __call__(self) -> Tensor:
        """The total. Gradients are left in whatever layout they come, as they are on their way to a layer."""
        first = self.leaves[0]
        with torch.autocast(first.device.type, first.dtype, enabled=first.dtype != torch.float32):
            total = self.loss()
        torch.autograd.grad(total, self.leaves, allow_unused=True)
        return total.detach()


def grow(batch: Batch, attempt: Callable[[int], float]) -> None:
    """Try a peer on more and more of the first images, until it has had them all or `attempt` is content.

    `attempt` returns how many times as many images it wants, and 1 or less to stop. A GPU gets them all at once.
    """
    most = batch.workload.batch_size
    images = most if batch.device == "cuda" else 1
    while (factor := attempt(images)) > 1 and images < most:
        images = min(most, math.ceil(images * factor))


def relative_difference(ours: Tensor | float, theirs: Tensor | float) -> float:
    return abs(float(ours) / float(theirs) - 1)
