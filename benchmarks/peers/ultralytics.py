"""Ultralytics' task-aligned assigner."""

import os
from unittest import mock

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

import detassign as da
from benchmarks.inputs import Inputs
from benchmarks.peers.base import Peer


class TaskAligned(Peer):
    """One call on the padded batch, with the settings of the detection loss."""

    name = "Ultralytics"

    def __init__(self, inputs: Inputs) -> None:
        # The import would look for a network, and leave OMP_NUM_THREADS=1 for our subprocesses.
        with mock.patch.dict(os.environ, YOLO_OFFLINE="1"):
            from ultralytics.utils.tal import TaskAlignedAssigner

        workload, priors = inputs.workload, inputs.priors
        strides = priors.strides[:, 0].unique().tolist()
        self.assigner = TaskAlignedAssigner(topk=10, num_classes=workload.classes, alpha=0.5, beta=6.0, stride=strides)

        labels = workload.labels.float()[:, None]
        objects = (labels, workload.boxes, torch.ones_like(labels))
        padded = [pad_sequence(workload.split(values), batch_first=True) for values in objects]
        outputs = inputs.outputs
        self.arguments = (outputs["logits"].sigmoid(), outputs["boxes"].float(), priors.centers, *padded)

    def __call__(self) -> tuple[Tensor, ...]:
        return self.assigner(*self.arguments)

    def indices(self, result: tuple[Tensor, ...]) -> Tensor:
        *_, foreground, index = result
        return torch.where(foreground.bool(), index.long(), da.BACKGROUND)
