"""Fully convolutional one-stage detection."""

import math
from dataclasses import dataclass
from typing import Any

from detassign.formulas.boxes import Box, Point, centerness, common
from detassign.formulas.expression import Value
from detassign.formulas.ops import maximum
from detassign.rules.base import Rule
from detassign.steps.finish import finish
from detassign.steps.pair import Pair, Unsuitable
from detassign.steps.scene import Scene
from detassign.steps.search import centered_in


@dataclass(frozen=True)
class FCOS(Rule):
    """A point learns the smallest object that contains it and whose furthest side is within its level's range.

    Tian et al., FCOS, 2019. The range is tested point by point, so an object can have positives on several levels.
    The first object wins a tie in area. There is no fallback. `quality` is the centerness.

    Attributes:
        center_radius: Centre sampling: a point must also be less than this many strides from the object's centre.
        size_ranges: For each level, the (low, high) distance in pixels; `None` for no upper end. By default 4 to 8
            strides, open below on the first level and above on the last: cuts at 64, 128, 256 and 512.
        range_inclusive: Whether a distance exactly on a cut is within the range. In torchvision it is on neither level.
        in_anchor_sizes: On a grid with anchors, measure in their sizes instead of strides, as torchvision does.

    >>> import torch, detassign as da
    >>> objects = da.Objects.from_list([torch.tensor([[30.0, 20, 60, 50]])], [torch.tensor([0])])
    >>> int(FCOS()(da.default_grid("fcos", (128, 128)), objects).positive.sum())
    9
    """

    center_radius: float | None = None
    size_ranges: tuple[tuple[float, float | None], ...] | None = None
    range_inclusive: bool = True
    in_anchor_sizes: bool = False

    def __post_init__(self) -> None:
        self._check_positive("center_radius", optional=True)
        if self.size_ranges is None:
            return
        try:
            given: Any = self.size_ranges
            ranges = tuple((float(low), None if high in (None, math.inf) else float(high)) for low, high in given)
        except (TypeError, ValueError):
            ranges = ()
        if not ranges or not all(low < (math.inf if high is None else high) for low, high in ranges):
            self._refuse("size_ranges", "a (low, high) for each level, with low below high")
        object.__setattr__(self, "size_ranges", ranges)

    @property
    def reads_predictions(self) -> bool:
        return False

    def recipe(self, scene: Scene) -> None:
        pair = scene.pair
        box, point = pair.object, pair.center
        low, high = self._range(pair)
        # Beyond this, the opposite side is out of range.
        zone = common(box, Box(box.x2, box.y2, box.x1, box.y1).grown(Point(high + 1, high + 1)))
        if self.center_radius is not None:
            zone = common(zone, Box.around(box.center, self._unit(pair).times(self.center_radius)))

        furthest = maximum(maximum(point.x - box.x1, point.y - box.y1), maximum(box.x2 - point.x, box.y2 - point.y))
        in_range = (
            (low <= furthest) & (furthest <= high) if self.range_inclusive else (low < furthest) & (furthest < high)
        )
        eligible = centered_in(scene, zone).where(maximum(*box.size) >= low).where(in_range)
        finish(eligible.best_object(by=-box.area), quality=centerness(point, box))

    def _unit(self, pair: Pair) -> Point:
        return pair.shape if self.in_anchor_sizes and pair.layout.regular and pair.layout.has_boxes else pair.stride

    def _range(self, pair: Pair) -> tuple[Value, Value]:
        if self.size_ranges is None:
            unit, ranks = self._unit(pair).x, pair.layout.ranks
            low = pair.per_level([4 * unit if rank else 0.0 for rank in ranks])
            return low, pair.per_level([8 * unit if rank < max(ranks) else math.inf for rank in ranks])
        if len(self.size_ranges) != pair.levels:
            raise Unsuitable(f"has size_ranges for {len(self.size_ranges)} levels, and the priors have {pair.levels}")
        lows, highs = zip(*self.size_ranges, strict=True)
        return pair.per_level(lows), pair.per_level([math.inf if high is None else high for high in highs])
