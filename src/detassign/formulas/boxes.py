"""Boxes and points, and the ways to compare two of them."""

from __future__ import annotations

import math
from typing import NamedTuple

from detassign.formulas.expression import Value
from detassign.formulas.ops import atan, exp, is_finite, maximum, minimum, sqrt, stop_gradient, where

_LEAST_AREA = 1e-6
_CIOU_EPS = 1e-7
_SIOU_EPS = 1e-10


class Point(NamedTuple):
    """A position, or a size along each axis, in pixels."""

    x: Value
    y: Value

    def times(self, factor: Value) -> Point:
        return Point(self.x * factor, self.y * factor)


class Box(NamedTuple):
    """Corners in pixels. For a `[..., 4]` tensor, write `Box(*tensor.unbind(-1))`."""

    x1: Value
    y1: Value
    x2: Value
    y2: Value

    @classmethod
    def around(cls, center: Point, reach: Point) -> Box:
        """The box that extends `reach` to each side of `center`."""
        return cls(center.x - reach.x, center.y - reach.y, center.x + reach.x, center.y + reach.y)

    @property
    def width(self) -> Value:
        return self.x2 - self.x1

    @property
    def height(self) -> Value:
        return self.y2 - self.y1

    @property
    def size(self) -> Point:
        return Point(self.width, self.height)

    @property
    def area(self) -> Value:
        return self.width * self.height

    @property
    def center(self) -> Point:
        return Point((self.x1 + self.x2) / 2, (self.y1 + self.y2) / 2)

    @property
    def is_finite(self) -> Value:
        return is_finite(self.x1) & is_finite(self.y1) & is_finite(self.x2) & is_finite(self.y2)

    def scaled(self, factor: Value) -> Box:
        """About its centre."""
        return Box.around(self.center, self.size.times(factor / 2))

    def resized(self, size: Point) -> Box:
        """About its centre."""
        return Box.around(self.center, size.times(0.5))

    def grown(self, by: Point) -> Box:
        return Box(self.x1 - by.x, self.y1 - by.y, self.x2 + by.x, self.y2 + by.y)


def common(a: Box, b: Box) -> Box:
    """The part that two boxes share. Its corners are swapped if there is none."""
    return Box(maximum(a.x1, b.x1), maximum(a.y1, b.y1), minimum(a.x2, b.x2), minimum(a.y2, b.y2))


def hull(a: Box, b: Box) -> Box:
    """The smallest box that holds both."""
    return Box(minimum(a.x1, b.x1), minimum(a.y1, b.y1), maximum(a.x2, b.x2), maximum(a.y2, b.y2))


def intersection(a: Box, b: Box) -> Value:
    shared = common(a, b)
    return maximum(shared.width, 0) * maximum(shared.height, 0)


def iou(a: Box, b: Box) -> Value:
    # The order of the operations decides ties between anchors, so it is the published one.
    shared = intersection(a, b)
    return shared / maximum(a.area + b.area - shared, _LEAST_AREA)


def iof(a: Box, b: Box) -> Value:
    """The share of `a` that `b` covers."""
    return intersection(a, b) / maximum(a.area, _LEAST_AREA)


def giou(a: Box, b: Box) -> Value:
    """Generalised IoU (Rezatofighi et al., 2019): IoU, less the share of their hull that neither box covers."""
    shared = intersection(a, b)
    union, both = maximum(a.area + b.area - shared, _LEAST_AREA), hull(a, b)
    enclosed = maximum(maximum(both.width, 0) * maximum(both.height, 0), _LEAST_AREA)
    return shared / union - (enclosed - union) / enclosed


def shape_iou(a: Point, b: Point) -> Value:
    """The IoU of two sizes placed on one centre."""
    x, y = minimum(a.x, b.x), minimum(a.y, b.y)
    return x * y / maximum(a.x * a.y + b.x * b.y - x * y, _LEAST_AREA)


def size_ratio(a: Point, b: Point) -> Value:
    """The largest factor, either way, between two sizes' widths or heights."""
    x, y = a.x / b.x, a.y / b.y
    return maximum(maximum(x, 1 / x), maximum(y, 1 / y))


def ciou(a: Box, b: Box) -> Value:
    """Complete IoU (Zheng et al., 2020): IoU, less penalties on the centres' distance and on unlike aspect ratios."""
    height_a, height_b = a.height + _CIOU_EPS, b.height + _CIOU_EPS
    shared = intersection(a, b)
    overlap = shared / (a.width * height_a + b.width * height_b - shared + _CIOU_EPS)
    both = hull(a, b)
    offset = squared_distance(a.center, b.center) / (both.width**2 + both.height**2 + _CIOU_EPS)
    aspect = 4 / math.pi**2 * (atan(a.width / height_a) - atan(b.width / height_b)) ** 2
    return overlap - (offset + aspect * stop_gradient(aspect / (aspect - overlap + (1 + _CIOU_EPS))))


def siou(a: Box, b: Box) -> Value:
    """SCYLLA IoU (Gevorgyan, 2022): IoU, less penalties on the centres' offset, by its angle, and on unlike sides."""
    x, y, both = a.center.x - b.center.x, a.center.y - b.center.y, hull(a, b)
    angle = 2 * abs(x * y) / (x**2 + y**2 + _SIOU_EPS) - 2
    offset = sum(
        1 - exp(angle * (shift / (side + _SIOU_EPS)) ** 2) for shift, side in zip((x, y), both.size, strict=True)
    )
    sides = zip(a.size, b.size, strict=True)
    shape = sum((1 - exp(-abs(own - other) / maximum(maximum(own, other), _SIOU_EPS))) ** 4 for own, other in sides)
    return iou(a, b) - (offset + shape) / 2


def squared_distance(a: Point, b: Point) -> Value:
    return (a.x - b.x) ** 2 + (a.y - b.y) ** 2


def depth(point: Point, box: Box) -> Value:
    """How far `point` lies inside `box`; negative outside."""
    return minimum(minimum(point.x - box.x1, point.y - box.y1), minimum(box.x2 - point.x, box.y2 - point.y))


def holding(box: Box, point: Point) -> Box:
    """`box`; or if `point` is not inside it, the smallest box that holds it and half a pixel around `point`."""
    outside, widened = depth(point, box) <= 0, hull(box, Box.around(point, Point(0.5, 0.5)))
    return Box(*(where(outside, wide, own) for wide, own in zip(widened, box, strict=True)))


def centerness(point: Point, box: Box) -> Value:
    """1 at the centre of `box`, falling to 0 at its sides (Tian et al., 2019)."""
    left, top, right, bottom = point.x - box.x1, point.y - box.y1, box.x2 - point.x, box.y2 - point.y
    return sqrt(minimum(left, right) / maximum(left, right) * (minimum(top, bottom) / maximum(top, bottom)))
