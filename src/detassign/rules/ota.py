"""Optimal transport assignment."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from detassign.backends.plan import OBJECT, SLOT
from detassign.formulas.boxes import depth, iou
from detassign.formulas.classes import focal_cost
from detassign.formulas.expression import cast
from detassign.formulas.ops import floor, log, maximum
from detassign.rules.base import MAX_TOPK, Rule
from detassign.rules.sinkhorn import Transport
from detassign.steps.finish import finish
from detassign.steps.pair import Pair, Unsuitable
from detassign.steps.pairs import Packed
from detassign.steps.runner import run
from detassign.steps.scene import Scene
from detassign.steps.search import near_center
from detassign.structures.assignment import Assignment
from detassign.structures.batch import Batch
from detassign.structures.objects import Objects

_LEAST_DEPTH = 0.01
_LEAST_IOU = 1.2e-7


class TransportAssignment(Assignment):
    """The outcome of a transport plan.

    Attributes:
        supply: `[N]`: how many priors each object asked for. It may end with more or fewer.
    """

    def __init__(self, matched: Tensor, objects: Objects, quality: Tensor, supply: Tensor) -> None:
        super().__init__(matched, objects, quality)
        self.supply = supply


@dataclass(frozen=True)
class OTA(Rule):
    """Objects and the background supply labels, priors demand one each, and the cheapest transport decides.

    Ge et al., OTA, 2021. The plan is Sinkhorn's, on the candidates only, which gives the dense result. Each row of it
    is scaled to a maximum of 1, and a prior goes to its largest entry: the first object on a tie, and any object before
    the background. An object without a candidate is left out, where the peer gives it priors anywhere. `quality` is the
    IoU of the predicted box. The result is a `TransportAssignment`.

    Attributes:
        center_radius: Candidates lie inside the object, and less than this many strides from its centre.
        iou_topk: How many of an object's best IoUs add up to its supply.
        iou_weight: Weight of `-ln IoU` beside the focal loss, in the cost.
        sinkhorn_eps: The entropy term: the smaller, the harder the plan.
        sinkhorn_iterations: Exactly this many are run. The published 50 stop before convergence, so they matter.
    """

    center_radius: float = 2.5
    iou_topk: int = 20
    iou_weight: float = 1.5
    focal_alpha: float = 0.25
    focal_gamma: float = 2.0
    sinkhorn_eps: float = 0.1
    sinkhorn_iterations: int = 50

    def __post_init__(self) -> None:
        self._check_positive("center_radius", "sinkhorn_eps")
        self._check_count("iou_topk", "sinkhorn_iterations")
        self._check_number("iou_weight", "focal_gamma")
        self._check_number("focal_alpha", high=1)

    def assign(self, batch: Batch, generator: torch.Generator | None, epoch: float | None) -> TransportAssignment:
        table = run(self, batch, "problem")
        batch = batch.extended(0, **table)
        for _ in range(self.sinkhorn_iterations - 1):
            batch.tensors["potential"] = run(self, batch, "round", admits=False)["next"]
        outputs = run(self, batch, "decide")
        return TransportAssignment(outputs["matched"], batch.objects, outputs["quality"], table["supply"])

    def problem(self, scene: Scene) -> None:
        pair = scene.pair
        overlap, chance = iou(pair.object, pair.predicted), pair.chance()
        # Less the background's cost, which leaves one class of the sum.
        cost = focal_cost(chance, self.focal_alpha, self.focal_gamma)
        cost -= self.iou_weight * log(maximum(overlap, _LEAST_IOU))
        candidates = near_center(scene, self.center_radius).where(depth(pair.center, pair.object) > _LEAST_DEPTH)

        table = candidates.top(self._most_candidates(pair), by=-cost)
        best = table.top(self.iou_topk, by=overlap)
        supply = cast(maximum(floor(best.sum(best.value, at_most=1)), 1), torch.int32)
        scene.export_objects(supply=supply * (best.best_prior >= 0), potential=0.0, length=table.count())
        table.export(gain=table.value / self.sinkhorn_eps)

    def round(self, scene: Scene) -> None:
        scene.export_objects(next=self._transport(scene).next_potential())

    def decide(self, scene: Scene) -> None:
        finish(self._transport(scene).winners(), quality=iou(scene.pair.object, scene.pair.predicted))

    def _transport(self, scene: Scene) -> Transport:
        given = scene.pair.tensors
        return Transport(Packed(scene, given["length"][OBJECT], given["prior"][OBJECT, SLOT]))

    def _most_candidates(self, pair: Pair) -> int:
        most = math.ceil(2 * self.center_radius) ** 2 * sum(pair.layout.shapes_per_cell)
        if most > 4 * MAX_TOPK:
            raise Unsuitable(f"would have up to {most} candidates an object; the limit is {4 * MAX_TOPK}")
        return most
