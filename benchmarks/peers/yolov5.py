"""The `yolov5` package's target builder."""

import sys
from types import SimpleNamespace
from unittest import mock

import torch
from torch import Tensor

from benchmarks.inputs import Inputs
from benchmarks.peers.base import Peer
from benchmarks.priors import Priors
from benchmarks.workloads import Workload


def normalised_targets(workload: Workload, labels: Tensor) -> Tensor:
    """`[N,6]`: image, label, and centre and size as shares of the image."""
    low, high = workload.boxes.split(2, dim=1)
    extent = low.new_tensor(workload.size[::-1])
    return torch.cat([workload.image[:, None], labels[:, None], (low + high) / 2 / extent, (high - low) / extent], 1)


def shapes_in_cells(priors: Priors) -> Tensor:
    """`[levels, shapes, 2]`."""
    levels = (priors.sizes / priors.strides).split(priors.level_counts)
    return torch.stack([sizes[:shapes] for sizes, (_, _, shapes) in zip(levels, priors.levels, strict=True)])


def prior_index(priors: Priors, level: int, row: Tensor, column: Tensor, shape: Tensor) -> Tensor:
    _, columns, shapes = priors.levels[level]
    return sum(priors.level_counts[:level]) + (row * columns + column) * shapes + shape


class YOLOv5(Peer):
    """`build_targets` on the batch. It returns labels only, so each object is given its index as its label."""

    name = "yolov5"

    def __init__(self, inputs: Inputs) -> None:
        # These load its hub client and trainer, which need many more packages and change the process's settings.
        for module in ("yolov5.helpers", "yolov5.utils.torch_utils"):
            sys.modules.setdefault(module, mock.MagicMock())
        from yolov5.utils.loss import ComputeLoss

        workload, self.priors = inputs.workload, inputs.priors
        shapes = shapes_in_cells(self.priors)
        device = shapes.device
        loss = SimpleNamespace(anchors=shapes, nl=len(shapes), na=shapes.shape[1], hyp={"anchor_t": 4.0}, device=device)
        # Of the head's outputs it reads only the shapes.
        outputs = [torch.empty(1, count, rows, columns, 0) for rows, columns, count in self.priors.levels]
        targets = normalised_targets(workload, torch.arange(len(workload.boxes), device=device))
        self.build_targets, self.arguments = ComputeLoss.build_targets, (loss, outputs, targets)

    def __call__(self) -> tuple[list, ...]:
        return self.build_targets(*self.arguments)

    def pairs(self, result: tuple[list, ...]) -> Tensor:
        owners, _, places, _ = result
        priors = [prior_index(self.priors, n, row, column, shape) for n, (_, shape, row, column) in enumerate(places)]
        return torch.stack([torch.cat(owners), torch.cat(priors)], dim=1)
