"""What a tally can add up over an image. Each is a formula, for tensors and kernels alike."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

from detassign.formulas.boxes import Box, Point, centerness, holding
from detassign.formulas.expression import Value
from detassign.formulas.ops import stop_gradient, where
from detassign.formulas.rotated import RotatedBox, turned
from detassign.losses.box_terms import BoxTerm, IoU
from detassign.losses.class_terms import ClassTerm
from detassign.losses.coders import Coder, DistanceBins, Distances, Place, Rotated

type Rating = Literal["none", "quality", "centerness", "iou"]
_IOU = IoU()


class Positive(NamedTuple):
    """One positive prior.

    Attributes:
        target: The box that it is taught.
        outputs: Its raw box outputs.
        code: The coder's summary of them.
        image_size: The width and height that the priors cover, if they are known.
    """

    coder: Coder
    place: Place
    target: Any
    outputs: Sequence[Value]
    code: Sequence[Value]
    objectness: Value = None
    quality: Value = None
    image_size: Point | None = None

    def rating(self, kind: Rating) -> Value:
        """A number from 0 to 1, without a gradient. That of `"none"` is 1."""
        if kind == "centerness":
            return held_centerness(None, self.place.center, self.target)
        if kind == "iou":
            return stop_gradient(1 - box_loss(_IOU, self))
        return self.quality if kind == "quality" else 1.0


@dataclass(frozen=True)
class AtPositives:
    """`formula(settings, positive)`, times the positive's `rating`. Without a formula, the rating alone."""

    formula: Callable[[Any, Positive], Value] | None = None
    settings: object = None
    rating: Rating = "none"

    def at(self, positive: Positive) -> Value:
        rating = positive.rating(self.rating)
        return rating if self.formula is None else self.formula(self.settings, positive) * rating


@dataclass(frozen=True)
class Classes:
    """`term` of each class of the priors that are trained on. A positive's `rating` is its own class's target."""

    term: ClassTerm
    rating: Rating = "none"
    positives_only: bool = False


@dataclass(frozen=True)
class Objectness:
    """`term` of each prior that is trained on, against whether it is positive. No other summand may read objectness."""

    term: ClassTerm


type Summand = AtPositives | Classes | Objectness


def box_loss(term: BoxTerm, positive: Positive) -> Value:
    coder, place, box = positive.coder, positive.place, positive.target
    if coder.holds_center and not term.teaches_any_box:
        box = holding(box, place.center)
    return term.through(coder, positive.code, place, box)


def held_centerness(_: None, center: Sequence[Value], target: Sequence[Value]) -> Value:
    """For a prior outside its object, it is that within the smallest box that holds both."""
    return centerness(Point(*center), holding(Box(*target), Point(*center)))


def taught_box(coder: Coder, columns: Sequence[Value], center: Point, rescued_outside: Value = None) -> Any:
    """An object, as a box that the coder can write for the prior at `center`."""
    box: Any = RotatedBox(*columns) if len(columns) == len(RotatedBox._fields) else Box(*columns)
    if coder.geometry is RotatedBox and isinstance(box, Box):
        box = RotatedBox.of(box)
    if rescued_outside is None or not isinstance(coder, Distances | DistanceBins | Rotated):
        return box
    held = _holding_rotated(box, center) if isinstance(coder, Rotated) else holding(box, center)
    return coder.geometry(*[where(rescued_outside, wide, own) for wide, own in zip(held, box, strict=True)])


def _holding_rotated(box: RotatedBox, point: Point) -> RotatedBox:
    """`holding`, along the box's own axes."""
    own = holding(Box.around(Point(0.0, 0.0), box.size.times(0.5)), box.own_offset(point))
    shift = turned(own.center, box.angle)
    return RotatedBox(box.x + shift.x, box.y + shift.y, *own.size, box.angle)
