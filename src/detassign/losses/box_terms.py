"""Losses of a predicted box. The overlaps are the formulas that the rules select by."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

from torch import Tensor

from detassign.formulas.boxes import Box, ciou, giou, iou, siou
from detassign.formulas.classes import softmax_shares
from detassign.formulas.expression import Value
from detassign.formulas.ops import clamp, log, maximum, where
from detassign.formulas.rotated import RotatedBox, probiou
from detassign.losses.coders import Coder, Place
from detassign.losses.fused import fused
from detassign.losses.settings import Traceable
from detassign.structures.checks import FLOATS, check_tensor, widened


@dataclass(frozen=True)
class BoxTerm(Traceable, ABC):
    """Call it on two `[..., 4]` tensors for a loss of shape `[...]`."""

    geometry: ClassVar[Any] = Box
    teaches_any_box: ClassVar[bool] = False  # Whether it has a gradient for a target that the head cannot reach.

    def __call__(self, predicted: Tensor, target: Tensor) -> Tensor:
        width = len(self.geometry._fields)
        check_tensor("predicted", predicted, (*predicted.shape[:-1], width), FLOATS)
        check_tensor("target", target, predicted.shape, FLOATS, predicted)
        rows = (widened(boxes).reshape(-1, width) for boxes in (predicted, target))
        return fused(type(self).formula, self, *rows).view(predicted.shape[:-1])

    @abstractmethod
    def formula(self, predicted: Sequence[Value], target: Sequence[Value]) -> Value: ...

    @abstractmethod
    def through(self, coder: Coder, code: Sequence[Value], place: Place, target: Box) -> Value:
        """The formula for a head's outputs, and the box that they should mean."""


@dataclass(frozen=True)
class SmoothL1(BoxTerm):
    """The sum of the four errors' sizes, made quadratic below `beta`. A criterion compares the coder's numbers."""

    beta: float = 1.0

    def formula(self, predicted: Sequence[Value], target: Sequence[Value]) -> Value:
        return sum(smooth_l1(got - wanted, self.beta) for got, wanted in zip(predicted, target, strict=True))

    def through(self, coder: Coder, code: Sequence[Value], place: Place, target: Box) -> Value:
        return self.formula(code, coder.code(target, place))


@dataclass(frozen=True)
class L1(SmoothL1):
    """The sum of the four errors' sizes."""

    beta: float = 0.0


def smooth_l1(error: Value, beta: float) -> Value:
    size = abs(error)
    return where(size < beta, size**2 / (2 * beta), size - beta / 2) if beta else size


@dataclass(frozen=True)
class OverlapTerm(BoxTerm):
    """A term that compares corners."""

    def through(self, coder: Coder, code: Sequence[Value], place: Place, target: Box) -> Value:
        return self.formula(coder.box(code, place), target)


@dataclass(frozen=True)
class IoU(OverlapTerm):
    """`1 - IoU ** power`. YOLOX has a power of 2.

    >>> import torch
    >>> IoU()(torch.tensor([0.0, 0, 10, 5]), torch.tensor([0.0, 0, 10, 10]))
    tensor(0.5000)
    """

    power: float = 1.0

    def formula(self, predicted: Sequence[Value], target: Sequence[Value]) -> Value:
        return 1 - iou(Box(*predicted), Box(*target)) ** self.power


@dataclass(frozen=True)
class LogIoU(OverlapTerm):
    """`-ln IoU`, of an IoU of 1e-6 at least."""

    def formula(self, predicted: Sequence[Value], target: Sequence[Value]) -> Value:
        return -log(maximum(iou(Box(*predicted), Box(*target)), 1e-6))


@dataclass(frozen=True)
class GIoU(OverlapTerm):
    """`1 - GIoU`."""

    teaches_any_box = True

    def formula(self, predicted: Sequence[Value], target: Sequence[Value]) -> Value:
        return 1 - giou(Box(*predicted), Box(*target))


@dataclass(frozen=True)
class CIoU(OverlapTerm):
    """`1 - CIoU`."""

    teaches_any_box = True

    def formula(self, predicted: Sequence[Value], target: Sequence[Value]) -> Value:
        return 1 - ciou(Box(*predicted), Box(*target))


@dataclass(frozen=True)
class SIoU(OverlapTerm):
    """`1 - SIoU`."""

    teaches_any_box = True

    def formula(self, predicted: Sequence[Value], target: Sequence[Value]) -> Value:
        return 1 - siou(Box(*predicted), Box(*target))


@dataclass(frozen=True)
class ProbIoU(BoxTerm):
    """`1 - ProbIoU` of `[..., 5]` rotated boxes. `blur` adds to their variances, in strides within a criterion."""

    blur: float = 0.01
    geometry = RotatedBox

    def formula(self, predicted: Sequence[Value], target: Sequence[Value]) -> Value:
        return 1 - probiou(RotatedBox(*predicted), RotatedBox(*target), self.blur)

    def through(self, coder: Coder, code: Sequence[Value], place: Place, target: Any) -> Value:
        boxes = coder.box(code, place), target
        return self.formula(*([*(length / place.stride.x for length in box[:4]), box[4]] for box in boxes))


def distribution_focal(logits: Tensor, distances: Tensor) -> Tensor:
    """`[...]`: the mean over four sides of the cross-entropy of `[..., 4 * bins]` logits (Li et al., 2020).

    The `[..., 4]` `distances` are in bins. Each is cut to their range and shared between the two bins around it.
    """
    check_tensor("distances", distances, (*logits.shape[:-1], 4), FLOATS, logits)
    rows = (widened(tensor).reshape(-1, tensor.shape[-1]) for tensor in (logits, distances))
    return fused(binned_loss, None, *rows).view(logits.shape[:-1])


def binned_loss(_: None, logits: Sequence[Value], distances: Sequence[Value]) -> Value:
    """The formula of `distribution_focal`."""
    bins, total = len(logits) // 4, 0
    for side, distance in enumerate(distances):
        own, distance = logits[side * bins : (side + 1) * bins], clamp(distance, 0, bins - 1.01)
        shares, highest = softmax_shares(own)
        total += log(sum(shares))
        total += sum([maximum(1 - abs(distance - step), 0) * (highest - logit) for step, logit in enumerate(own)])
    return total / 4
