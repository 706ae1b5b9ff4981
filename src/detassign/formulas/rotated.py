"""Rotated boxes, and the way to compare two of them."""

from __future__ import annotations

from typing import NamedTuple

from detassign.formulas.boxes import Box, Point
from detassign.formulas.expression import Value
from detassign.formulas.ops import clamp, cos, exp, log, maximum, sin, sqrt

_EPS = 1e-7


class RotatedBox(NamedTuple):
    """Centre and size in pixels. The width runs along (cos, sin) of the angle in radians, with y pointing down."""

    x: Value
    y: Value
    width: Value
    height: Value
    angle: Value

    @classmethod
    def of(cls, box: Box) -> RotatedBox:
        return cls(*box.center, *box.size, box.x1 - box.x1)

    @property
    def center(self) -> Point:
        return Point(self.x, self.y)

    @property
    def size(self) -> Point:
        return Point(self.width, self.height)

    @property
    def bounds(self) -> Box:
        """The smallest upright box that holds it."""
        along, across = abs(cos(self.angle)), abs(sin(self.angle))
        size = Point(self.width * along + self.height * across, self.width * across + self.height * along)
        return Box.around(self.center, size.times(0.5))

    def resized(self, size: Point) -> RotatedBox:
        return self._replace(width=size.x, height=size.y)

    def own_offset(self, point: Point) -> Point:
        """From its centre to `point`, along its own axes."""
        return turned(Point(point.x - self.x, point.y - self.y), -self.angle)

    def contains(self, point: Point) -> Value:
        """Its sides count as inside."""
        offset = self.own_offset(point)
        return (abs(offset.x) <= self.width / 2) & (abs(offset.y) <= self.height / 2)


def turned(offset: Point, angle: Value) -> Point:
    along, across = cos(angle), sin(angle)
    return Point(offset.x * along - offset.y * across, offset.x * across + offset.y * along)


def probiou(a: RotatedBox, b: RotatedBox, blur: float = 0.0) -> Value:
    """One minus the Hellinger distance of the boxes' Gaussians (Llerena et al., 2021). `blur` adds to each variance."""
    (*first, first_area), (*second, second_area) = _covariance(a, blur), _covariance(b, blur)
    xx, yy, xy = (own + other for own, other in zip(first, second, strict=True))
    x, y, determinant = a.x - b.x, a.y - b.y, maximum(xx * yy - xy**2, 0)
    offset = (yy * x**2 + xx * y**2 - 2 * xy * x * y) / (4 * (determinant + _EPS))
    spread = log(determinant / (4 * sqrt(maximum(first_area * second_area, 1e-30)) + _EPS) + _EPS) / 2
    return 1 - sqrt(1 - exp(-clamp(offset + spread, _EPS, 100)) + _EPS)


def _covariance(box: RotatedBox, blur: float) -> tuple[Value, Value, Value, Value]:
    """Its three entries, and its determinant."""
    long, short = box.width**2 / 12 + blur, box.height**2 / 12 + blur
    along, across = cos(box.angle), sin(box.angle)
    mixed = (long - short) * along * across
    return long * along**2 + short * across**2, long * across**2 + short * along**2, mixed, long * short
