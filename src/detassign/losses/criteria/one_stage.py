"""The focal-loss detectors: RetinaNet, FCOS, ATSS, FSAF, OTA, TOOD, PAA and RTMDet."""

from dataclasses import dataclass
from typing import Literal, NamedTuple

import torch
from torch import Tensor

from detassign.losses.box_terms import BoxTerm, GIoU, IoU
from detassign.losses.class_terms import BCE, ClassTerm, Focal
from detassign.losses.criterion import Criterion
from detassign.losses.outputs import Channels, HeadOutputs
from detassign.losses.step import Step
from detassign.losses.sums import sigmoid_sums

Normaliser = Literal[
    "positives", "positives_floored", "positives_or_priors", "positives_or_images", "per_image", "quality"
]
Weighting = Literal["none", "centerness", "quality"]
_BCE, _IOU = BCE(), IoU()


class _Stage(NamedTuple):
    class_term: ClassTerm
    normaliser: Normaliser
    box_weighting: Weighting


@dataclass(eq=False, kw_only=True)
class OneStageLoss(Criterion):
    """A class term over all priors, a box term over the positives, and perhaps a branch that rates their boxes.

    Attributes:
        normaliser: The number of `"positives"`, at least 1. `"positives_floored"` counts an image without any as one
            (MMDetection). `"per_image"` divides each image by its own, and averages (torchvision).
            `"positives_or_priors"` takes the number of priors if there is no positive (FSAF). `"quality"` takes the sum
            of the qualities, which are then also the class targets. `"positives_or_images"` divides the class term
            by the number of images if that is larger (PAA).
        box_weighting: The box term is a mean with these weights, whose sum is at least `box_floor`.
        branch: What `objectness` learns at the positives: their `"centerness"`, or the `"iou"` of their predicted box.
        warmup_class_term: Replaces `class_term` during the rule's warm-up, with hard targets and boxes weighed by
            centerness (TOOD).
    """

    class_term: ClassTerm = Focal()
    box_term: BoxTerm = GIoU()
    class_weight: float = 1.0
    box_weight: float = 1.0
    branch_weight: float = 1.0
    normaliser: Normaliser = "positives"
    box_weighting: Weighting = "none"
    box_floor: float = 1.0
    branch: Literal["centerness", "iou"] | None = None
    warmup_class_term: ClassTerm | None = None

    def channels(self, num_classes: int) -> Channels:
        return Channels(num_classes, self.coder.channels, int(self.branch is not None))

    def scores(self, outputs: HeadOutputs) -> Tensor:
        return super().scores(outputs).sqrt() if self.branch else super().scores(outputs)

    def _terms(self, step: Step) -> dict[str, Tensor]:
        stage, positives = _Stage(self.class_term, self.normaliser, self.box_weighting), step.positives
        if self.warmup_class_term is not None and self.assigner.core(step.epoch) is not self.assigner.core(None):
            stage = _Stage(self.warmup_class_term, "positives", "centerness")
        ratings = {"none": positives.weight}
        if "quality" in (stage.normaliser, stage.box_weighting):
            ratings["quality"] = positives.of_priors(step.assignment.quality)
        if "centerness" in (self.branch, stage.box_weighting):
            ratings["centerness"] = step.centerness() * positives.weight
        if self.branch == "iou":
            ratings["iou"] = 1 - step.box_losses(_IOU).detach()

        target = ratings["quality" if stage.normaliser == "quality" else "none"]
        classes = sigmoid_sums(stage.class_term, step.logits, step.assignment, positives, target).sum(1)
        count, box_total = self._averaged(
            self._count(step, stage.normaliser, target), ratings[stage.box_weighting].sum()
        )
        share = self._share(step, stage.normaliser, count)
        own_share = share[positives.image] * positives.weight
        if stage.normaliser == "positives_or_images":
            share = share.clamp(max=1 / step.images)
        if stage.box_weighting != "none":
            box_share = ratings[stage.box_weighting] / box_total.clamp(min=self.box_floor)
        else:
            box_share = own_share
        terms = {
            "class": self.class_weight * (classes * share).sum(),
            "box": self.box_weight * (step.box_losses(self.box_term) * box_share).sum(),
        }
        if self.branch is not None:
            rated = _BCE(positives.of_priors(step.objectness), ratings[self.branch])
            terms[self.branch] = self.branch_weight * (rated * own_share).sum()
        return terms

    def _count(self, step: Step, normaliser: Normaliser, target: Tensor) -> Tensor:
        return step.per_image(target).clamp(min=1).sum() if normaliser == "positives_floored" else target.sum()

    def _share(self, step: Step, normaliser: Normaliser, count: Tensor) -> Tensor:
        """`[B]`: what each image's sums are multiplied by."""
        if normaliser == "per_image":
            return 1 / (step.per_image(step.positives.weight).clamp(min=1) * step.images)
        if normaliser == "positives_or_priors":
            count = torch.where(count > 0, count, step.assignment.matched.numel())
        return (1 / count.clamp(min=1)).expand(step.images)
