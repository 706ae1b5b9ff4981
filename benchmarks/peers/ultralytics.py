"""Ultralytics' task-aligned assigner."""

import os
from contextlib import AbstractContextManager
from typing import ClassVar
from unittest import mock

import torch
from torch import Tensor

import detassign as da
from benchmarks.inputs import Inputs
from benchmarks.peers.base import Padded
from benchmarks.workloads import turned


def offline() -> AbstractContextManager:
    """For its import, which would look for a network, and leave OMP_NUM_THREADS=1 for our subprocesses."""
    return mock.patch.dict(os.environ, YOLO_OFFLINE="1")


class TaskAligned(Padded):
    """One call on the padded batch, with the settings of the detection loss.

    The call ends by spelling its result out as labels, boxes and a score for every class, and is timed with that.
    """

    name = "Ultralytics"
    kind = "TaskAlignedAssigner"
    settings: ClassVar = {"topk": 10}

    def __init__(self, inputs: Inputs) -> None:
        with offline():
            from ultralytics.utils import tal

        super().__init__(inputs)
        classes, strides = inputs.workload.classes, inputs.priors.strides[:, 0].unique().tolist()
        self.assigner = getattr(tal, self.kind)(
            num_classes=classes, alpha=0.5, beta=6.0, stride=strides, **self.settings
        )
        self.scores, self.boxes = inputs.outputs["logits"].sigmoid(), inputs.outputs["boxes"].float()
        self.points = inputs.priors.centers

    def assign(self, images: slice) -> tuple[Tensor, ...]:
        return self.assigner(self.scores[images], self.boxes[images], self.points, *self.objects(images))

    def indices(self, result: tuple[Tensor, ...]) -> Tensor:
        *_, foreground, index = result
        return torch.where(foreground.bool(), index.long(), da.BACKGROUND)


class Rotated(TaskAligned):
    kind = "RotatedTaskAlignedAssigner"

    def __init__(self, inputs: Inputs) -> None:
        super().__init__(inputs)
        self.boxes, self.padded[1] = turned(self.boxes), turned(self.padded[1])


class YOLOv10OneToOne(TaskAligned):
    settings: ClassVar = {"topk": 1}


class YOLO26OneToOne(TaskAligned):
    settings: ClassVar = {"topk": 7, "topk2": 1}
