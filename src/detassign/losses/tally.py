"""Adds up a loss's summands over each image: in a few kernels, or else on a list of the positives."""

from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

import torch
from torch import Tensor

from detassign.backends import backend_for
from detassign.formulas.boxes import Point
from detassign.losses.head import Head, Terms
from detassign.losses.positives import trained_on
from detassign.losses.step import Step
from detassign.losses.summands import AtPositives, Classes, Objectness, Positive, Rating, Summand
from detassign.losses.sums import class_rows, objectness_loss, sigmoid_sums
from detassign.losses.tally_plan import planned_sums
from detassign.structures.layout import Tables, send

_columns = lru_cache(maxsize=32)(Tables)


class Tally(NamedTuple):
    """Each image's sums.

    Attributes:
        sums: `[T, B]`: those of the terms, with their weights applied.
        counts: `[B]` each, without a gradient.
    """

    names: tuple[str, ...]
    sums: Tensor
    counts: tuple[Tensor, ...]

    def over(self, divisors: Tensor) -> Terms:
        """`divisors` is one number, or anything else that broadcasts to `sums`."""
        return Terms(self.names, (self.sums / divisors).sum(1))


def tally(head: Head, terms: dict[str, tuple[float, Summand]], counts: Sequence[Rating] = ("none",)) -> Tally:
    """`terms` has each one's weight and summand. `counts` are ratings, to be added up over the positives."""
    weights, summands = zip(*terms.values(), strict=True)
    counted = tuple([AtPositives(rating=rating) for rating in counts])
    sums, totals = (_listed_sums if _needs_autograd(head) else planned_sums)(head, summands, counted)
    # The weights are no part of a kernel, so that a schedule can change them.
    if torch.compiler.is_compiling() or sums.dtype == torch.float64:
        column = torch.stack([sums.new_full((1,), weight) for weight in weights])
    else:
        column = _columns(_column, weights, device=sums.device).ready()["weights"]
    return Tally(tuple(terms), sums * column, totals.unbind())


def _column(weights: tuple[float, ...], device: torch.device) -> dict[str, Tensor]:
    return {"weights": send([[weight] for weight in weights], torch.float32, device)}


def _needs_autograd(head: Head) -> bool:
    if torch.compiler.is_compiling() or backend_for(head.assignment.matched.device) == "reference":
        return True
    return any(tensor is not None and tensor.dtype == torch.float64 for tensor in head.outputs)


def _listed_sums(head: Head, terms: Sequence[Summand], counts: Sequence[AtPositives]) -> tuple[Tensor, Tensor]:
    step, size = Step(head), head.priors.size
    positives, assignment, objectness = step.positives, head.assignment, head.outputs.objectness
    positive = Positive(
        head.coder,
        step.place,
        step.target_box,
        step.regression.unbind(1),
        head.coder.summary(step.regression).unbind(1),
        None if objectness is None else positives.of_priors(objectness),
        positives.of_priors(assignment.quality),
        None if size is None else Point(size[1], size[0]),
    )

    def per_image(summand: Summand) -> Tensor:
        if isinstance(summand, Objectness):
            losses = objectness_loss(step.objectness, assignment.positive, summand.term)
            return torch.where(trained_on(assignment), losses, 0).sum(1)
        if isinstance(summand, Classes):
            target = positive.rating(summand.rating) * torch.ones_like(positives.weight)
            if not summand.positives_only:
                return sigmoid_sums(summand.term, step.logits, assignment, positives, target).sum(1)
            values = class_rows(summand.term, step.logits, positives, target)
        else:
            values = summand.at(positive)
        # By way of each prior's own entry, since a GPU's additions to one entry have no fixed order.
        values, flat = values * positives.weight, positives.image * head.priors.count + positives.prior
        return (
            values.new_zeros(assignment.matched.numel()).index_add(0, flat, values).view_as(assignment.matched).sum(1)
        )

    sums = torch.stack([per_image(summand) for summand in terms])
    return sums, torch.stack([per_image(count).detach().to(sums.dtype) for count in counts])
