"""Searches for rules that rank by a distance, which no overlap confines: a few likely pairs say how far to look."""

import math
from collections.abc import Callable

from detassign.formulas.boxes import Box, Point
from detassign.formulas.distances import center_size_l1, kl_divergence, squared_wasserstein
from detassign.formulas.expression import Value
from detassign.formulas.ops import floor, maximum, minimum, sqrt, where
from detassign.steps.pairs import Pairs, Ranked
from detassign.steps.scene import Scene
from detassign.steps.search import centered_in, in_cells, touching

Distance = Callable[[Box, Box], Value]

# For each distance: how far apart the centres can be on each axis, if that may add `spare` to it.
_REACH: dict[Distance, Callable[[Value, Box], Point]] = {
    center_size_l1: lambda spare, _: Point(spare, spare),
    squared_wasserstein: lambda spare, _: Point(sqrt(spare), sqrt(spare)),
    kl_divergence: lambda spare, box: box.size.times(sqrt(spare / 2)),
}
_SLACK = 0.01


def generous(limit: Value) -> Value:
    """A little more than `limit`, so that rounding cannot cost a window a pair."""
    return limit * (1 + _SLACK) + _SLACK


def around_center(scene: Scene, k: int) -> Pairs:
    """Priors that are likely to be near the object. On a grid, a block of `k` cells or more on each level."""
    pair = scene.pair
    if not pair.layout.regular:
        return touching(scene, pair.anchor)
    side = math.ceil(math.sqrt(k))
    axes = zip(pair.in_cells(pair.object.center), pair.cells, strict=True)
    first = Point(*(maximum(minimum(floor(at + (1 - side / 2 - pair.layout.offset)), n - side), 0) for at, n in axes))
    return in_cells(scene, first, Point(first.x + (side - 1), first.y + (side - 1)))


def anchors_within(scene: Scene, distance: Distance, most: Value, scale: float = 1.0) -> Pairs:
    """Every anchor whose `distance` to the object is `most` or less once it is scaled by `scale`, and some others."""
    pair = scene.pair
    spare = generous(most)
    if pair.layout.regular:  # A part of the distance is due to the sizes alone, and the same all over a level.
        origin = Point(0.0, 0.0)
        spare -= distance(
            Box.around(origin, pair.shape.times(scale / 2)), Box.around(origin, pair.object.size.times(0.5))
        )
    reach = Point(*(where(spare >= 0, generous(side), -math.inf) for side in _REACH[distance](spare, pair.object)))
    return centered_in(scene, Box.around(pair.object.center, reach))


def least(k: int, by: Value, likely: Pairs, within: Callable[[Value], Pairs]) -> Ranked:
    """Each object's `k` pairs of least `by`. `within(limit)` has at least the pairs whose `by` is `limit` or less.

    The k-th of any pairs is such a limit, so `likely` decides the speed alone.
    """
    limit = -likely.top(k, by=-by).cutoff
    return within(limit).where(by <= limit).top(k, by=-by)
