"""Between a head's raw box outputs and boxes in pixels. Each coder is one formula, for tensors and kernels alike."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, Literal, NamedTuple

import torch
from torch import Tensor

from detassign.formulas.boxes import Box, Point
from detassign.formulas.classes import softmax_shares
from detassign.formulas.expression import Value
from detassign.formulas.ops import clamp, exp, log, maximum, sigmoid, sqrt, where
from detassign.formulas.rotated import RotatedBox, turned
from detassign.losses.settings import Traceable
from detassign.structures.checks import FLOATS, check_tensor, widened
from detassign.structures.grid import Grid
from detassign.structures.layout import Layout
from detassign.structures.priors import Priors

_LARGEST_LOG_RATIO = math.log(1000 / 16)
_LEAST = 1e-6  # A box that a coder cannot express gets the code of one at the end of its range.


class Place(NamedTuple):
    """What a coder knows of a prior. `offset` is the centre's place in its cell."""

    center: Point
    shape: Point
    stride: Point
    level: Value
    offset: float

    @staticmethod
    def table(priors: Grid | Priors, image: Tensor, prior: Tensor) -> Tensor:
        """`[..., 7]`: the columns that `of` takes."""
        center, shape, stride, level = priors.at(image, prior)
        return torch.cat([center, shape, stride.expand_as(center), level[..., None].expand_as(center[..., :1])], -1)

    @classmethod
    def of(cls, columns: Sequence[Value], layout: Layout) -> Place:
        x, y, width, height, stride_x, stride_y, level = columns
        offset = layout.offset if layout.regular else 0.5
        return cls(Point(x, y), Point(width, height), Point(stride_x, stride_y), level, offset)

    def from_cells(self, x: Value, y: Value) -> Point:
        """The point that lies this many strides from the cell's top left corner."""
        return Point(
            self.center.x + (x - self.offset) * self.stride.x, self.center.y + (y - self.offset) * self.stride.y
        )

    def in_cells(self, point: Point) -> Point:
        axes = zip(point, self.center, self.stride, strict=True)
        return Point(*((at - center) / stride + self.offset for at, center, stride in axes))


@dataclass(frozen=True)
class Coder(Traceable, ABC):
    """A way to write a box as numbers, relative to a prior."""

    needs_anchors: ClassVar[bool] = False
    needs_strides: ClassVar[bool] = True
    geometry: ClassVar[Any] = Box
    _twins = ("summary", "traced_summary")

    @property
    def channels(self) -> int:
        """Outputs for each prior."""
        return 4

    @property
    def holds_center(self) -> bool:
        """Whether its boxes always contain their prior's centre."""
        return False

    def decode(self, priors: Grid | Priors, outputs: Tensor) -> Tensor:
        """`[B, A, 4]` corners in pixels from `[B, A, channels]` outputs, with their gradient."""
        place = self._everywhere(priors, "outputs", outputs, self.channels)
        return torch.stack(self.box(self.summary(widened(outputs)).unbind(-1), place), -1)

    def encode(self, priors: Grid | Priors, boxes: Tensor) -> Tensor:
        """`[B, A, 4]`: the outputs that decode to `[B, A, 4]` boxes. For bins, they are the distances."""
        place = self._everywhere(priors, "boxes", boxes, len(self.geometry._fields))
        return torch.stack(list(self.code(self.geometry(*widened(boxes).unbind(-1)), place)), -1)

    def check_priors(self, priors: Grid | Priors) -> None:
        if self.needs_anchors and not priors.layout.has_boxes:
            raise ValueError(
                f"{self} needs anchor boxes, and the grid has points: give it shapes, or use default_grid()"
            )
        if self.needs_strides and priors.layout.strides is None:
            raise ValueError(f"{self} measures in strides: use a Grid, or give Priors its level_sizes and strides")

    def summary(self, outputs: Tensor) -> Tensor:
        """The four numbers that `box` takes."""
        return outputs

    def traced_summary(self, outputs: Sequence[Value]) -> Sequence[Value]:
        return outputs

    @abstractmethod
    def box(self, code: Sequence[Value], place: Place) -> Any: ...

    @abstractmethod
    def code(self, box: Any, place: Place) -> Sequence[Value]: ...

    def _everywhere(self, priors: Grid | Priors, name: str, tensor: Tensor, width: int) -> Place:
        self.check_priors(priors)
        check_tensor(name, tensor, ("B", len(priors), width), FLOATS)
        image, prior = (torch.arange(size, device=tensor.device) for size in tensor.shape[:2])
        return Place.of(Place.table(priors, image[:, None], prior).unbind(-1), priors.layout)


def _sized(center: Point, width: Value, height: Value) -> Box:
    return Box.around(center, Point(width / 2, height / 2))


def _logit(p: Value) -> Value:
    p = clamp(p, _LEAST, 1 - _LEAST)
    return log(p / (1 - p))


