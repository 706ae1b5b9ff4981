"""Costs of a predicted class probability."""

from __future__ import annotations

from collections.abc import Sequence
from functools import reduce
from typing import NamedTuple

from detassign.formulas.expression import Value
from detassign.formulas.ops import exp, log, maximum, sigmoid, softplus, stop_gradient, where

LEAST_LOG = -100.0  # PyTorch's cross-entropy stops here, and the peers call it.


class Chance(NamedTuple):
    """A probability `p`, with its cross-entropy against 1, which is `-ln p`, and against 0."""

    p: Value
    if_present: Value
    if_absent: Value

    @classmethod
    def of_logit(cls, logit: Value) -> Chance:
        return cls(sigmoid(logit), softplus(-logit), softplus(logit))

    @classmethod
    def of_probability(cls, p: Value) -> Chance:
        return cls(p, -maximum(log(p), LEAST_LOG), -maximum(log(1 - p), LEAST_LOG))


def softmax_shares(logits: Sequence[Value]) -> tuple[list[Value], Value]:
    """Each `exp(logit - highest)`, and the highest logit."""
    highest = reduce(maximum, [stop_gradient(logit) for logit in logits])
    return [exp(logit - highest) for logit in logits], highest


def focal(chance: Chance, present: Value, alpha: float, gamma: float) -> Value:
    """The focal loss (Lin et al., 2017) of one class, which is `present` or not."""
    missed = alpha * (1 - chance.p) ** gamma * chance.if_present
    imagined = (1 - alpha) * chance.p**gamma * chance.if_absent
    return (missed if present else imagined) if isinstance(present, bool) else where(present, missed, imagined)


def focal_cost(chance: Chance, alpha: float, gamma: float) -> Value:
    """How much the focal loss rises if the class is present, not absent."""
    return focal(chance, True, alpha, gamma) - focal(chance, False, alpha, gamma)


def quality_focal(chance: Chance, target: Value) -> Value:
    """The quality focal loss (Li et al., 2020) of one class, with a gamma of 2, against a `target` from 0 to 1."""
    return abs(target - chance.p) ** 2.0 * (target * chance.if_present + (1 - target) * chance.if_absent)
