"""The priors of the YOLO family, for an image's (height, width). Anchors are those published for COCO."""

from collections.abc import Sequence

from detassign.structures.checks import whole_pair
from detassign.structures.grid import Grid

_STRIDES = (8, 16, 32)
_V1_CELLS, _V1_PREDICTORS = 7, 2
_V2 = [[(18.3274, 21.6763), (59.9827, 66.001), (106.8298, 175.1789), (252.2502, 112.889), (312.6566, 293.385)]]
_V3 = [[(10, 13), (16, 30), (33, 23)], [(30, 61), (62, 45), (59, 119)], [(116, 90), (156, 198), (373, 326)]]
_V4 = [[(12, 16), (19, 36), (40, 28)], [(36, 75), (76, 55), (72, 146)], [(142, 110), (192, 243), (459, 401)]]


def points(size: Sequence[int]) -> Grid:
    return Grid(size, _STRIDES)


def yolov1(size: Sequence[int]) -> Grid:
    stride = [side / _V1_CELLS for side in whole_pair("size", size)]
    return Grid(size, [stride], [[(0, 0)] * _V1_PREDICTORS], level_sizes=[(_V1_CELLS, _V1_CELLS)])


def yolov2(size: Sequence[int]) -> Grid:
    return Grid(size, [32], _V2)


def yolov3(size: Sequence[int]) -> Grid:
    return Grid(size, _STRIDES, _V3)


def yolov4(size: Sequence[int]) -> Grid:
    return Grid(size, _STRIDES, _V4)
