"""The anchors of the RPN and of SSD300, for an image's (height, width)."""

import math
from collections.abc import Sequence

from detassign.rules.grids import mmdetection_anchors, torchvision_anchors
from detassign.structures.checks import whole_pair
from detassign.structures.grid import Grid

_RPN_STRIDES = (4, 8, 16, 32, 64)

_SSD_SIZE = 300
_SSD_STRIDES = (8, 16, 32, 64, 100, 300)
_SSD_SIDES = (21, 45, 99, 153, 207, 261, 315)  # One for each level, and the one that would come next.
_SSD_RATIOS = ((2,), (2, 3), (2, 3), (2, 3), (2,), (2,))


def rpn(size: Sequence[int]) -> Grid:
    return mmdetection_anchors(size, _RPN_STRIDES, [8])


def rpn_torchvision(size: Sequence[int]) -> Grid:
    return torchvision_anchors(size, _RPN_STRIDES, [[8 * stride] for stride in _RPN_STRIDES])


def ssd(size: Sequence[int]) -> Grid:
    """MMDetection's boxes keep their size in pixels on any image."""
    return Grid(size, _SSD_STRIDES, _ssd_shapes())


def ssd_torchvision(size: Sequence[int]) -> Grid:
    """torchvision's are shares of the image, and no larger than it."""
    height, width = whole_pair("size", size)
    shapes = [
        [(min(w / _SSD_SIZE, 1) * width, min(h / _SSD_SIZE, 1) * height) for w, h in level] for level in _ssd_shapes()
    ]
    return Grid(size, _SSD_STRIDES, shapes)


def _ssd_shapes() -> list[list[tuple[float, float]]]:
    """On each level a square, a square halfway to the next level's, and a wide and a tall box for each ratio."""
    levels = []
    for side, following, ratios in zip(_SSD_SIDES, _SSD_SIDES[1:], _SSD_RATIOS, strict=False):
        between = math.sqrt(side * following)
        shapes: list[tuple[float, float]] = [(side, side), (between, between)]
        for stretch in map(math.sqrt, ratios):
            shapes += [(side * stretch, side / stretch), (side / stretch, side * stretch)]
        levels.append(shapes)
    return levels
