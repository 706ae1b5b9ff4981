"""Distances between boxes. Unlike IoU, they still tell apart boxes that do not overlap."""

from detassign.formulas.boxes import Box, Point, squared_distance
from detassign.formulas.expression import Value
from detassign.formulas.ops import log

_EPS = 1e-6  # The peers' guard.
_PIXEL = Point(1, 1)


def center_size_l1(a: Box, b: Box, unit: Point = _PIXEL) -> Value:
    """The L1 distance of centre, width and height, in a `unit` for each axis."""
    return _l1(a.center, b.center, unit) + _l1(a.size, b.size, unit)


def corner_l1(a: Box, b: Box, unit: Point = _PIXEL) -> Value:
    """The L1 distance of the corners, in a `unit` for each axis."""
    return _l1(Point(a.x1, a.y1), Point(b.x1, b.y1), unit) + _l1(Point(a.x2, a.y2), Point(b.x2, b.y2), unit)


def _l1(a: Point, b: Point, unit: Point) -> Value:
    return abs(a.x - b.x) / unit.x + abs(a.y - b.y) / unit.y


def squared_wasserstein(a: Box, b: Box) -> Value:
    """Between the Gaussians whose ellipses of one deviation the boxes enclose (Wang et al., 2021)."""
    return squared_distance(a.center, b.center) + squared_distance(a.size, b.size) / 4 + _EPS


def kl_divergence(a: Box, b: Box) -> Value:
    """Of the Gaussian of `a` from that of `b` (Xu et al., 2022)."""
    (w, h), (width, height) = ((box.width + _EPS, box.height + _EPS) for box in (a, b))
    dx, dy = a.center.x - b.center.x, a.center.y - b.center.y
    spread = (w**2 + 4 * dx**2) / (2 * width**2) + (h**2 + 4 * dy**2) / (2 * height**2)
    return spread + log(width * height / (w * h)) - 1
