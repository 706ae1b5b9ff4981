"""Losses of one sigmoid output against a target from 0 to 1."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

from torch import Tensor

from detassign.formulas.classes import Chance
from detassign.formulas.expression import Value
from detassign.formulas.ops import clamp, log, sigmoid, softplus, where
from detassign.losses.settings import Traceable
from detassign.structures.checks import widened


@dataclass(frozen=True)
class ClassTerm(Traceable, ABC):
    """Call it on logits and targets for each entry's loss, or pass it to `class_loss`, which needs no dense target."""

    _twins = ("at_target", "background")

    def __call__(self, logits: Tensor, targets: Tensor) -> Tensor:
        logits = widened(logits)
        losses: Tensor = self.at_target(logits, targets.to(logits.dtype))
        return losses

    @abstractmethod
    def at_target(self, logit: Value, target: Value) -> Value:
        """The formula."""

    @abstractmethod
    def background(self, logit: Value) -> Value:
        """The formula at a target of 0, which nearly all entries have."""

    def at_positive(self, logit: Value, target: Value) -> Value:
        """The formula for a positive's own class."""
        return self.at_target(logit, target)


def _cross_entropy(logit: Value, target: Value, positive_weight: float = 1.0) -> Value:
    chance = Chance.of_logit(logit)
    return target * positive_weight * chance.if_present + (1 - target) * chance.if_absent


@dataclass(frozen=True)
class BCE(ClassTerm):
    """Binary cross-entropy. `positive_weight` scales its half for the target.

    >>> import torch
    >>> BCE()(torch.tensor([0.0]), torch.tensor([1.0]))
    tensor([0.6931])
    """

    positive_weight: float = 1.0

    def at_target(self, logit: Value, target: Value) -> Value:
        return _cross_entropy(logit, target, self.positive_weight)

    def background(self, logit: Value) -> Value:
        return softplus(logit)


@dataclass(frozen=True)
class Focal(ClassTerm):
    """Lin et al., 2017: the cross-entropy times the error's power `gamma`, and `alpha` for a target of 1."""

    alpha: float = 0.25
    gamma: float = 2.0
    positive_weight: float = 1.0

    def at_target(self, logit: Value, target: Value) -> Value:
        error = target * sigmoid(-logit) + (1 - target) * sigmoid(logit)
        balance = target * self.alpha + (1 - target) * (1 - self.alpha)
        return balance * error**self.gamma * _cross_entropy(logit, target, self.positive_weight)

    def background(self, logit: Value) -> Value:
        return (1 - self.alpha) * sigmoid(logit) ** self.gamma * softplus(logit)


@dataclass(frozen=True)
class QualityFocal(ClassTerm):
    """Li et al., 2020: the cross-entropy against a soft target, times the power `gamma` of the distance from it."""

    gamma: float = 2.0

    def at_target(self, logit: Value, target: Value) -> Value:
        return abs(target - sigmoid(logit)) ** self.gamma * _cross_entropy(logit, target)

    def background(self, logit: Value) -> Value:
        return sigmoid(logit) ** self.gamma * softplus(logit)


@dataclass(frozen=True)
class Varifocal(ClassTerm):
    """Zhang et al., 2021: focal on the background only, while a positive weighs as much as its target."""

    alpha: float = 0.75
    gamma: float = 2.0

    def at_target(self, logit: Value, target: Value) -> Value:
        return where(target > 0, self.at_positive(logit, target), self.background(logit))

    def at_positive(self, logit: Value, target: Value) -> Value:
        return target * _cross_entropy(logit, target)

    def background(self, logit: Value) -> Value:
        return self.alpha * sigmoid(logit) ** self.gamma * softplus(logit)


@dataclass(frozen=True)
class PenaltyReducedFocal(ClassTerm):
    """CenterNet's. The target is the heat: 1 is a peak, and the rest is background that counts `(1 - heat) ** beta`.

    Attributes:
        probability_limit: Probabilities are cut to this far from 0 and 1, and get no gradient beyond.
        log_eps: Is added inside the logarithms.
    """

    gamma: float = 2.0
    beta: float = 4.0
    probability_limit: float = 0.0
    log_eps: float = 1e-12

    def at_target(self, logit: Value, target: Value) -> Value:
        return where(target >= 1, self.background(-logit), (1 - target) ** self.beta * self.background(logit))

    def background(self, logit: Value) -> Value:
        wrong, right = sigmoid(logit), sigmoid(-logit)
        if self.probability_limit:
            wrong, right = (clamp(p, self.probability_limit, 1 - self.probability_limit) for p in (wrong, right))
        return -(wrong**self.gamma) * log(right + self.log_eps)
