"""Guided anchoring: targets for a head that predicts where anchors are, and their shapes."""

import math
from dataclasses import dataclass, field
from functools import reduce

import torch
from torch import Tensor

from detassign.formulas.boxes import Box, Point
from detassign.formulas.expression import Value
from detassign.formulas.ops import clamp, maximum, minimum, round_to_even, where
from detassign.rules.max_iou import MaxIoU
from detassign.steps.finish import left_out
from detassign.steps.pair import Pair, Unsuitable
from detassign.steps.pairs import Pairs
from detassign.steps.runner import run
from detassign.steps.scene import Scene
from detassign.steps.search import anchors_reaching, in_cells
from detassign.structures.assignment import Assignment
from detassign.structures.batch import Batch
from detassign.structures.checks import FLOATS, check_tensor, widened
from detassign.structures.grid import Grid
from detassign.structures.objects import Objects
from detassign.structures.priors import Priors

_BACKGROUND_WEIGHT = 0.1
_LARGEST_LOG_FACTOR = math.log(1e6)


class GuidanceAssignment(Assignment):
    """`matched` says which object's shape each cell learns.

    Attributes:
        location_target: `[B, A]` float32: 1 where an anchor should be.
        location_weight: `[B, A]` float32: that target's weight in the loss.
    """

    def __init__(self, objects: Objects, outputs: dict[str, Tensor]) -> None:
        super().__init__(outputs["matched"], objects)
        self.location_target, self.location_weight = outputs["location_target"], outputs["location_weight"]


