"""Each prior's class loss, from one pass over the logits and a correction at the positives."""

from typing import Literal

import torch
from torch import Tensor

from detassign.formulas.expression import Value
from detassign.formulas.ops import exp
from detassign.losses.class_terms import BCE, ClassTerm
from detassign.losses.fused import fused
from detassign.losses.positives import Positives, check_owners, trained_on
from detassign.losses.reading import Places, class_sums, class_sums_apart
from detassign.losses.summands import held_centerness
from detassign.rules.fsaf import LevelAssignment
from detassign.sampling.result import SampledAssignment
from detassign.structures.assignment import Assignment
from detassign.structures.checks import FLOATS, INTEGERS, check_tensor, widened
from detassign.structures.grid import Grid
from detassign.structures.memory import true_places
from detassign.structures.priors import Priors

_BCE = BCE()
BACKGROUND_COLUMNS = {"first": 0, "last": -1, None: None}


def class_loss(term: ClassTerm, logits: Tensor, assignment: Assignment, soft: bool = False) -> Tensor:
    """`[B, A]`: `term` summed over the classes of `[B, A, C]` logits; 0 for priors that are ignored or not sampled.

    A positive's target for its own class is 1, or its `quality` if `soft`. All other targets are 0.
    """
    positives = _checked_positives(logits, assignment, logits.shape[-1])
    target = positives.of_priors(assignment.quality) if soft else positives.weight
    return sigmoid_sums(term, logits, assignment, positives, target)


def softmax_loss(logits: Tensor, assignment: Assignment, background: Literal["first", "last"] = "last") -> Tensor:
    """`[B, A]`: the cross-entropy of `[B, A, C + 1]` logits; 0 for priors that are ignored or not sampled.

    To mine, pass the result to `mine_hard_negatives` or `ohem_split`, and sum it over what they keep.
    """
    if background not in ("first", "last"):
        raise ValueError(f"background is {background!r}; expected 'first' or 'last'")
    positives = _checked_positives(logits, assignment, logits.shape[-1] - 1)
    return softmax_sums(logits, assignment, background) + positives.weight.sum() * 0  # NaN for a wrong label.


def objectness_loss(logits: Tensor, targets: Tensor, term: ClassTerm = _BCE) -> Tensor:
    """`[B, A]`: `term` of a branch with one output, such as objectness, centerness or IoU, fused into one pass."""
    check_tensor("logits", logits, ("B", "A"), FLOATS)
    check_tensor("targets", targets, logits.shape, (*FLOATS, torch.bool), logits)
    return class_sums(type(term).at_target, term, logits[..., None], targets.detach())


def centerness_targets(priors: Grid | Priors, assignment: Assignment) -> Tensor:
    """`[B, A]`: each positive's centerness under any rule, and 0 elsewhere: the targets of a centerness branch."""
    check_tensor("assignment.matched", assignment.matched, ("B", len(priors)), INTEGERS)
    check_owners(assignment)
    positives = Positives.matched(assignment)
    center, boxes = priors.at(*positives.places.axes).center, positives.of_objects(assignment.objects.boxes.detach())
    values = positives.places.masked(fused(held_centerness, None, center, boxes.float()))
    return values.new_zeros(assignment.matched.shape).index_put_(positives.places.axes, values)


def _checked_positives(logits: Tensor, assignment: Assignment, classes: int) -> Positives:
    check_tensor("logits", logits, (*assignment.matched.shape, "C"), FLOATS, assignment.matched)
    check_owners(assignment)
    return Positives.matched(assignment).within(classes)


def sigmoid_sums(
    term: ClassTerm, logits: Tensor, assignment: Assignment, positives: Positives, target: Tensor
) -> Tensor:
    entries, weight = positives.entries(positives.label), positives.weight
    if (ignored := hidden_classes(assignment)) is not None:
        hidden = true_places(ignored)
        if assignment.rescue is not None:  # A rescued prior learns its class, even in a shadow.
            hidden = tuple(axis[assignment.labels()[hidden[:2]] != hidden[2]] for axis in hidden)
        live = entries.live if entries.live is None else _extended(entries.live, hidden[0], True)
        entries = Places(tuple(map(torch.cat, zip(entries.axes, hidden, strict=True))), live)
        target, weight = _extended(target, hidden[0], 0), _extended(weight, hidden[0], 0)
    return torch.where(trained_on(assignment), corrected_sums(term, logits, entries, target, weight), 0)


def hidden_classes(assignment: Assignment) -> Tensor | None:
    """`[B, A, C]` bool: single entries that the class loss leaves out."""
    source = assignment.source if isinstance(assignment, SampledAssignment) else assignment
    return source.ignored_classes if isinstance(source, LevelAssignment) else None


def class_rows(term: ClassTerm, logits: Tensor, positives: Positives, own: Tensor | float, others: float = 0) -> Tensor:
    """`[P]`: each positive's sum over the classes, with one target for its `own` and one for the `others`."""
    rows, label = positives.of_priors(logits), positives.label
    entries = Places((torch.zeros_like(label), torch.arange(len(label), device=label.device), label))
    sums, logit = class_sums_apart(type(term).at_target, term, rows[None], entries, rows.new_full((), others))
    return sums[0] + term(logit, own if isinstance(own, Tensor) else torch.full_like(logit, own))


def _extended(values: Tensor, by: Tensor, fill: float) -> Tensor:
    return torch.cat([values, values.new_full(by.shape, fill)])


def corrected_sums(
    term: ClassTerm, logits: Tensor, entries: Places, target: Tensor, weight: Tensor | None = None
) -> Tensor:
    """`[B, A]`: everything is background, but for the `entries`, which have a `target` and count `weight` times."""
    sums, own = class_sums_apart(as_background, term, logits, entries)
    losses = fused(_at_positive, term, own[:, None], target[:, None])
    return sums.index_put_(entries.axes[:2], losses if weight is None else losses * weight, accumulate=True)


def softmax_sums(logits: Tensor, assignment: Assignment, background: str) -> Tensor:
    images, priors, columns = logits.shape
    first = background == "first"
    labels = assignment.objects.labels.long().clamp(0, columns - 2)
    column = assignment.gather(labels + 1, 0) if first else assignment.gather(labels, columns - 1)
    image, prior = (torch.arange(size, device=logits.device) for size in (images, priors))
    own = Places((image.repeat_interleave(priors), prior.repeat(images), column.flatten()))

    highest = widened(logits.detach().amax(2))
    others, target = class_sums_apart(_share, None, logits, own, highest)
    # Masked first, so that a prior that is not trained on can give no gradient, not even NaN.
    kept = trained_on(assignment)
    others, target = torch.where(kept, others, 0), torch.where(kept, target.view(images, priors) - highest, 0)
    return (others + target.exp()).log() - target


def softmax_scores(logits: Tensor, background: str) -> Tensor:
    """`[B, A, C]`: the classes' probabilities from `[B, A, C + 1]` logits."""
    scores = widened(logits).softmax(2)
    return scores[..., 1:] if background == "first" else scores[..., :-1]


def as_background(term: ClassTerm, logit: Value, _: Value) -> Value:
    return term.background(logit)


def _at_positive(term: ClassTerm, logit: list[Value], target: list[Value]) -> Value:
    return term.at_positive(logit[0], target[0])


def _share(_: None, logit: Value, highest: Value) -> Value:
    return exp(logit - highest)
