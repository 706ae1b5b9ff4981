"""The published methods, by name."""

import dataclasses
from collections.abc import Callable, Sequence
from difflib import get_close_matches
from typing import Any, NamedTuple

from detassign.rules import grids
from detassign.rules.atss import ATSS
from detassign.rules.base import Rule
from detassign.rules.max_iou import MaxIoU
from detassign.rules.simota import SimOTA
from detassign.rules.task_aligned import TaskAligned
from detassign.structures.grid import Grid


class Preset(NamedTuple):
    """A rule with published settings and priors, its paper, and the implementation whose results it gives."""

    rule: Rule
    grid: Callable[[Sequence[int]], Grid]
    paper: str
    peer: str


_MMDETECTION, _TORCHVISION, _ULTRALYTICS = "MMDetection 3.3.0", "torchvision 0.29.1", "Ultralytics 8.4.190"
_RETINANET, _YOLOX = "Lin et al., Focal Loss, 2017", "Ge et al., YOLOX, 2021"
_YOLOV10, _YOLO26 = "Wang et al., YOLOv10, 2024", "Ultralytics, YOLO26"

PRESETS = {
    "retinanet": Preset(MaxIoU(), grids.retinanet, _RETINANET, _MMDETECTION),
    "retinanet_torchvision": Preset(
        MaxIoU(low_quality="own_best", ignore_padding=False), grids.retinanet_torchvision, _RETINANET, _TORCHVISION
    ),
    "atss": Preset(ATSS(), grids.square_anchors, "Zhang et al., ATSS, 2020", _MMDETECTION),
    "simota": Preset(SimOTA("box_or_center", center_radius=2.5), grids.yolo_points, _YOLOX, "YOLOX 0.3.0"),
    "yolox": Preset(SimOTA(), grids.yolo_points, _YOLOX, "YOLOX 6ddff48 (2025)"),
    "yolov8": Preset(TaskAligned(), grids.yolo_points, "Ultralytics, YOLOv8, 2023", _ULTRALYTICS),
    "yolov9": Preset(TaskAligned(), grids.yolo_points, "Wang et al., YOLOv9, 2024", _ULTRALYTICS),
    "yolov10": Preset(TaskAligned(), grids.yolo_points, _YOLOV10, _ULTRALYTICS),
    "yolov10_one2one": Preset(TaskAligned(topk=1), grids.yolo_points, _YOLOV10, f"{_ULTRALYTICS} with topk=1"),
    "yolo11": Preset(TaskAligned(), grids.yolo_points, "Ultralytics, YOLO11, 2024", _ULTRALYTICS),
    "yolo26": Preset(TaskAligned(), grids.yolo_points, _YOLO26, _ULTRALYTICS),
    "yolo26_one2one": Preset(TaskAligned(topk=7, final_topk=1), grids.yolo_points, _YOLO26, _ULTRALYTICS),
}


def list_methods() -> list[str]:
    """The names that `get` and `default_grid` take."""
    return list(PRESETS)


def preset(name: str) -> Preset:
    if name not in PRESETS:
        close = get_close_matches(str(name).lower(), PRESETS, n=1)
        hint = f" Did you mean {close[0]!r}?" if close else ""
        raise ValueError(f"unknown method {name!r}.{hint} The methods are: {', '.join(PRESETS)}")
    return PRESETS[name]


def get(name: str, **overrides: Any) -> Rule:
    """The rule of a published method, with any of its parameters overridden.

    >>> get("yolov8", topk=13).topk
    13
    """
    rule: Any = preset(name).rule
    if overrides:
        known = [field.name for field in dataclasses.fields(rule)]
        for parameter in overrides.keys() - known:
            raise TypeError(f"{name} has no parameter {parameter!r}; it has {', '.join(known)}")
        rule = dataclasses.replace(rule, **overrides)
    assert isinstance(rule, Rule)
    return rule


def default_grid(name: str, size: Sequence[int]) -> Grid:
    """The priors that a method was published with, for a padded image of this (height, width).

    >>> len(default_grid("retinanet", (800, 1344)))
    201600
    """
    return preset(name).grid(size)