@dataclass(frozen=True)
class GuidedAnchoring(MaxIoU):
    """Teaches each cell whether it should have an anchor, and the shape of the object that suits it.

    Wang et al., Region Proposal by Guided Anchoring, 2019. An object marks the cells near its centre, on the level of
    its size. For shapes, `MaxIoU` runs on the best IoU among several trial boxes of each cell. The result is a
    `GuidanceAssignment`. The detector itself then learns from `matcher` on `guided_anchors`.

    Attributes:
        base_scale: The side of a cell's square anchor, in strides.
        scales_per_octave: How many sizes of trial box, from that side to below its double.
        aspect_ratios: The trial boxes' height over width.
        center_ratio: The share of an object's sides whose cells should have an anchor.
        ignore_ratio: The share whose other cells are left out, there and on the two neighbouring levels.
        shape_std: Scales the head's log factors of width and height.
        matcher: The rule for the guided anchors.
    """

    low_quality_iou: float = 0.4
    crowd_iof: float | None = field(default=None, kw_only=True)
    base_scale: float = 4.0
    scales_per_octave: int = 3
    aspect_ratios: tuple[float, ...] = (0.5, 1.0, 2.0)
    center_ratio: float = 0.2
    ignore_ratio: float = 0.5
    shape_std: float = 1.0
    matcher: MaxIoU = field(default=MaxIoU(positive_iou=0.5, negative_iou=0.5))

    def __post_init__(self) -> None:
        super().__post_init__()
        self._check_choice("low_quality", ("none", "claim", "claim_first"))
        self._check_choice("crowd_iof", (None,))
        self._check_positive("base_scale", "shape_std")
        self._check_count("scales_per_octave", high=8)
        self._check_number("center_ratio", "ignore_ratio")
        if not 0 < len(self.aspect_ratios) <= 8 or not all(0 < ratio < math.inf for ratio in self.aspect_ratios):
            self._refuse("aspect_ratios", "one to eight positive numbers")
        object.__setattr__(self, "aspect_ratios", tuple(map(float, self.aspect_ratios)))

    def assign(self, batch: Batch, generator: torch.Generator | None, epoch: float | None) -> GuidanceAssignment:
        return GuidanceAssignment(batch.objects, run(self, batch))

    def guided_anchors(self, grid: Grid, shape: Tensor, location: Tensor | None = None, least: float = 0.01) -> Priors:
        """The anchors that the head's `[B, A, 2]` log factors give, to pass to `matcher`.

        With the `[B, A]` `location` logits, those of a probability below `least` are not valid.
        """
        check_tensor("shape", shape, ("B", len(grid), 2), FLOATS)
        if location is not None:
            check_tensor("location", location, shape.shape[:2], FLOATS, shape)
        center, size = grid.centers(shape.device), self.sizes(grid.strides(shape.device), shape.detach())
        valid = None if location is None else location.detach().sigmoid() >= least
        boxes = torch.cat([center - size / 2, center + size / 2], -1)
        return Priors(boxes, grid.counts, grid.layout.strides, valid, grid.size)

    def sizes(self, stride: Tensor, shape: Tensor) -> Tensor:
        """Guided anchors' widths and heights, from their strides and the head's log factors."""
        factor = (widened(shape) * self.shape_std).clamp(-_LARGEST_LOG_FACTOR, _LARGEST_LOG_FACTOR).exp()
        return self.base_scale * stride * factor

    def recipe(self, scene: Scene) -> None:
        pair = scene.pair
        if pair.layout.ranks != list(range(pair.levels)):
            raise Unsuitable(f"needs its levels finest first; their strides are {pair.strides}")
        # The nearest level in the logarithm of size: the areas of a level's objects span a factor of four.
        least_area = (self.base_scale * pair.strides[0]) ** 2 / 2
        level = sum((where(pair.object.area >= least_area * 4**n, 1, 0) for n in range(1, pair.levels)), 0)
        own = pair.level == level
        centre = self._region(scene, self.center_ratio).where(own).best_object(last=True).owner
        ring = self._region(scene, self.ignore_ratio).where(own).best_object(last=True).owner
        nearby = self._region(scene, self.ignore_ratio).where(abs(pair.level - level) == 1).covers_prior()
        super().recipe(scene)

        # Objects paint in order, so a later one's ring blanks an earlier one's centre.
        elsewhere = where(nearby | (ring >= 0) | left_out(scene), 0.0, _BACKGROUND_WEIGHT)
        weight = where((centre >= 0) & (centre >= ring), 1.0, elsewhere)
        scene.export_priors(location_target=where(centre >= 0, 1.0, 0.0), location_weight=weight)

    def _region(self, scene: Scene, ratio: float) -> Pairs:
        pair, box = scene.pair, scene.pair.object
        inset = (1 - ratio) / 2
        first = Point((1 - inset) * box.x1 + inset * box.x2, (1 - inset) * box.y1 + inset * box.y2)
        last = Point(inset * box.x1 + (1 - inset) * box.x2, inset * box.y1 + (1 - inset) * box.y2)
        return in_cells(scene, *(Point(*map(round_to_even, pair.in_cells(corner))) for corner in (first, last)))

    def _sides(self) -> list[float]:
        return [self.base_scale * 2 ** (n / self.scales_per_octave) for n in range(self.scales_per_octave)]

    def _trials(self, pair: Pair, side: float) -> list[Point]:
        return [
            Point(pair.stride.x * (side / t), pair.stride.y * (side * t)) for t in map(math.sqrt, self.aspect_ratios)
        ]

    def _anchor(self, pair: Pair) -> Box:
        return Box.around(pair.center, pair.stride.times(self.base_scale / 2))

    def _overlap(self, pair: Pair) -> Value:
        """The trials of one side share one area, so that rounding splits no tie between them."""
        size = pair.object.size
        apart = Point(*(abs(own - other) for own, other in zip(pair.center, pair.object.center, strict=True)))

        def shared(trial: Point, area: Value) -> Value:
            x, y = (clamp((a + b) / 2 - gap, 0, minimum(a, b)) for a, b, gap in zip(size, trial, apart, strict=True))
            return where((x == trial.x) & (y == trial.y), area, x * y)

        def best(side: float) -> Value:
            area = pair.stride.x * pair.stride.y * side**2
            most = reduce(maximum, [shared(trial, area) for trial in self._trials(pair, side)])
            return most / (pair.object.area + area - most)

        return reduce(maximum, map(best, self._sides()))

    def _reaching(self, scene: Scene, least: Value) -> Pairs:
        shapes = [trial for side in self._sides() for trial in self._trials(scene.pair, side)]
        return anchors_reaching(scene, scene.pair.object, least, shapes=shapes)