@dataclass(frozen=True)
class Corners(Coder):
    """For a head that decodes its boxes itself: the outputs are x1, y1, x2, y2 in pixels."""

    needs_strides = False

    def box(self, code: Sequence[Value], place: Place) -> Box:
        return Box(*code)

    def code(self, box: Box, place: Place) -> Sequence[Value]:
        return box


@dataclass(frozen=True)
class Deltas(Coder):
    """R-CNN's: the centre's shift in anchor sizes, and the log of each side's ratio, times `weights`.

    MMDetection's `target_stds` are 1 / `weights`. Decoding limits each ratio to 62.5, both ways, and the shift to
    `most_shift` pixels on each axis (YOLOF).
    """

    weights: tuple[float, float, float, float] = (1.0, 1.0, 1.0, 1.0)
    most_shift: float | None = None
    needs_anchors, needs_strides = True, False

    def box(self, code: Sequence[Value], place: Place) -> Box:
        x, y, width, height = (value / weight for value, weight in zip(code, self.weights, strict=True))
        wider, taller = (exp(clamp(ratio, -_LARGEST_LOG_RATIO, _LARGEST_LOG_RATIO)) for ratio in (width, height))
        center, shape = place.center, place.shape
        x, y = x * shape.x, y * shape.y
        if self.most_shift is not None:
            x, y = (clamp(shift, -self.most_shift, self.most_shift) for shift in (x, y))
        return _sized(Point(center.x + x, center.y + y), shape.x * wider, shape.y * taller)

    def code(self, box: Box, place: Place) -> Sequence[Value]:
        center, shape = place.center, place.shape
        shift = (box.center.x - center.x) / shape.x, (box.center.y - center.y) / shape.y
        deltas = *shift, log(box.width / shape.x), log(box.height / shape.y)
        return [delta * weight for delta, weight in zip(deltas, self.weights, strict=True)]


@dataclass(frozen=True)
class Shares(Coder):
    """DETR's, after its sigmoid: centre and size as shares of the prior's box, which for a query is the image."""

    needs_anchors, needs_strides = True, False

    def box(self, code: Sequence[Value], place: Place) -> Box:
        (x, y, width, height), center, shape = code, place.center, place.shape
        middle = Point(center.x + (x - 0.5) * shape.x, center.y + (y - 0.5) * shape.y)
        return _sized(middle, width * shape.x, height * shape.y)

    def code(self, box: Box, place: Place) -> Sequence[Value]:
        center, shape = place.center, place.shape
        x, y = (box.center.x - center.x) / shape.x + 0.5, (box.center.y - center.y) / shape.y + 0.5
        return x, y, box.width / shape.x, box.height / shape.y


@dataclass(frozen=True)
class Distances(Coder):
    """From the prior's centre to the left, top, right and bottom sides: `activation(output) * scale * unit`.

    The unit `"anchor"` is the anchor's side, or the stride for a point.
    """

    activation: Literal["none", "relu", "exp"] = "none"
    unit: Literal["stride", "anchor", "pixel"] = "stride"
    scale: float = 1.0

    @property
    def holds_center(self) -> bool:
        return self.activation != "none"

    def box(self, code: Sequence[Value], place: Place) -> Box:
        if self.activation != "none":
            code = [exp(value) if self.activation == "exp" else maximum(value, 0) for value in code]
        (left, top, right, bottom), unit, (x, y) = code, self._unit(place), place.center
        return Box(x - left * unit.x, y - top * unit.y, x + right * unit.x, y + bottom * unit.y)

    def code(self, box: Box, place: Place) -> Sequence[Value]:
        unit, (x, y) = self._unit(place), place.center
        sides = (x - box.x1) / unit.x, (y - box.y1) / unit.y, (box.x2 - x) / unit.x, (box.y2 - y) / unit.y
        return [log(maximum(side, _LEAST)) for side in sides] if self.activation == "exp" else sides

    def _unit(self, place: Place) -> Point:
        unit = Point(1.0, 1.0) if self.unit == "pixel" else place.stride
        if self.unit == "anchor":
            unit = Point(*(where(side > 0, side, step) for side, step in zip(place.shape, unit, strict=True)))
        return unit if self.scale == 1 else unit.times(self.scale)


@dataclass(frozen=True)
class DistanceBins(Coder):
    """Each of the four distances is the mean of a softmax over 0, 1, ... `bins - 1` strides (Li et al., 2020)."""

    bins: int = 16

    def __post_init__(self) -> None:
        super().__post_init__()
        if not 2 <= self.bins <= 64:
            raise ValueError(f"DistanceBins: bins is {self.bins}; expected 2 to 64. For one bin, use Distances()")

    @property
    def channels(self) -> int:
        return 4 * self.bins

    def summary(self, outputs: Tensor) -> Tensor:
        steps = torch.arange(self.bins, dtype=outputs.dtype, device=outputs.device)
        return (torch.unflatten(outputs, -1, (4, self.bins)).softmax(-1) * steps).sum(-1)

    def traced_summary(self, outputs: Sequence[Value]) -> Sequence[Value]:
        def mean(logits: Sequence[Value]) -> Value:
            shares, _ = softmax_shares(logits)
            return sum(share * step for step, share in enumerate(shares)) / sum(shares)

        return [mean(outputs[first : first + self.bins]) for first in range(0, self.channels, self.bins)]

    def box(self, code: Sequence[Value], place: Place) -> Box:
        return _IN_STRIDES.box(code, place)

    def code(self, box: Box, place: Place) -> Sequence[Value]:
        return _IN_STRIDES.code(box, place)


