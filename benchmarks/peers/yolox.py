"""YOLOX's SimOTA."""

import torch
from torch import Tensor

import detassign as da
from benchmarks.inputs import Inputs
from benchmarks.peers.base import ImageByImage
from benchmarks.workloads import centers_and_sizes


class SimOTA(ImageByImage):
    """`get_assignments` on each image that has objects. The host also empties the CUDA cache each time; we do not."""

    name = "YOLOX"

    def __init__(self, inputs: Inputs) -> None:
        from yolox.models.yolo_head import YoloxHead

        super().__init__(inputs)
        workload, priors, outputs = inputs.workload, inputs.priors, inputs.outputs
        self.head = YoloxHead(workload.classes, width=1 / 64)  # its layers never run

        boxes = workload.split(centers_and_sizes(workload.boxes))
        labels = workload.split(workload.labels.float())
        predicted = centers_and_sizes(outputs["boxes"].float())
        columns, rows = (priors.centers / priors.strides).floor().T.contiguous()
        cells = (priors.strides[None, :, 0].contiguous(), columns[None], rows[None])
        logits = (outputs["logits"], outputs["objectness"][..., None])
        self.calls = [
            (image, len(boxes[image]), boxes[image], labels[image], predicted[image], *cells, *logits)
            for image in range(workload.batch_size)
        ]
        self.objectness = outputs["objectness"]

    def assign(self, image: int) -> tuple | None:
        return self.head.get_assignments(*self.calls[image]) if len(self.boxes[image]) else None

    def indices(self, result: list[tuple | None]) -> Tensor:
        indices = torch.full_like(self.objectness[: len(result)], da.BACKGROUND, dtype=torch.long)
        for image, found in enumerate(result):
            if found:
                _, foreground, _, index, _ = found
                indices[image, foreground] = index
        return indices
