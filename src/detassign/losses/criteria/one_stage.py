"""The focal-loss detectors: RetinaNet, FCOS, ATSS, FSAF, OTA, TOOD, PAA and RTMDet."""

from dataclasses import dataclass
from typing import Literal

import torch
from torch import Tensor

from detassign.formulas.expression import Value
from detassign.losses.box_terms import BoxTerm, GIoU
from detassign.losses.class_terms import BCE, ClassTerm, Focal
from detassign.losses.criterion import Criterion
from detassign.losses.head import Head, Terms
from detassign.losses.outputs import Channels, HeadOutputs
from detassign.losses.summands import AtPositives, Classes, Positive, Rating, Summand, box_loss
from detassign.losses.tally import tally

Normaliser = Literal[
    "positives", "positives_floored", "positives_or_priors", "positives_or_images", "per_image", "quality"
]
Weighting = Literal["none", "centerness", "quality"]
_BCE = BCE()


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

    def _terms(self, head: Head) -> Terms:
        term, normaliser, weighting = self.class_term, self.normaliser, self.box_weighting
        if self.warmup_class_term is not None and self.assigner.core(head.epoch) is not self.assigner.core(None):
            term, normaliser, weighting = self.warmup_class_term, "positives", "centerness"
        target: Rating = "quality" if normaliser == "quality" else "none"
        terms: dict[str, tuple[float, Summand]] = {
            "class": (self.class_weight, Classes(term, target)),
            "box": (self.box_weight, AtPositives(box_loss, self.box_term, weighting)),
        }
        if self.branch is not None:
            terms[self.branch] = self.branch_weight, AtPositives(_branch_loss, self.branch)
        sums = tally(head, terms, (target,) if weighting == "none" else (target, weighting))

        counts = sums.counts[0].clamp(min=1) if normaliser in ("positives_floored", "per_image") else sums.counts[0]
        count, *box_total = self._averaged(counts.sum(), *[weights.sum() for weights in sums.counts[1:]])
        if normaliser == "positives_or_priors":
            count = torch.where(count > 0, count, head.assignment.matched.numel())
        count = counts * head.images if normaliser == "per_image" else count.clamp(min=1)
        if not box_total and normaliser != "positives_or_images":
            return sums.over(count)
        of_classes = count.clamp(min=head.images) if normaliser == "positives_or_images" else count
        of_boxes = box_total[0].clamp(min=self.box_floor).expand_as(count) if box_total else count
        return sums.over(torch.stack([of_classes, of_boxes, count][: len(terms)]).view(len(terms), -1))


def _branch_loss(target: Rating, positive: Positive) -> Value:
    return _BCE.at_target(positive.objectness, positive.rating(target))
