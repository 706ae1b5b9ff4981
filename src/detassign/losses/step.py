"""One head in one training step, as a criterion's terms see it."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from detassign.formulas.boxes import Box, Point, centerness, holding
from detassign.formulas.expression import Value
from detassign.formulas.rotated import RotatedBox, turned
from detassign.losses.box_terms import BoxTerm
from detassign.losses.coders import Coder, DistanceBins, Distances, Place, Rotated
from detassign.losses.fused import fused
from detassign.losses.outputs import HeadOutputs
from detassign.losses.positives import Positives
from detassign.losses.reading import take
from detassign.structures.assignment import Assignment
from detassign.structures.grid import Grid
from detassign.structures.layout import Layout
from detassign.structures.priors import Priors


class Step:
    """The inputs, with what was gathered at the positives.

    Attributes:
        table: `[P, 7]`: the columns of each positive's `Place`.
        target: `[P, 4]`: its object. Padding has a unit prior in a small box, which every coder can write.
        regression: `[P, channels]`: each positive's box outputs.
    """

    def __init__(
        self,
        priors: Grid | Priors,
        assignment: Assignment,
        outputs: HeadOutputs,
        coder: Coder,
        positives: Positives,
        epoch: float | None,
    ) -> None:
        self.priors, self.assignment, self.outputs, self.coder = priors, assignment, outputs, coder
        self.positives, self.epoch, self.images = positives, epoch, assignment.matched.shape[0]
        self.table = Place.table(priors, positives.image, positives.prior)
        self.target = positives.of_objects(assignment.objects.boxes.detach()).float()
        live = positives.places.live
        if live is not None:
            self.table = torch.where(live[:, None], self.table, 1)
            column = torch.arange(self.target.shape[1], device=live.device)
            self.target = torch.where(live[:, None], self.target, column // 2 * 2)
        if coder.geometry is RotatedBox and not assignment.objects.rotated:
            self.target = torch.stack(RotatedBox.of(Box(*self.target.unbind(1))), 1)
        if assignment.rescue is not None and isinstance(coder, Distances | DistanceBins | Rotated):
            hold = _holding_rotated if isinstance(coder, Rotated) else holding
            held = torch.stack(hold(self.target_box, self.place.center), 1)
            self.target = torch.where(positives.of_objects(assignment.rescue.outside)[:, None], held, self.target)
        regression = outputs.regression
        if regression.ndim == 3:
            self.regression = positives.of_priors(regression)
        else:  # A row for each class, perhaps after one for the background.
            assert outputs.logits is not None
            self.regression = take(
                regression, positives.entries(positives.label + regression.shape[2] - outputs.logits.shape[2] + 1)
            )

    @property
    def logits(self) -> Tensor:
        assert self.outputs.logits is not None
        return self.outputs.logits

    @property
    def objectness(self) -> Tensor:
        assert self.outputs.objectness is not None
        return self.outputs.objectness

    @property
    def place(self) -> Place:
        return Place.of(self.table.unbind(1), self.priors.layout)

    @property
    def target_box(self) -> Any:
        return self.coder.geometry(*self.target.unbind(1))

    def box_losses(self, term: BoxTerm) -> Tensor:
        """`[P]`."""
        settings = term, self.coder, self.priors.layout
        return fused(_box_loss, settings, self.coder.summary(self.regression), self.table, self.target)

    def centerness(self) -> Tensor:
        """`[P]`. For a prior outside its object, it is that within the smallest box that holds both."""
        return fused(held_centerness, None, self.table[:, :2], self.target)

    def shown(self) -> Tensor:
        """`[P]` bool: whether `matched` shows this pair."""
        return (self.assignment.matched[self.positives.places.axes] == self.positives.owner) & (
            self.positives.owner >= 0
        )

    def total(self, losses: Tensor) -> Tensor:
        """The sum over the positives."""
        return (losses * self.positives.weight).sum()

    def per_image(self, values: Tensor) -> Tensor:
        """`[B]`: sums of `[P]` whole numbers."""
        return values.new_zeros(self.images).index_add_(0, self.positives.image, values)


def _holding_rotated(box: RotatedBox, point: Point) -> RotatedBox:
    """`holding`, along the box's own axes."""
    own = holding(Box.around(Point(0.0, 0.0), box.size.times(0.5)), box.own_offset(point))
    shift = turned(own.center, box.angle)
    return RotatedBox(box.x + shift.x, box.y + shift.y, *own.size, box.angle)


def _box_loss(
    settings: tuple[BoxTerm, Coder, Layout], code: Sequence[Value], table: Sequence[Value], target: Sequence[Value]
) -> Value:
    term, coder, layout = settings
    place, box = Place.of(table, layout), coder.geometry(*target)
    if coder.holds_center and not term.teaches_any_box:
        box = holding(box, place.center)
    return term.through(coder, code, place, box)


def held_centerness(_: None, center: Sequence[Value], target: Sequence[Value]) -> Value:
    return centerness(Point(*center), holding(Box(*target), Point(*center)))
