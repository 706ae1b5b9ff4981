"""Draws one image's objects and positives on Matplotlib axes, in pixel coordinates."""

import math
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import torch
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.collections import PatchCollection
from matplotlib.lines import Line2D
from matplotlib.patches import Patch, Rectangle
from torch import Tensor

from detassign.structures.assignment import Assignment
from detassign.structures.grid import Grid, Level

INK, FAINT_INK, ALARM = "#1c2430", "#5d6877", "#d7263d"

_OBJECT: dict[str, Any] = {"facecolor": "#5d687714", "edgecolor": "#7d8896", "linewidth": 0.8}
_LOST: dict[str, Any] = {"facecolor": f"{ALARM}55", "edgecolor": ALARM, "linewidth": 1.0, "zorder": 3}
_RING: dict[str, Any] = {"marker": "o", "markersize": 13, "markerfacecolor": "none", "color": ALARM, "linestyle": ""}
_RINGED_BELOW = 1 / 40  # of the image's longer side

# Colour and diameter in points, by stride, so that a level looks the same whatever grid it is in. Red means lost.
_LEVELS = {
    4: ("#56b4e9", 2.4),
    8: ("#1463c7", 3.5),
    16: ("#f0a202", 5.2),
    32: ("#0a9e75", 7.0),
    64: ("#a05cc9", 9.0),
    128: ("#3b3b3b", 11.0),
}


def draw_assignment(axes: Axes, grid: Grid, assignment: Assignment, image: int = 0) -> None:
    """Objects are boxes, red if lost. Each cell with a positive is a dot, whose colour and size tell its level."""
    objects, lost = assignment.objects, assignment.lost()
    shown = objects.image == image if objects.valid is None else (objects.image == image) & objects.valid
    _frame(axes, grid.size)
    _draw_boxes(axes, objects.boxes[shown & ~lost], _OBJECT, "objects")
    _draw_lost(axes, objects.boxes[shown & lost], max(grid.size) * _RINGED_BELOW)

    counts, positive = list(grid.counts), assignment.positive[image].cpu()
    levels = zip(grid.levels, torch.split(grid.centers(), counts), torch.split(positive, counts), strict=True)
    # Levels can share centres, so the small dots go on top of the large.
    for level, centers, chosen in reversed(list(levels)):
        if chosen.any():
            x, y = np.unique(centers[chosen].numpy(), axis=0).T
            axes.plot(x, y, **_dot(_nominal_stride(level)))


def legend_handles(grids: Iterable[Grid]) -> list[Artist]:
    """The marks that `draw_assignment` can make on these grids, with their labels."""
    strides = sorted({_nominal_stride(level) for grid in grids for level in grid.levels})
    dots = [Line2D([], [], **_dot(stride)) for stride in strides]
    return [*dots, Patch(label="object", **_OBJECT), Patch(label="lost object: no positive", **_LOST)]


def _frame(axes: Axes, size: Sequence[int]) -> None:
    height, width = size
    axes.set(xlim=(0, width), ylim=(height, 0), xticks=[], yticks=[], aspect="equal", facecolor="#f8f9fb")
    for spine in axes.spines.values():
        spine.set_color("#d3d8df")


def _draw_boxes(axes: Axes, boxes: Tensor, style: dict[str, Any], label: str) -> None:
    rectangles = [Rectangle((x1, y1), x2 - x1, y2 - y1) for x1, y1, x2, y2 in boxes.tolist()]
    axes.add_collection(PatchCollection(rectangles, label=label, **style), autolim=False)


def _draw_lost(axes: Axes, boxes: Tensor, ringed_below: float) -> None:
    """Lost objects are often too small to notice, so those get a ring."""
    _draw_boxes(axes, boxes, _LOST, "lost objects")
    small = boxes[(boxes[:, 2:] - boxes[:, :2]).amax(1) < ringed_below]
    x, y = ((small[:, :2] + small[:, 2:]) / 2).T.tolist()
    axes.plot(x, y, markeredgewidth=1.0, zorder=3, **_RING)


def _nominal_stride(level: Level) -> int:
    """The nearest stride that has a style: torchvision's (61, 64) counts as 64."""
    return min(_LEVELS, key=lambda stride: abs(math.log(stride / max(level.stride))))


def _dot(stride: int) -> dict[str, Any]:
    color, diameter = _LEVELS[stride]
    return {
        "label": f"stride {stride}",
        "color": color,
        "linestyle": "",
        "marker": "o",
        "markersize": diameter,
        "markeredgecolor": "white",
        "markeredgewidth": 0.35,
    }
