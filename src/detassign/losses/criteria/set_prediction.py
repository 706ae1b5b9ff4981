"""DETR's loss, for one decoder layer."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import torch
from torch import Tensor

from detassign.formulas.boxes import Box, Point
from detassign.formulas.distances import center_size_l1
from detassign.formulas.expression import Value
from detassign.losses.box_terms import BoxTerm, GIoU
from detassign.losses.class_terms import ClassTerm, Focal
from detassign.losses.coders import Coder, Place
from detassign.losses.criterion import Criterion
from detassign.losses.fused import fused
from detassign.losses.outputs import Channels, HeadOutputs
from detassign.losses.positives import trained_on
from detassign.losses.step import Step
from detassign.losses.sums import BACKGROUND_COLUMNS, sigmoid_sums, softmax_scores, softmax_sums
from detassign.structures.layout import Layout, send


@dataclass(eq=False, kw_only=True)
class SetPredictionLoss(Criterion):
    """A class term over all queries, and two box terms over the matches, each divided by the number of matches.

    The term `"l1"` compares centre and size, in shares of the image's own size.

    Attributes:
        background: Its column, for a softmax head (DETR). The cross-entropy then replaces `class_term`, as a mean in
            which a background query weighs `background_weight`.
    """

    class_term: ClassTerm = Focal()
    box_term: BoxTerm = GIoU()
    class_weight: float = 2.0
    l1_weight: float = 5.0
    box_weight: float = 2.0
    background: Literal["first", "last"] | None = None
    background_weight: float = 0.1

    def channels(self, num_classes: int) -> Channels:
        return Channels(num_classes + (self.background is not None), self.coder.channels, 0)

    @property
    def _background_column(self) -> int | None:
        return BACKGROUND_COLUMNS[self.background]

    def scores(self, outputs: HeadOutputs) -> Tensor:
        assert outputs.logits is not None
        return super().scores(outputs) if self.background is None else softmax_scores(outputs.logits, self.background)

    def _listed_terms(self, step: Step) -> dict[str, Tensor]:
        assignment, positives = step.assignment, step.positives
        count = self._averaged(positives.weight.sum())[0].clamp(min=1)
        if self.background is None:
            classes = sigmoid_sums(self.class_term, step.logits, assignment, positives, positives.weight).sum() / count
        else:
            weight = torch.where(assignment.positive, 1, self.background_weight) * trained_on(assignment)
            losses = softmax_sums(step.logits, assignment, self.background)
            classes = (losses * weight).sum() / weight.sum().clamp(min=1)
        code, settings = self.coder.summary(step.regression), (self.coder, step.priors.layout)
        distances = fused(_distance, settings, code, step.table, step.target, _image_sizes(step))
        return {
            "class": self.class_weight * classes,
            "l1": self.l1_weight * step.total(distances) / count,
            "box": self.box_weight * step.total(step.box_losses(self.box_term)) / count,
        }


def _image_sizes(step: Step) -> Tensor:
    """`[P, 2]`: the height and width of each positive's image."""
    own = step.assignment.objects.image_sizes
    if own is not None:
        return own[step.positives.image].float()
    if step.priors.size is None:
        raise ValueError("SetPredictionLoss measures in shares of the image: give Priors an image_size")
    return send([step.priors.size], torch.float32, step.target.device).expand(len(step.target), 2)


def _distance(
    settings: tuple[Coder, Layout],
    code: Sequence[Value],
    table: Sequence[Value],
    target: Sequence[Value],
    size: Sequence[Value],
) -> Value:
    (coder, layout), (height, width) = settings, size
    return center_size_l1(coder.box(code, Place.of(table, layout)), Box(*target), Point(width, height))
