"""Between quadrilaterals, rotated boxes and upright boxes."""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Box = tuple[float, float, float, float]

# The sides, and the diagonals, which are on the hull if the corners are out of order or one is caved in.
_DIRECTIONS = ((0, 1), (1, 2), (2, 3), (3, 0), (0, 2), (1, 3))
_CLEARLY_SMALLER = 1 - 1e-3  # So that rounding in the file does not decide which side of a rectangle is `w`.


def polygon_envelope(points: Sequence[float]) -> Box:
    xs, ys = points[0::2], points[1::2]
    return min(xs), min(ys), max(xs), max(ys)


def rotated_envelope(cx: float, cy: float, w: float, h: float, angle: float) -> Box:
    w, h, cos, sin = abs(w), abs(h), abs(math.cos(angle)), abs(math.sin(angle))
    reach_x, reach_y = (w * cos + h * sin) / 2, (w * sin + h * cos) / 2
    return cx - reach_x, cy - reach_y, cx + reach_x, cy + reach_y


def in_order(boxes: Floats) -> Floats:
    return np.hstack([np.minimum(boxes[:, :2], boxes[:, 2:]), np.maximum(boxes[:, :2], boxes[:, 2:])])


def upright(boxes: Floats) -> Floats:
    """`[N, 4]` corners as `[N, 5]` rotated boxes."""
    return np.column_stack([(boxes[:, :2] + boxes[:, 2:]) / 2, boxes[:, 2:] - boxes[:, :2], np.zeros(len(boxes))])


def smallest_rectangles(quads: Floats) -> Floats:
    """`[N, 5]`: the rotated box of least area round each of `[N, 4, 2]` quadrilaterals, with an angle in [0, pi)."""
    xs, ys = np.ascontiguousarray(quads.transpose(2, 1, 0))
    best, least = np.zeros((len(quads), 5)), np.full(len(quads), np.inf)
    for start, end in _DIRECTIONS:
        angle = np.arctan2(ys[end] - ys[start], xs[end] - xs[start]) % np.pi
        angle[angle > np.pi - 1e-6] = 0  # It would round to pi in float32.
        cos, sin = np.cos(angle), np.sin(angle)
        along, across = xs * cos + ys * sin, ys * cos - xs * sin
        w, h = np.ptp(along, axis=0), np.ptp(across, axis=0)
        u, v = along.min(0) + w / 2, across.min(0) + h / 2
        better = w * h < least * _CLEARLY_SMALLER
        best[better] = np.column_stack([u * cos - v * sin, u * sin + v * cos, w, h, angle])[better]
        least[better] = (w * h)[better]
    return best
