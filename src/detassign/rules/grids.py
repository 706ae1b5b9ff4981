"""The priors of the detectors on a feature pyramid, for an image's (height, width)."""

import math
from collections.abc import Sequence

import numpy as np

from detassign.structures.checks import whole_pair
from detassign.structures.grid import Grid

PYRAMID = (8, 16, 32, 64, 128)
_RATIOS = (0.5, 1.0, 2.0)  # Height over width.
_OCTAVE = [2 ** (step / 3) for step in range(3)]


def pyramid_points(size: Sequence[int], offset: float = 0.0) -> Grid:
    return Grid(size, PYRAMID, offset=offset)


def square_anchors(size: Sequence[int], scale: float = 8.0) -> Grid:
    return Grid(size, PYRAMID, shapes=[[(scale * stride, scale * stride)] for stride in PYRAMID], offset=0)


def fcos_torchvision(size: Sequence[int]) -> Grid:
    return torchvision_anchors(size, PYRAMID, [[stride] for stride in PYRAMID], ratios=(1.0,))


def centernet(size: Sequence[int]) -> Grid:
    return Grid(size, [4], offset=0)


def retinanet(size: Sequence[int]) -> Grid:
    return mmdetection_anchors(size, PYRAMID, [4 * step for step in _OCTAVE])


def retinanet_torchvision(size: Sequence[int]) -> Grid:
    return torchvision_anchors(size, PYRAMID, [[int(4 * stride * step) for step in _OCTAVE] for stride in PYRAMID])


def rtmdet(size: Sequence[int]) -> Grid:
    return Grid(size, PYRAMID[:3], offset=0)


def yolof(size: Sequence[int]) -> Grid:
    return Grid(size, [32], [[(side, side) for side in (32, 64, 128, 256, 512)]], offset=0)


def rfla(size: Sequence[int]) -> Grid:
    """Sides are half the receptive fields of a ResNet-50's feature pyramid."""
    fields = {4: 35, 8: 91, 16: 267, 32: 427, 64: 555}
    return Grid(size, list(fields), [_shapes([field / 2]).tolist() for field in fields.values()], offset=0)


def mmdetection_anchors(size: Sequence[int], strides: Sequence[int], scales: Sequence[float]) -> Grid:
    """Sides are `scales` strides, rounded as MMDetection's are: that decides which anchors tie."""
    return Grid(size, strides, [_shapes(np.multiply(scales, stride)).tolist() for stride in strides], offset=0)


def torchvision_anchors(
    size: Sequence[int], strides: Sequence[int], sides: Sequence[Sequence[float]], ratios: Sequence[float] = _RATIOS
) -> Grid:
    """torchvision rounds half-sides to whole pixels, and derives each stride from the level's size."""
    height, width = whole_pair("size", size)
    cells = [(math.ceil(height / stride), math.ceil(width / stride)) for stride in strides]
    shapes = [(np.round(_shapes(level, ratios) / 2) * 2).tolist() for level in sides]
    return Grid(size, [(height // rows, width // columns) for rows, columns in cells], shapes, 0, level_sizes=cells)


def _shapes(sides: Sequence[float] | np.ndarray, ratios: Sequence[float] = _RATIOS) -> np.ndarray:
    """(width, height) for each ratio, then each side, in float32."""
    tall = np.sqrt(np.asarray(ratios, dtype=np.float32))[:, None]
    lengths = np.asarray(sides, dtype=np.float32)
    return np.stack([1 / tall * lengths, tall * lengths], -1).reshape(-1, 2)
