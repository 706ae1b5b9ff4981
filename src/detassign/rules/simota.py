"""Simplified optimal transport assignment, from YOLOX."""

from dataclasses import dataclass
from typing import Literal

from detassign.formulas.boxes import common, depth
from detassign.formulas.ops import floor
from detassign.rules.pool_cost import PoolRule
from detassign.steps.finish import finish
from detassign.steps.scene import Scene
from detassign.steps.search import center_square, centered_in
from detassign.structures.layout import Layout


@dataclass(frozen=True)
class SimOTA(PoolRule):
    """Each object claims its cheapest priors, as many as its best predicted IoUs add up to.

    Ge et al., YOLOX, 2021. An object takes the priors that it prefers before the rest of the image's pool. A prior with
    several claims goes to the cheapest of all objects, claimant or not. The first prior, or object, wins a tie.
    `quality` is the IoU of the predicted box. The peers add a large penalty to the cost instead of ranking in two
    steps, which rounds those costs into ties.

    Attributes:
        candidates: `"center"` (YOLOX since 2023): the pool has the priors near any object, and an object prefers those
            near it. `"box_or_center"` (2021, MMDetection): the pool also has those inside any object, and an object
            prefers those both inside it and near it.
        center_radius: How near, in strides along each axis.
    """

    candidates: Literal["center", "box_or_center"] = "center"
    center_radius: float = 1.5

    def __post_init__(self) -> None:
        super().__post_init__()
        self._check_choice("candidates", ("center", "box_or_center"))
        self._check_positive("center_radius")

    def most_positives(self, layout: Layout) -> int | None:
        return self.iou_topk

    def recipe(self, scene: Scene) -> None:
        pair = scene.pair
        square = center_square(scene, self.center_radius)
        zone = square if self.candidates == "center" else common(square, pair.object)
        preferred = centered_in(scene, zone)
        in_pool = is_preferred = preferred.covers_prior()
        if self.candidates == "box_or_center":
            inside = centered_in(scene, pair.object).where(depth(pair.center, square) <= 0)
            in_pool = centered_in(scene, square).then(inside).covers_prior()
        pool = self._pool(scene, in_pool)

        best = pool.overlapping.top(self.iou_topk, by=pool.overlap)
        claim_count = floor(best.sum(best.value, at_most=1))
        others = pool.cheap.then(pool.dear).where(depth(pair.center, zone) <= 0)
        claims = preferred.then(others).top(self.iou_topk, by=-pool.cost, limit=claim_count)

        rivals = preferred if in_pool is is_preferred else preferred.then(pool.everything.where(~is_preferred))
        finish(claims.settle(by=-pool.cost, rivals=rivals), quality=pool.overlap)
