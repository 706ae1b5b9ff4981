"""Simplified optimal transport assignment, from YOLOX."""

import math
from dataclasses import dataclass
from typing import Literal

from detassign.formulas.boxes import common, depth, iou
from detassign.formulas.expression import Expr, Value
from detassign.formulas.ops import floor, log, maximum, sqrt
from detassign.rules.base import Rule
from detassign.steps.finish import finish
from detassign.steps.scene import Scene
from detassign.steps.search import EVERYWHERE, center_square, centered_in, touching

_LEAST_LOG = -100.0  # PyTorch's cross-entropy stops here, and the peers call it.


@dataclass(frozen=True)
class SimOTA(Rule):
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
        iou_topk: How many of an object's best IoUs over the pool add up to its number of claims.
        class_weight: Weight of the classes' cross-entropy in the cost. A class's probability is the geometric mean of
            its score and the objectness, or the score itself for a head without objectness.
        iou_weight: Weight of `-ln(IoU + log_eps)` in the cost.
    """

    candidates: Literal["center", "box_or_center"] = "center"
    center_radius: float = 1.5
    iou_topk: int = 10
    class_weight: float = 1.0
    iou_weight: float = 3.0
    log_eps: float = 1e-8

    def __post_init__(self) -> None:
        self._check_choice("candidates", ("center", "box_or_center"))
        self._check_positive("center_radius", "log_eps")
        self._check_count("iou_topk")
        self._check_number("class_weight", "iou_weight")

    def recipe(self, scene: Scene) -> None:
        pair = scene.pair
        square = center_square(scene, self.center_radius)
        zone = square if self.candidates == "center" else common(square, pair.object)
        preferred = centered_in(scene, zone)
        in_pool = is_preferred = preferred.covers_prior()
        if self.candidates == "box_or_center":
            inside = centered_in(scene, pair.object).where(depth(pair.center, square) <= 0)
            in_pool = centered_in(scene, square).then(inside).covers_prior()

        overlap = iou(pair.object, pair.predicted)
        cost = self.class_weight * self._class_cost(scene, in_pool) - self.iou_weight * log(overlap + self.log_eps)
        overlapping = touching(scene, pair.predicted).where(in_pool)
        pool = touching(scene, pair.predicted, EVERYWHERE).where(in_pool)

        best = overlapping.top(self.iou_topk, by=overlap)
        claim_count = floor(best.sum(best.value, at_most=1))

        # A prediction that misses the object costs at least this, so the whole pool is rarely worth a look.
        missing = -self.iou_weight * math.log(self.log_eps) - 0.01 * (self.class_weight + self.iou_weight)
        far = depth(pair.center, zone) <= 0
        order = preferred.then(overlapping.where(far & (cost < missing))).then(pool.where(far & (cost >= missing)))
        claims = order.top(self.iou_topk, by=-cost, limit=claim_count)

        rivals = preferred if in_pool is is_preferred else preferred.then(pool.where(~is_preferred))
        finish(claims.settle(by=-cost, rivals=rivals), quality=overlap)

    def _class_cost(self, scene: Scene, in_pool: Expr) -> Value:
        """The cross-entropy against the object's class: that against no class, once a prior, with one term changed."""
        pair = scene.pair

        def surprise(score: Value, happened: bool) -> Value:
            probability = sqrt(score * pair.objectness) if pair.has_objectness else score
            return -maximum(log(probability if happened else 1 - probability), _LEAST_LOG)

        no_class = scene.per_prior(pair.sum_over_classes(surprise(pair.each_score, False)), among=in_pool)
        return no_class - surprise(pair.score, False) + surprise(pair.score, True)
