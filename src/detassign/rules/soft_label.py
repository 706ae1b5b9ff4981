"""RTMDet's dynamic soft label assignment."""

import math
from dataclasses import dataclass
from typing import Literal

from detassign.formulas.boxes import Box, Point, depth, iou
from detassign.formulas.classes import quality_focal
from detassign.formulas.expression import Expr, Value
from detassign.formulas.ops import exp, floor, log, maximum, minimum, sqrt, where
from detassign.rules.base import Rule
from detassign.steps.bounds import generous
from detassign.steps.exclusion import in_padding
from detassign.steps.finish import finish
from detassign.steps.pair import Pair
from detassign.steps.pairs import Pairs
from detassign.steps.scene import Scene
from detassign.steps.search import EVERYWHERE, center_square, centered_in, near_center, touching
from detassign.structures.layout import Layout

_LOG_EPS = 1e-7
_LN10 = math.log(10)
# Beyond 10 to this power the centre term goes on as a straight line. That keeps its order, and it cannot overflow.
_LARGEST_POWER = 25
_LIKELY_RADII = (2.0, 6.0)  # In strides.


@dataclass(frozen=True)
class DynamicSoftLabel(Rule):
    """Each object claims its cheapest priors, as many as its best predicted IoUs add up to, at a cost with soft labels.

    Lyu et al., RTMDet, 2022. The pool is the priors inside any object of the image, so an object can take some outside
    its own box. A prior with several claims goes to the cheapest of all objects, claimant or not. The first prior, or
    object, wins a tie. `quality` is the IoU of the predicted box.

    Attributes:
        iou_topk: How many of an object's best IoUs add up to its number of claims.
        iou_weight: Weight of `-ln IoU` in the cost.
        soft_center_radius: The cost has the term `10 ** (distance - soft_center_radius)`, with the distance in strides.
        class_cost: The quality focal loss of `"all"` classes (MMDetection), or of the object's `"own"` (MMYOLO).
        k_from: The best IoUs are those of the `"pool"` (MMDetection), or of `"all"` priors (MMYOLO).
        ignore_padding: Leave out cells beyond an image's own size, where `Objects` has `image_sizes`.
    """

    iou_topk: int = 13
    iou_weight: float = 3.0
    soft_center_radius: float = 3.0
    class_cost: Literal["all", "own"] = "all"
    k_from: Literal["pool", "all"] = "pool"
    ignore_padding: bool = True

    def __post_init__(self) -> None:
        self._check_count("iou_topk")
        self._check_number("iou_weight", "soft_center_radius")
        self._check_choice("class_cost", ("all", "own"))
        self._check_choice("k_from", ("pool", "all"))

    def most_positives(self, layout: Layout) -> int | None:
        return self.iou_topk

    def recipe(self, scene: Scene) -> None:
        if self.ignore_padding:
            scene.removed |= in_padding(scene)
        pair = scene.pair
        in_pool = centered_in(scene, pair.object).covers_prior()
        overlap = iou(pair.object, pair.predicted)
        iou_cost = -self.iou_weight * log(overlap + _LOG_EPS)
        cost = own_cost = quality_focal(pair.chance(), overlap) + iou_cost + self._center_cost(pair)
        if self.class_cost == "all":  # Dear to compute, and not negative: `own_cost` rules out most pairs first.
            others = where(pair.each_class == pair.label, 0.0, quality_focal(pair.chance(each=True), 0.0))
            cost = own_cost + pair.sum_over_classes(others)

        overlapping = touching(scene, pair.predicted)
        best = (overlapping.where(in_pool) if self.k_from == "pool" else overlapping).top(self.iou_topk, by=overlap)
        k = floor(best.sum(best.value, at_most=1))

        # The k-th cost of any pairs limits the centre term of the k cheapest.
        likely = _outwards(scene, in_pool).top(self.iou_topk, by=-own_cost, limit=k)
        limit = -likely.top(self.iou_topk, by=-cost, limit=k).cutoff
        near = near_center(scene, self._radius(limit)).where(in_pool & (own_cost <= limit), selective=True)
        claims = near.top(self.iou_topk, by=-cost, limit=k)

        # In the same way, the cost of a prior's cheapest claimant limits how far away a rival can be.
        claimed = -claims.best_object(by=claims.value).value
        reach = Box.around(pair.center, pair.stride.times(self._radius(claimed)))
        rivals = touching(scene, reach, Box(*pair.object.center, *pair.object.center))
        finish(claims.settle(by=-cost, rivals=rivals.where(own_cost <= claimed, selective=True)), quality=overlap)

    def _center_cost(self, pair: Pair) -> Value:
        offset = pair.in_cells(Point(pair.center.x - pair.object.center.x, pair.center.y - pair.object.center.y))
        power = sqrt(offset.x**2 + offset.y**2) - self.soft_center_radius
        return exp(minimum(power, _LARGEST_POWER) * _LN10) * (1 + maximum(power - _LARGEST_POWER, 0))

    def _radius(self, cost: Value) -> Value:
        """In strides: every pair further apart costs more than `cost`."""
        most = generous(cost + self.iou_weight * 1e-6)  # The IoU term can be a little below 0.
        return where(most < 10.0**_LARGEST_POWER, generous(self.soft_center_radius + log(most) / _LN10), math.inf)


def _outwards(scene: Scene, in_pool: Expr) -> Pairs:
    """The pool, in rings about the object's centre. Few objects need more than the first."""
    pair, (inner, outer) = scene.pair, _LIKELY_RADII

    def beyond(radius: float, pairs: Pairs) -> Pairs:
        return pairs.where(depth(pair.center, center_square(scene, radius)) <= 0)

    rings = near_center(scene, inner).then(beyond(inner, near_center(scene, outer)))
    return rings.then(beyond(outer, touching(scene, pair.predicted, EVERYWHERE))).where(in_pool, selective=True)
