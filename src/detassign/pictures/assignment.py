"""Draws one image's objects and positives on Matplotlib axes, in pixel coordinates."""

import math
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.collections import PatchCollection
from matplotlib.colors import LinearSegmentedColormap
from matplotlib.lines import Line2D
from matplotlib.patches import Patch, Rectangle
from torch import Tensor

from detassign.formulas.boxes import Box
from detassign.formulas.rotated import RotatedBox
from detassign.pictures.photos import Photo
from detassign.rules.autoassign import WeightedBags
from detassign.rules.centernet import HeatmapAssignment
from detassign.sampling.result import SampledAssignment
from detassign.structures.assignment import Assignment
from detassign.structures.grid import Grid
from detassign.structures.objects import Objects
from detassign.structures.priors import Priors

INK, FAINT_INK, ALARM, WARNING = "#1c2430", "#5d6877", "#d7263d", "#8a3ffc"

_OBJECT: dict[str, Any] = {"facecolor": "#5d687714", "edgecolor": "#7d8896", "linewidth": 0.8}
_LOST: dict[str, Any] = {"facecolor": f"{ALARM}55", "edgecolor": ALARM, "linewidth": 1.0, "zorder": 3}
_WEAK: dict[str, Any] = {"facecolor": f"{WARNING}30", "edgecolor": WARNING, "linewidth": 0.9, "zorder": 2.5}
_REGION: dict[str, Any] = {"facecolor": "none", "edgecolor": "#a9b2bf", "linewidth": 0.5, "hatch": "////"}
_WEAK_LABEL, _REGION_LABEL = "lost object: negligible target", "ignore region"
_PHOTO_STRENGTH = 0.6  # Faded, so that the marks stand out.
_RING: dict[str, Any] = {"marker": "o", "markersize": 13, "markerfacecolor": "none", "color": ALARM, "linestyle": ""}
_RINGED_BELOW = 1 / 40  # of the image's longer side
_MOST_RINGS = 40  # Any more would hide the boxes.
_PAPER, _HEAT = "#f8f9fb", "#e8590c"

_DOT: dict[str, Any] = {"linestyle": "", "marker": "o", "markeredgecolor": "white", "markeredgewidth": 0.35}
_PROPOSAL = _DOT | {"label": "proposal", "color": "#c2389b", "markersize": 4.5}
_MINOR = _DOT | {"label": "unsampled, or of low weight", "color": "#9aa5b4", "markersize": 2.0, "markeredgewidth": 0}
_HEAVY = 0.25  # of the largest weight in the bag

# Colour and diameter in points, by stride, so that a level looks the same whatever grid it is in. Red means lost.
_LEVELS = {
    4: ("#00a6d6", 3.0),
    8: ("#1463c7", 3.5),
    16: ("#f0a202", 5.2),
    32: ("#0a9e75", 7.0),
    64: ("#a05cc9", 9.0),
    128: ("#3b3b3b", 11.0),
}


class Details(NamedTuple):
    """What an audit knows beyond the assignment.

    Attributes:
        size: The image's own (height, width), to which the picture is cut.
        dropped: `[N]`: objects that never reached the rule. They are drawn as lost.
        negligible: `[N]`: objects whose positives have next to no target.
    """

    size: tuple[int, int]
    photo: Photo | None
    dropped: Tensor
    negligible: Tensor


def draw_assignment(
    axes: Axes, priors: Grid | Priors, assignment: Assignment, image: int = 0, details: Details | None = None
) -> None:
    """Objects are boxes, red if lost. Each centre with a positive is a dot, whose colour and size tell its level.

    A positive that counts for little, being outside the sample or light in its bag, is a small pale dot.
    """
    objects, lost = assignment.objects, assignment.lost()
    shown = objects.image == image if objects.valid is None else (objects.image == image) & objects.valid
    size, plain = image_size(priors, details), ~lost
    _frame(axes, size)
    if details is not None:
        lost, shown = lost | details.dropped, objects.image == image
        plain = ~lost & ~details.negligible
        _draw_details(axes, objects, image, details)
    if isinstance(assignment, HeatmapAssignment) and isinstance(priors, Grid):
        _draw_heat(axes, priors, assignment, image)
    on_photo = details is not None and details.photo is not None
    _draw_boxes(axes, objects.boxes[shown & plain], _OBJECT | {"edgecolor": INK} if on_photo else _OBJECT, "objects")
    _draw_lost(axes, objects.boxes[shown & lost], max(size) * _RINGED_BELOW)

    every = torch.arange(len(priors), device=assignment.matched.device)
    centers, _, _, level = priors.at(torch.full_like(every, image), every)
    major = _major(assignment, image)
    _draw_dots(axes, centers[assignment.positive[image] & ~major], _MINOR)
    # Levels can share centres, so the small dots go on top of the large.
    for number, style in reversed(list(enumerate(_level_styles(priors)))):
        _draw_dots(axes, centers[major & (level == number)], style)


def image_size(priors: Grid | Priors, details: Details | None = None) -> tuple[int, int]:
    if details is not None:
        return details.size
    if priors.size is None:
        raise ValueError("a picture needs the image's size: give Priors an image_size")
    return priors.size


