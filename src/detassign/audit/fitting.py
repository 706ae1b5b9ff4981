"""Anchors fitted to a placed data set, for the advice and for `detassign anchors`."""

from collections.abc import Sequence

from detassign.anchors.autoanchor import evolve_anchors
from detassign.anchors.kmeans import kmeans_anchors
from detassign.anchors.sizes import Shapes
from detassign.audit.placing import Placed

_STARTS = 3  # The evolution makes up for a poor start.


def fit_anchors(placed: Placed, per_level: Sequence[int]) -> Shapes:
    """k-means by IoU, then evolution. Sides are rounded to a tenth of a pixel, so what is printed is what was run."""
    seed = placed.scaling.seed
    shapes = evolve_anchors(placed.sides, kmeans_anchors(placed.sides, per_level, starts=_STARTS, seed=seed), seed=seed)
    return [[(max(round(width, 1), 0.1), max(round(height, 1), 0.1)) for width, height in level] for level in shapes]