_IN_STRIDES = Distances()


@dataclass(frozen=True)
class Rotated(Coder):
    """The four distances of `sides`, along the box's own axes, then its angle in radians. Boxes are `[..., 5]`."""

    sides: Distances | DistanceBins = field(default_factory=DistanceBins)
    geometry = RotatedBox

    @property
    def channels(self) -> int:
        return self.sides.channels + 1

    def summary(self, outputs: Tensor) -> Tensor:
        return torch.cat([self.sides.summary(outputs[..., :-1]), outputs[..., -1:]], -1)

    def traced_summary(self, outputs: Sequence[Value]) -> Sequence[Value]:
        return [*self.sides.traced_summary(outputs[:-1]), outputs[-1]]

    def box(self, code: Sequence[Value], place: Place) -> RotatedBox:
        upright = self.sides.box(code[:4], place._replace(center=Point(0.0, 0.0)))
        shift = turned(upright.center, code[4])
        return RotatedBox(place.center.x + shift.x, place.center.y + shift.y, *upright.size, code[4])

    def code(self, box: RotatedBox, place: Place) -> Sequence[Value]:
        upright = Box.around(Point(0.0, 0.0), box.size.times(0.5))
        return [*self.sides.code(upright, place._replace(center=box.own_offset(place.center))), box.angle]


@dataclass(frozen=True)
class CellOffsets(Coder):
    """The centre in strides from the cell's corner, then the size in strides, as its `"log"` (YOLOX), `"linear"`
    (CenterNet) or its `"root"` (YOLOv1). For YOLOv1, `size_scale` is the number of cells along a side."""

    size: Literal["log", "linear", "root"] = "log"
    size_scale: float = 1.0

    def box(self, code: Sequence[Value], place: Place) -> Box:
        sides = (exp(side) if self.size == "log" else side**2 if self.size == "root" else side for side in code[2:])
        width, height = (side * (step * self.size_scale) for side, step in zip(sides, place.stride, strict=True))
        return _sized(place.from_cells(*code[:2]), width, height)

    def code(self, box: Box, place: Place) -> Sequence[Value]:
        sides = (side / (step * self.size_scale) for side, step in zip(box.size, place.stride, strict=True))
        size = (
            log(side + 1e-8) if self.size == "log" else sqrt(side) if self.size == "root" else side for side in sides
        )
        return [*place.in_cells(box.center), *size]


@dataclass(frozen=True)
class AnchorOffsets(Coder):
    """YOLOv2 to v7. The centre is a sigmoid, stretched over `center_range` cells about the cell's middle.

    Attributes:
        center_range: One number for all levels, or one for each.
        size: The anchor's side times the output's `"exp"` (darknet), or times `(2 * sigmoid) ** 2` (YOLOv5).
    """

    center_range: tuple[float, ...] = (1.0,)
    size: Literal["exp", "squared_sigmoid"] = "exp"
    needs_anchors = True

    def check_priors(self, priors: Grid | Priors) -> None:
        super().check_priors(priors)
        if len(self.center_range) not in (1, len(priors.counts)):
            raise ValueError(
                f"{self} has a range for {len(self.center_range)} levels; the priors have {len(priors.counts)}"
            )

    def box(self, code: Sequence[Value], place: Place) -> Box:
        x, y = ((sigmoid(value) - 0.5) * self._range(place) + 0.5 for value in code[:2])
        wider, taller = (exp(value) if self.size == "exp" else (2 * sigmoid(value)) ** 2 for value in code[2:])
        return _sized(place.from_cells(x, y), place.shape.x * wider, place.shape.y * taller)

    def code(self, box: Box, place: Place) -> Sequence[Value]:
        x, y, *size = self.activated_code(box, place)
        return [_logit(x), _logit(y), *size]

    def activated_code(self, box: Box, place: Place) -> Sequence[Value]:
        """`code`, with the centre's sigmoids in place of their logits."""
        center = ((at - 0.5) / self._range(place) + 0.5 for at in place.in_cells(box.center))
        ratios = box.width / place.shape.x, box.height / place.shape.y
        return [*center, *(log(ratio) if self.size == "exp" else _logit(sqrt(ratio) / 2) for ratio in ratios)]

    def _range(self, place: Place) -> Value:
        chosen: Value = self.center_range[-1]
        for level, own in enumerate(self.center_range[:-1]):
            chosen = where(place.level == level, own, chosen)
        return chosen