def legend_handles(drawn: Iterable[Axes]) -> list[Artist]:
    """The marks that `draw_assignment` made on these axes, with their labels."""
    drawn = list(drawn)
    used = {artist.get_label() for axes in drawn for artist in (*axes.lines, *axes.images, *axes.collections)}
    styles = [*map(_dot, _LEVELS), _PROPOSAL, _MINOR]
    dots = [Line2D([], [], **style) for style in styles if style["label"] in used]
    areas = {"heat map": {"color": _HEAT}, _REGION_LABEL: _REGION, _WEAK_LABEL: _WEAK}
    occasional = [Patch(label=label, **style) for label, style in areas.items() if label in used]
    return [*dots, Patch(label="object", **_OBJECT), Patch(label="lost object: no positive", **_LOST), *occasional]


def _draw_details(axes: Axes, objects: Objects, image: int, details: Details) -> None:
    if details.photo is not None:
        axes.imshow(details.photo, alpha=_PHOTO_STRENGTH, extent=(0, details.size[1], details.size[0], 0))
    if objects.ignore_boxes is not None and len(regions := objects.ignore_boxes[objects.ignore_image == image]):
        _draw_boxes(axes, regions, _REGION, _REGION_LABEL)
    if len(weak := objects.boxes[details.negligible & (objects.image == image)]):
        _draw_boxes(axes, weak, _WEAK, _WEAK_LABEL)


def _major(assignment: Assignment, image: int) -> Tensor:
    """`[A]` bool: the positives that training leans on."""
    positive = assignment.positive[image]
    if isinstance(assignment, SampledAssignment):
        return positive & assignment.sampled[image]
    if isinstance(assignment, WeightedBags):
        (owner, prior), weight = assignment.pairs().T, assignment.positive_weight.detach()
        heaviest = weight.new_zeros(len(assignment.objects)).scatter_reduce_(0, owner, weight, "amax")
        heavy = (weight >= _HEAVY * heaviest[owner]) & (assignment.objects.image[owner] == image)
        return torch.zeros_like(positive).index_fill_(0, prior[heavy], True)
    return positive


def _draw_heat(axes: Axes, grid: Grid, assignment: HeatmapAssignment, image: int) -> None:
    """The hottest class of each cell."""
    objects, (rows, columns, (stride_y, stride_x), _) = assignment.objects, grid.levels[0]
    labels = objects.labels if objects.valid is None else objects.labels[objects.valid]
    entries = assignment.heat(max(labels.tolist(), default=0) + 1)
    own = entries.image == image
    heat = entries.value.new_zeros(len(grid)).scatter_reduce_(0, entries.prior[own], entries.value[own], "amax")
    left, top = ((grid.offset - 0.5) * stride for stride in (stride_x, stride_y))
    extent = (left, left + columns * stride_x, top + rows * stride_y, top)
    colors = LinearSegmentedColormap.from_list("heat", [_PAPER, _HEAT])
    cells = heat.view(rows, columns).cpu().numpy()
    opacity = cells if axes.images else None  # A photo shows through where it is cold.
    axes.imshow(cells, colors, vmin=0, vmax=1, alpha=opacity, extent=extent, interpolation="nearest", label="heat map")


def _draw_dots(axes: Axes, centers: Tensor, style: dict[str, Any]) -> None:
    if len(centers):
        axes.plot(*np.unique(centers.cpu().numpy(), axis=0).T, **style)


def _frame(axes: Axes, size: Sequence[int]) -> None:
    height, width = size
    axes.set(xlim=(0, width), ylim=(height, 0), xticks=[], yticks=[], aspect="equal", facecolor=_PAPER)
    for spine in axes.spines.values():
        spine.set_color("#d3d8df")


def _draw_boxes(axes: Axes, boxes: Tensor, style: dict[str, Any], label: str) -> None:
    rectangles = [
        Rectangle((x - w / 2, y - h / 2), w, h, angle=math.degrees(angle), rotation_point="center")
        for x, y, w, h, angle in _as_rotated(boxes).tolist()
    ]
    axes.add_collection(PatchCollection(rectangles, label=label, **style), autolim=False)


def _as_rotated(boxes: Tensor) -> Tensor:
    return boxes if boxes.shape[1] == 5 else torch.stack(list(RotatedBox.of(Box(*boxes.double().unbind(1)))), 1)


def _draw_lost(axes: Axes, boxes: Tensor, ringed_below: float) -> None:
    """Lost objects are often too small to notice, so those get a ring."""
    _draw_boxes(axes, boxes, _LOST, "lost objects")
    rotated = _as_rotated(boxes)
    x, y = rotated[rotated[:, 2:4].amax(1) < ringed_below, :2].T.tolist()
    if len(x) <= _MOST_RINGS:
        axes.plot(x, y, markeredgewidth=1.0, zorder=3, **_RING)


def _level_styles(priors: Grid | Priors) -> list[dict[str, Any]]:
    if priors.layout.strides is None:
        return [_PROPOSAL] * len(priors.counts)
    return [_dot(_nominal_stride(max(stride))) for stride in priors.layout.strides]


def _nominal_stride(stride: float) -> int:
    """The nearest stride that has a style: torchvision's (61, 64) counts as 64."""
    return min(_LEVELS, key=lambda styled: abs(math.log(styled / stride)))


def _dot(stride: int) -> dict[str, Any]:
    color, diameter = _LEVELS[stride]
    return _DOT | {"label": f"stride {stride}", "color": color, "markersize": diameter}
