"""The detectors that train on a part of their priors: the R-CNNs' two stages, and SSD."""

from dataclasses import dataclass
from typing import Literal

import torch
from torch import Tensor

from detassign.losses.box_terms import BoxTerm, SmoothL1
from detassign.losses.class_terms import BCE
from detassign.losses.criterion import Criterion
from detassign.losses.head import Head, Terms
from detassign.losses.outputs import Channels, HeadOutputs
from detassign.losses.positives import trained_on
from detassign.losses.summands import AtPositives, Objectness, box_loss
from detassign.losses.sums import BACKGROUND_COLUMNS, objectness_loss, softmax_scores, softmax_sums
from detassign.losses.tally import tally
from detassign.sampling.mining import mine_hard_negatives
from detassign.sampling.ranking import count
from detassign.structures.checks import widened

Normaliser = Literal["sampled", "sampled_floored", "positives", "positives_floored"]


@dataclass(eq=False, kw_only=True)
class SampledLoss(Criterion):
    """Cross-entropy over the priors that a sampler or mining keeps, and a box term over their positives.

    `regression` may also be `[B, A, C, 4]`, a box for each class, or `[B, A, C + 1, 4]` with an unused first row.

    Attributes:
        background: Its column in the softmax over `logits`. With `None` there are no classes, only `objectness` (RPN).
        normaliser: The number of priors `"sampled"`, or of `"positives"`. With `_floored`, an image counts as having a
            positive, and a negative, at least (MMDetection).
        negatives_per_positive: Mines this many background priors of highest loss for each positive (SSD).
    """

    box_term: BoxTerm = SmoothL1()
    class_weight: float = 1.0
    box_weight: float = 1.0
    background: Literal["first", "last"] | None = "last"
    normaliser: Normaliser = "sampled"
    negatives_per_positive: float | None = None

    _scanned = ()

    def channels(self, num_classes: int) -> Channels:
        return Channels(
            0 if self.background is None else num_classes + 1, self.coder.channels, int(self.background is None)
        )

    @property
    def _background_column(self) -> int | None:
        return BACKGROUND_COLUMNS[self.background]

    def scores(self, outputs: HeadOutputs) -> Tensor:
        if self.background is None:
            assert outputs.objectness is not None
            return widened(outputs.objectness).sigmoid()[..., None]
        assert outputs.logits is not None
        return softmax_scores(outputs.logits, self.background)

    def _last_axes(self, outputs: HeadOutputs) -> tuple[tuple[int | str, ...], ...]:
        if (
            self.background is None
            or not isinstance(outputs.logits, Tensor)
            or getattr(outputs.regression, "ndim", 3) != 4
        ):
            return super()._last_axes(outputs)
        columns = outputs.logits.shape[-1]
        rows = columns if self.background == "first" and outputs.regression.shape[2] == columns else columns - 1
        return ("C",), (rows, self.coder.channels), ()

    def _terms(self, head: Head) -> Terms:
        assignment, outputs, kept = head.assignment, head.outputs, trained_on(head.assignment)
        box = self.box_weight, AtPositives(box_loss, self.box_term)
        if self.background is None and self.negatives_per_positive is None:
            sums = tally(head, {"class": (self.class_weight, Objectness(BCE())), "box": box})
        else:
            if self.background is None:
                assert outputs.objectness is not None
                losses = objectness_loss(outputs.objectness, assignment.positive)
            else:
                assert outputs.logits is not None
                losses = softmax_sums(outputs.logits, assignment, self.background)
            if self.negatives_per_positive is not None:
                kept = kept & mine_hard_negatives(assignment, losses, self.negatives_per_positive).sampled
            sums = tally(head._replace(outputs=HeadOutputs(None, outputs.regression)), {"box": box})
            classes = torch.where(kept, losses, 0).sum(1) * self.class_weight
            sums = sums._replace(names=("class", "box"), sums=torch.cat([classes[None], sums.sums]))
        return sums.over(self._averaged(normaliser_of(sums.counts[0], kept, self.normaliser))[0].clamp(min=1))


def normaliser_of(positives: Tensor, kept: Tensor, kind: Normaliser) -> Tensor:
    """`positives` has each image's number."""
    floor = int(kind.endswith("floored"))
    total = positives.clamp(min=floor).sum()
    return total + (count(kept) - positives).clamp(min=floor).sum() if kind.startswith("sampled") else total
