"""Anchor shapes by clustering the objects' sizes."""

from collections.abc import Callable, Sequence
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike

from detassign.anchors.sizes import Array, Shapes, Summary, checked_sizes, deal, summarise
from detassign.structures.checks import check_count

_MOST_STEPS = 300
_SETTLED = 1e-5  # A smaller change of the mean distance ends a run.

Distance = Callable[[Array, Array], Array]  # From [2, M] sizes and a [2] centre to [M].


def kmeans_anchors(
    sizes: ArrayLike,
    per_level: Sequence[int] = (3, 3, 3),
    *,
    distance: Literal["iou", "euclidean"] = "iou",
    starts: int = 30,
    seed: int = 0,
) -> Shapes:
    """The `shapes` of a `Grid`: the means of clusters of `[N, 2]` (width, height), smallest area first.

    Args:
        sizes: As `object_sizes` returns them. Those without an area are left out.
        per_level: How many shapes each level gets. YOLOv2 has `(5,)`.
        distance: `"iou"` is 1 - IoU of two shapes on one centre (Redmon and Farhadi, YOLO9000, 2017). `"euclidean"` is
            AutoAnchor's, with each axis divided by its standard deviation.
        starts: The result is that of least mean distance among this many random starts.
        seed: Equal seeds give equal results.

    >>> kmeans_anchors([[9, 19], [11, 21], [90, 50], [110, 50]], per_level=(1, 1))
    [[(10.0, 20.0)], [(100.0, 50.0)]]
    """
    values = checked_sizes(sizes)
    if not isinstance(per_level, Sequence) or len(per_level) == 0:
        raise ValueError(f"per_level is {per_level!r}; expected a count for each level, such as (3, 3, 3) or (5,)")
    for count in per_level:
        check_count("a count in per_level", count)
    if distance not in ("iou", "euclidean"):
        raise ValueError(f"distance is {distance!r}; expected 'iou' or 'euclidean'")
    check_count("starts", starts)
    check_count("seed", seed, low=0)
    values = values[(values > 0).all(1)]
    if len(values) == 0:
        raise ValueError("no size has an area; expected some with both sides above 0")
    summary, wanted = summarise(values), sum(per_level)
    if len(summary.weights) < wanted:
        raise ValueError(f"there are {len(summary.weights)} different sizes; expected at least {wanted}, one a shape")
    return deal(cluster(summary, wanted, distance, starts, np.random.default_rng(seed)), per_level)


def cluster(summary: Summary, count: int, distance: str, starts: int, random: np.random.Generator) -> Array:
    """`[count, 2]` centres, for at least as many different sizes."""
    sides, weights = summary
    measure = _iou_distance if distance == "iou" else _whitened_distance(summary)
    firsts = (random.choice(len(weights), count, replace=False, p=weights) for _ in range(starts))
    return min((_lloyd(summary, sides.T[first], measure) for first in firsts), key=lambda run: run[0])[1]


def _lloyd(summary: Summary, centers: Array, measure: Distance) -> tuple[float, Array]:
    """The final mean distance and centres. A centre that loses all its members stays where it is."""
    sides, weights = summary
    moments, previous = sides * weights, np.inf
    for _ in range(_MOST_STEPS):
        least, nearest = measure(sides, centers[0]), np.zeros(len(weights), dtype=np.int32)
        for number in range(1, len(centers)):
            distances = measure(sides, centers[number])
            nearest = np.maximum(nearest, (distances < least) * np.int32(number))
            least = np.minimum(least, distances)
        mean = float((least * weights).sum())
        if abs(previous - mean) < _SETTLED:
            break
        previous, members = mean, nearest.astype(np.intp)
        mass, *sums = (np.bincount(members, values, len(centers)) for values in (weights, *moments))
        centers[mass > 0] = np.stack(sums, 1)[mass > 0] / mass[mass > 0, None]
    return mean, centers


def _iou_distance(sides: Array, center: Array) -> Array:
    shared = np.minimum(sides[0], center[0]) * np.minimum(sides[1], center[1])
    distance: Array = 1 - shared / (sides[0] * sides[1] + center[0] * center[1] - shared)
    return distance


def _whitened_distance(summary: Summary) -> Distance:
    sides, weights = summary
    variance = ((sides - (sides * weights).sum(1, keepdims=True)) ** 2 * weights).sum(1)
    across, down = (1 / float(own) if own > 0 else 0.0 for own in variance)

    def distance(sides: Array, center: Array) -> Array:
        result: Array = np.sqrt((sides[0] - center[0]) ** 2 * across + (sides[1] - center[1]) ** 2 * down)
        return result

    return distance
