"""torchvision's matchers and sampler, with the settings of its models."""

from types import SimpleNamespace
from typing import ClassVar

import torch
from torch import Tensor

import detassign as da
from benchmarks.inputs import Inputs
from benchmarks.peers.base import ImageByImage


class Matcher(ImageByImage):
    """`box_iou` and a matcher on each image that has objects, then the sampler if the model has one."""

    name = "torchvision"
    matcher_class: ClassVar = "Matcher"
    settings: ClassVar[tuple]
    sample: ClassVar[tuple[int, float] | None] = None  # size, and share of positives

    def __init__(self, inputs: Inputs) -> None:
        from torchvision.models.detection import _utils
        from torchvision.ops import box_iou

        super().__init__(inputs)
        self.box_iou = box_iou
        self.matcher = getattr(_utils, self.matcher_class)(*self.settings)
        self.sampler = self.sample and _utils.BalancedPositiveNegativeSampler(*self.sample)
        self.priors = inputs.priors.boxes.expand(len(self.boxes), -1, 4).unbind()
        self.empty = torch.full_like(self.priors[0][:, 0], da.BACKGROUND, dtype=torch.long)

    def assign(self, image: int) -> Tensor:
        boxes = self.boxes[image]
        matched = self.matcher(self.box_iou(boxes, self.priors[image])) if len(boxes) else self.empty
        if self.sampler:
            self.sampler([matched + 1])  # it takes 0 for background, and anything above for a positive
        return matched

    def indices(self, result: list[Tensor]) -> Tensor:
        return torch.stack(result)


class RetinaNet(Matcher):
    settings = (0.5, 0.4, True)


class RPN(Matcher):
    settings, sample = (0.7, 0.3, True), (256, 0.5)


class RoI(Matcher):
    settings, sample = (0.5, 0.5, False), (512, 0.25)


class SSD(Matcher):
    matcher_class, settings = "SSDMatcher", (0.5,)


class FCOS(ImageByImage):
    """The model's `compute_loss`, which assigns and leaves the loss to its head. Ours hands the matches back."""

    name = "torchvision"

    def __init__(self, inputs: Inputs) -> None:
        from torchvision.models.detection import FCOS

        super().__init__(inputs)
        head = SimpleNamespace(compute_loss=lambda targets, outputs, anchors, matched: matched)
        self.model, self.compute_loss = SimpleNamespace(center_sampling_radius=1.5, head=head), FCOS.compute_loss
        priors = inputs.priors
        self.anchors, self.level_counts = priors.squares(1), priors.level_counts

    def assign(self, image: int) -> Tensor:
        return self.compute_loss(self.model, [{"boxes": self.boxes[image]}], {}, [self.anchors], self.level_counts)[0]

    def indices(self, result: list[Tensor]) -> Tensor:
        return torch.stack(result)
