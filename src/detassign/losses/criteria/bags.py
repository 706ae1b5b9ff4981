"""The losses that choose among an object's bag of priors themselves: AutoAssign and FreeAnchor."""

from dataclasses import dataclass

import torch
from torch import Tensor

from detassign.formulas.classes import LEAST_LOG
from detassign.formulas.expression import Value
from detassign.formulas.ops import log, maximum, sigmoid
from detassign.losses.box_terms import BoxTerm, GIoU, SmoothL1
from detassign.losses.class_terms import QualityFocal
from detassign.losses.criterion import Criterion
from detassign.losses.decoding import decode
from detassign.losses.positives import trained_on
from detassign.losses.reading import Places, class_sums_apart
from detassign.losses.step import Step
from detassign.losses.sums import as_background
from detassign.rules.autoassign import AutoAssign, WeightedBags, per_bag
from detassign.rules.freeanchor import AnchorBags, FreeAnchor
from detassign.structures.checks import widened
from detassign.structures.entries import ClassEntries
from detassign.structures.predictions import Predictions

_GIOU = GIoU()
_TINY = 1e-12


@dataclass(eq=False, kw_only=True)
class AutoAssignLoss(Criterion):
    """Each bag's weighted confidence should be 1, and each entry's weighted score 0.

    The rule has the learned centre priors, so give this module's parameters to the optimiser. As published, an object
    that contains no prior adds a constant 100 to the positive term's sum.

    Attributes:
        center_weight: Of the term that keeps the centre priors from collapsing.
    """

    positive_weight: float = 0.25
    negative_weight: float = 0.75
    center_weight: float = 0.75
    gamma: float = 2.0

    _rules = (AutoAssign,), "it needs that rule's weights"
    _on_pairs = True
    _has_objectness = True

    def _listed_terms(self, step: Step) -> dict[str, Tensor]:
        rule, bags, objects = self.assigner, step.assignment, step.assignment.objects
        if not isinstance(rule, AutoAssign) or not isinstance(bags, WeightedBags):
            raise ValueError("AutoAssignLoss needs the bags themselves, not a sample of them")
        real = bags.usable
        count, spread = self._averaged(real.sum(), bags.center_weight.sum())
        objectness = widened(step.objectness).sigmoid()
        negatives, score = _negatives_and_scores(step, bags.negative_weight, self.gamma, objectness)
        # The rule has these too, but its gradients would each fill a tensor as large as the logits.
        score, box_loss = score * objectness[step.positives.places.axes], step.box_losses(_GIOU)
        confidence, weight = rule.weigh(bags.center_weight, score, box_loss, bags.pair_object, bags.bag_sizes)
        found = per_bag(weight * confidence, "sum", bags.bag_sizes)

        own = objects.image == torch.arange(step.images, device=real.device)[:, None]
        spreads = torch.where(own, per_bag(bags.center_weight, "sum", bags.bag_sizes), 0).sum(1)
        has_pairs = (own & (bags.bag_sizes > 0)).any(1)
        return {
            "positive": (_surprise(found) * real).sum() * self.positive_weight / count.clamp(min=1),
            "negative": negatives * self.negative_weight / spread.clamp(min=1),
            "center": ((own & real).sum(1) * has_pairs / spreads.clamp(min=_TINY)).mean() * self.center_weight,
        }


@dataclass(eq=False, kw_only=True)
class FreeAnchorLoss(Criterion):
    """Some anchor of each bag should find its object, and priors that have found none should score 0.

    Attributes:
        alpha: The weight of the positive term; the negative one has the rest.
        box_weight: How sharply an anchor's confidence falls with `box_term`.
    """

    box_term: BoxTerm = SmoothL1(beta=0.11)
    box_weight: float = 0.75
    alpha: float = 0.5
    gamma: float = 2.0

    _rules = (FreeAnchor,), "it needs that rule's bags"
    _on_pairs = True

    def _listed_terms(self, step: Step) -> dict[str, Tensor]:
        bags, positives = step.assignment, step.positives
        if not isinstance(bags, AnchorBags):
            raise ValueError("FreeAnchorLoss needs the bags themselves, not a sample of them")
        boxes, diverged = decode(self.coder, None, step.priors, bags.objects, step.outputs.regression)
        found = bags.object_probability(Predictions(step.logits, boxes))
        negatives, score = _negatives_and_scores(step, found._replace(value=1 - found.value), self.gamma, None)

        confidence = score * (-self.box_weight * step.box_losses(self.box_term)).exp()
        # The mean-max: a mean while all confidences are low, and the maximum once one is high.
        weight = positives.weight / (1 - confidence).clamp(min=_TINY)
        sizes = bags.pair_count.sum(1)
        rows = sizes if positives.places.live is None else torch.full_like(sizes, bags.pair_count.shape[1])
        mean_max = per_bag(weight * confidence, "sum", rows) / per_bag(weight, "sum", rows).clamp(min=_TINY)
        (count,) = self._averaged((sizes > 0).sum())
        negatives = negatives * (diverged.sum() + (1 - self.alpha))
        return {
            "positive": (_surprise(mean_max) * (sizes > 0)).sum() * self.alpha / count.clamp(min=1),
            "negative": negatives / (count * bags.pair_count.shape[1]).clamp(min=1),
        }


def _surprise(probability: Tensor) -> Tensor:
    """`-ln`, up to its limit. It has no gradient where `1 / probability` could overflow under a gradient scaler."""
    reached, steep = probability < 1e-37, probability < 1e-25
    probability = torch.where(steep, probability.detach(), probability)
    return torch.where(reached, -LEAST_LOG, -torch.where(reached, 1, probability).log())


def _negatives_and_scores(
    step: Step, weights: ClassEntries, gamma: float, factor: Tensor | None
) -> tuple[Tensor, Tensor]:
    """From one reading of the logits: the pairs' `[P]` scores, after the sum of `_focal` over all scores.

    In that sum a score is multiplied by its prior's `factor` and by its weight, where it has one.
    """
    positives, (_, priors, classes), listed = step.positives, step.logits.shape, len(weights.value)
    image, prior, label = map(torch.cat, zip(weights[:3], positives.entries(positives.label).axes, strict=True))
    flat, entry = torch.unique((image * priors + prior) * classes + label, return_inverse=True)
    entries = Places((flat // (priors * classes), flat // classes % priors, flat % classes))
    weight = weights.value.new_ones(len(flat)).scatter_(0, entry[:listed], weights.value)
    if factor is None:
        sums, logit = class_sums_apart(as_background, QualityFocal(gamma), step.logits, entries)
    else:
        sums, logit = class_sums_apart(_focal, gamma, step.logits, entries, factor)
        weight = weight * factor[entries.axes[:2]].to(sums.dtype)
    sums = sums.index_put(entries.axes[:2], _focal(gamma, logit, weight).to(sums.dtype), accumulate=True)
    return torch.where(trained_on(step.assignment), sums, 0).sum(), logit[entry[listed:]].sigmoid()


def _focal(gamma: float, logit: Value, factor: Value) -> Value:
    score = sigmoid(logit) * factor
    return -(score**gamma) * log(maximum(1 - factor + sigmoid(-logit) * factor, 1e-37))
