"""The cost by which YOLOX and YOLOv7 choose from an image's pool of priors."""

import math
from dataclasses import dataclass
from typing import NamedTuple

from detassign.formulas.boxes import iou
from detassign.formulas.classes import Chance
from detassign.formulas.expression import Expr, Value
from detassign.formulas.ops import log, sqrt
from detassign.rules.base import Rule
from detassign.steps.pairs import Pairs
from detassign.steps.scene import Scene
from detassign.steps.search import EVERYWHERE, touching


class Pool(NamedTuple):
    """Each object with each prior of its image's pool."""

    overlap: Value
    cost: Value
    overlapping: Pairs  # Those whose predicted box meets the object.
    everything: Pairs
    cheap: Pairs  # These all come before the dear ones, and are few: the whole pool is rarely worth a look.
    dear: Pairs


@dataclass(frozen=True, kw_only=True)
class PoolRule(Rule):
    """A rule whose objects claim their cheapest priors, as many as their best predicted IoUs add up to.

    Attributes:
        iou_topk: How many of an object's best IoUs over the pool add up to its number of claims.
        class_weight: Weight of the classes' cross-entropy in the cost. A class's probability is the geometric mean of
            its score and the objectness, or the score itself for a head without objectness.
        iou_weight: Weight of `-ln(IoU + log_eps)` in the cost.
    """

    iou_topk: int = 10
    class_weight: float = 1.0
    iou_weight: float = 3.0
    log_eps: float = 1e-8

    def __post_init__(self) -> None:
        self._check_count("iou_topk")
        self._check_number("class_weight", "iou_weight")
        self._check_positive("log_eps")

    def _pool(self, scene: Scene, in_pool: Expr) -> Pool:
        pair = scene.pair
        overlap = iou(pair.object, pair.predicted)
        cost = self.class_weight * _class_cost(scene, in_pool) - self.iou_weight * log(overlap + self.log_eps)
        overlapping = touching(scene, pair.predicted).where(in_pool)
        everything = touching(scene, pair.predicted, EVERYWHERE).where(in_pool)
        # A prediction that misses the object costs at least this.
        missing = -self.iou_weight * math.log(self.log_eps) - 0.01 * (self.class_weight + self.iou_weight)
        cheap, dear = overlapping.where(cost < missing), everything.where(cost >= missing)
        return Pool(overlap, cost, overlapping, everything, cheap, dear)


def _class_cost(scene: Scene, in_pool: Expr) -> Value:
    """The cross-entropy against the object's class: that against no class, once a prior, with one term changed."""
    pair = scene.pair

    def chance(score: Value) -> Chance:
        return Chance.of_probability(sqrt(score * pair.objectness) if pair.has_objectness else score)

    no_class = scene.per_prior(pair.sum_over_classes(chance(pair.each_score).if_absent), among=in_pool)
    own = chance(pair.score)
    return no_class - own.if_absent + own.if_present
