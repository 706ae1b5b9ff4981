"""torchvision's threshold matcher."""

import torch
from torch import Tensor

import detassign as da
from benchmarks.inputs import Inputs
from benchmarks.peers.base import Peer


class RetinaNet(Peer):
    """`box_iou` and `Matcher` on each image that has objects, with RetinaNet's thresholds."""

    name = "torchvision"

    def __init__(self, inputs: Inputs) -> None:
        from torchvision.models.detection._utils import Matcher
        from torchvision.ops import box_iou

        self.box_iou = box_iou
        self.matcher = Matcher(0.5, 0.4, allow_low_quality_matches=True)
        self.anchors = inputs.priors.boxes
        self.images = inputs.workload.split(inputs.workload.boxes)
        self.empty = torch.full_like(self.anchors[:, 0], da.BACKGROUND, dtype=torch.long)

    def __call__(self) -> list[Tensor]:
        return [self.matcher(self.box_iou(boxes, self.anchors)) if len(boxes) else self.empty for boxes in self.images]

    def indices(self, result: list[Tensor]) -> Tensor:
        return torch.stack(result)
