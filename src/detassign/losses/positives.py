"""The positives of an assignment as a list, with what the terms need to know about each."""

from __future__ import annotations

from typing import NamedTuple

import torch
from torch import Tensor

from detassign.losses.reading import Places, take
from detassign.sampling.result import SampledAssignment
from detassign.steps.faults import LabelError
from detassign.structures.assignment import IGNORED, Assignment
from detassign.structures.memory import may_wait, on_host, true_places
from detassign.structures.shared_priors import PairAssignment


class Positives(NamedTuple):
    """`[P]` each. On a GPU, and when compiling, the list is padded to a length that needs no look at the data.

    Attributes:
        owner: The object's index, or -1 for padding.
        weight: How often the pair counts, as a float; 0 for padding.
    """

    places: Places
    owner: Tensor
    label: Tensor
    weight: Tensor

    @classmethod
    def matched(cls, assignment: Assignment, per_object: int | None = None) -> Positives:
        """Each positive prior that is trained on, once. An object has no more than `per_object`, on average."""
        matched = assignment.matched
        chosen = assignment.positive & assignment.sampled if isinstance(assignment, SampledAssignment) else None
        if may_wait(matched):
            flat, live = _listed(matched, chosen), None
        else:
            flat, live = _padded((assignment.positive if chosen is None else chosen).flatten(), assignment, per_object)
        axes = flat // max(matched.shape[1], 1), flat % max(matched.shape[1], 1)
        return cls._of(assignment, Places(axes, live), matched[axes].long(), None)

    @classmethod
    def paired(cls, assignment: Assignment, per_object: int | None = None) -> Positives:
        """Each pair, for rules in which a prior can serve several objects."""
        if not isinstance(assignment, PairAssignment):
            return cls.matched(assignment, per_object)
        columns = assignment.pair_object, assignment.pair_prior, assignment.pair_count
        owner, prior, count = (column.flatten().long() for column in columns)
        live: Tensor | None = count > 0
        if may_wait(count):
            present, live = count.nonzero()[:, 0], None
            owner, prior, count = owner[present], prior[present], count[present]
        else:
            prior = torch.where(count > 0, prior, _spread(count, assignment.matched.shape[1]))
        image = assignment.objects.image[owner].long().clamp(0, assignment.matched.shape[0] - 1)
        return cls._of(assignment, Places((image, prior), live, distinct=False), owner, count.float())

    @classmethod
    def _of(cls, assignment: Assignment, places: Places, owner: Tensor, count: Tensor | None) -> Positives:
        if count is None:
            count = torch.ones_like(owner, dtype=torch.float32) if places.live is None else places.live.float()
        owner = owner if places.live is None else torch.where(places.live, owner, -1)
        positives = cls(places, owner, owner, count)
        return positives._replace(label=positives.of_objects(assignment.objects.labels).long())

    def within(self, classes: int) -> Positives:
        """Checks the labels, which a rule does only if it is given logits. Where that would wait, the loss is NaN."""
        wrong = (self.label < 0) | (self.label >= classes)
        if self.places.live is None and wrong.any():
            owner, image, label = (int(field[wrong][0]) for field in (self.owner, self.image, self.label))
            raise LabelError(f"image {image}, object {owner}: label {label} is outside 0..{classes - 1}")
        return self._replace(label=self.label.clamp(0, classes - 1), weight=self.weight.masked_fill(wrong, torch.nan))

    @property
    def image(self) -> Tensor:
        return self.places.axes[0]

    @property
    def prior(self) -> Tensor:
        return self.places.axes[1]

    def of_objects(self, values: Tensor, fill: float = 0) -> Tensor:
        """Each one's row of the `[N, ...]` `values`."""
        if self.places.live is not None:
            values = torch.cat([values, values.new_full((1, *values.shape[1:]), fill)])
        return values[self.owner]

    def of_priors(self, values: Tensor) -> Tensor:
        """Each one's row of the `[B, A, ...]` `values`, with its gradient."""
        return take(values, self.places)

    def entries(self, column: Tensor) -> Places:
        return self.places._replace(axes=(*self.places.axes, column))


def check_owners(assignment: Assignment) -> None:
    """For an assignment that a user may have made. It is skipped where it would wait."""
    matched, objects = assignment.matched, assignment.objects
    if not may_wait(matched):
        return
    flat = _listed(matched, None)
    image, owner = flat // max(matched.shape[1], 1), matched.flatten()[flat].long()
    if (owner >= len(objects)).any():
        raise ValueError(f"assignment.matched has an index beyond its {len(objects)} objects")
    wrong = objects.image[owner] != image
    if objects.valid is not None:
        wrong |= ~objects.valid[owner]
    if wrong.any():
        place = f"image {int(image[wrong][0])} the row {int(owner[wrong][0])}"
        raise ValueError(f"assignment.matched gives {place}, which is not its own; rows count through the whole batch")


def trained_on(assignment: Assignment) -> Tensor:
    """`[B, A]` bool: the priors that are neither ignored nor passed over by a sampler."""
    return assignment.sampled if isinstance(assignment, SampledAssignment) else assignment.matched != IGNORED


def _listed(matched: Tensor, chosen: Tensor | None) -> Tensor:
    if chosen is None:  # NumPy compares several times faster.
        chosen = torch.from_numpy(matched.numpy() >= 0) if on_host(matched) else matched >= 0
    return true_places(chosen.flatten())[0]


def _padded(chosen: Tensor, assignment: Assignment, per_object: int | None) -> tuple[Tensor, Tensor]:
    if per_object is None:
        return torch.arange(len(chosen), device=chosen.device), chosen
    per_object += 0 if assignment.rescue is None else assignment.rescue.least
    flat = torch.nonzero_static(chosen, size=len(assignment.objects) * per_object)[:, 0]
    return torch.where(flat >= 0, flat, _spread(flat, len(chosen))), flat >= 0


def _spread(like: Tensor, count: int) -> Tensor:
    """Places for padding. If it all had one place, a GPU would add its zeros up one by one."""
    return torch.arange(len(like), device=like.device) % count
