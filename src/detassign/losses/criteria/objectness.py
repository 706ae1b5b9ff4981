"""The YOLOs that learn objectness everywhere, and classes at the positives only: YOLOv5, YOLOX and YOLOv7."""

from dataclasses import dataclass

import torch
from torch import Tensor

from detassign.losses.box_terms import L1, BoxTerm, CIoU, IoU
from detassign.losses.class_terms import BCE, ClassTerm
from detassign.losses.criteria.two_heads import TwoHeads
from detassign.losses.criterion import Criterion
from detassign.losses.head import Head, Terms
from detassign.losses.positives import trained_on
from detassign.losses.step import Step
from detassign.losses.summands import AtPositives, Classes, Objectness, Summand, box_loss
from detassign.losses.sums import class_rows, objectness_loss
from detassign.losses.tally import tally
from detassign.rules.best_shape import BestShape
from detassign.rules.shape_ratio import ShapeRatio
from detassign.rules.yolov7 import YOLOv7

_L1, _BCE = L1(), BCE()
_THREE_LEVELS, _OTHER_LEVELS = (4.0, 1.0, 0.4), (4.0, 1.0, 0.25, 0.06, 0.02)


@dataclass(eq=False, kw_only=True)
class YOLOXLoss(Criterion):
    """A positive's objectness target is 1, and its class target the rule's quality.

    Attributes:
        l1_weight: Of an L1 term on the raw box outputs. YOLOX sets it to 1 for its last epochs, without mosaic.
    """

    box_term: BoxTerm = IoU(power=2)
    box_weight: float = 5.0
    objectness_weight: float = 1.0
    class_weight: float = 1.0
    l1_weight: float = 0.0

    _scanned = ("objectness",)
    _has_objectness = True

    def _terms(self, head: Head) -> Terms:
        terms: dict[str, tuple[float, Summand]] = {
            "box": (self.box_weight, AtPositives(box_loss, self.box_term)),
            "objectness": (self.objectness_weight, Objectness(_BCE)),
            "class": (self.class_weight, Classes(_BCE, "quality", positives_only=True)),
            "l1": (self.l1_weight, AtPositives(box_loss, _L1) if self.l1_weight else AtPositives()),
        }
        sums = tally(head, terms)
        return sums.over(self._averaged(sums.counts[0].sum())[0].clamp(min=1))


@dataclass(eq=False, kw_only=True)
class YOLOv5Loss(TwoHeads):
    """Each term is a mean within each level, summed over the levels and multiplied by the number of images.

    A prior's objectness target is the overlap of its box with the object that `matched` shows. The weights are used as
    given: the published trainers first scale them by the numbers of levels and classes, and by the image's size.

    Attributes:
        level_weights: Of objectness, finest first. By default 4, 1, 0.4; or, without three levels, 4, 1, 0.25, ...
        label_smoothing: Class targets are half this far from 0 and 1. With one class there is no class term.
    """

    class_term: ClassTerm = BCE()
    objectness_term: ClassTerm = BCE()
    box_term: BoxTerm = CIoU()
    box_weight: float = 0.05
    objectness_weight: float = 1.0
    class_weight: float = 0.5
    level_weights: tuple[float, ...] | None = None
    label_smoothing: float = 0.0

    _rules = (ShapeRatio, YOLOv7, BestShape), "its boxes reach one cell from their prior, and four times its anchor"
    _on_pairs, _scanned, _second_follows_first = True, ("objectness",), True
    _has_objectness = True

    def _listed_terms(self, step: Step) -> dict[str, Tensor]:
        positives, counts, classes = step.positives, step.priors.counts, step.logits.shape[2]
        level = step.place.level.long() * (positives.weight > 0)
        pairs = positives.weight.new_zeros(len(counts)).index_add_(0, level, positives.weight)
        share = step.images / torch.stack(self._averaged(*pairs)).clamp(min=1)[level]

        box = step.box_losses(self.box_term)
        overlap = (1 - box.detach()).clamp(min=0) * step.shown()
        target = overlap.new_zeros(step.objectness.numel())
        target.scatter_reduce_(0, positives.image * step.priors.count + positives.prior, overlap, "amax")
        objectness = objectness_loss(step.objectness, target.view_as(step.objectness), self.objectness_term)
        levels = torch.split(torch.where(trained_on(step.assignment), objectness, 0), list(counts), 1)
        means = [
            own.sum() * (weight / max(own.shape[1], 1))
            for own, weight in zip(levels, self._levels(step.priors.layout.ranks), strict=True)
        ]

        rows = class_rows(
            self.class_term, step.logits, positives, 1 - self.label_smoothing / 2, self.label_smoothing / 2
        )
        return {
            "box": step.total(box * share) * self.box_weight,
            "objectness": torch.stack(means).sum() * self.objectness_weight,
            "class": step.total(rows * share) * (self.class_weight / classes if classes > 1 else 0.0),
        }

    def _levels(self, ranks: list[int]) -> list[float]:
        count = len(ranks)
        weights = self.level_weights or (_THREE_LEVELS if count == 3 else _OTHER_LEVELS[:count])
        if len(weights) != count:
            raise ValueError(f"there are level_weights for {len(weights)} levels, and the priors have {count}")
        return [weights[rank] for rank in ranks]
