"""A head with its positives gathered into a list, for terms that are written on tensors."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from detassign.formulas.expression import Value
from detassign.losses.box_terms import BoxTerm
from detassign.losses.coders import Coder, Place
from detassign.losses.fused import fused
from detassign.losses.head import Head
from detassign.losses.positives import Positives
from detassign.losses.reading import take
from detassign.losses.summands import Positive, box_loss, taught_box
from detassign.structures.layout import Layout


class Step:
    """The inputs, with what was gathered at the positives.

    Attributes:
        table: `[P, 7]`: the columns of each positive's `Place`.
        target: `[P, 4]`: its object. Padding has a unit prior in a small box, which every coder can write.
        regression: `[P, channels]`: each positive's box outputs.
    """

    def __init__(self, head: Head, on_pairs: bool = False) -> None:
        priors, assignment, outputs, classes, coder, rule, self.epoch = head
        self.priors, self.assignment, self.outputs, self.coder = priors, assignment, outputs, coder
        per_object = None if rule is None else rule.most_positives(priors.layout)
        positives = (Positives.paired if on_pairs else Positives.matched)(assignment, per_object)
        if rule is None and classes.logits is not None:
            positives = positives.within(classes.classes)
        self.positives, self.images = positives, head.images
        self.table = Place.table(priors, positives.image, positives.prior)
        self.target = positives.of_objects(assignment.objects.boxes.detach()).float()
        live = positives.places.live
        if live is not None:
            self.table = torch.where(live[:, None], self.table, 1)
            column = torch.arange(self.target.shape[1], device=live.device)
            self.target = torch.where(live[:, None], self.target, column // 2 * 2)
        outside = None if assignment.rescue is None else positives.of_objects(assignment.rescue.outside)
        self.target = torch.stack(taught_box(coder, self.target.unbind(1), self.place.center, outside), 1)
        if outputs.regression.ndim == 3:
            self.regression = positives.of_priors(outputs.regression)
        else:
            self.regression = take(outputs.regression, positives.entries(positives.label + head.first_class_row))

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


def _box_loss(
    settings: tuple[BoxTerm, Coder, Layout], code: Sequence[Value], table: Sequence[Value], target: Sequence[Value]
) -> Value:
    term, coder, layout = settings
    return box_loss(term, Positive(coder, Place.of(table, layout), coder.geometry(*target), (), code))
