"""YOLOv7: SimOTA on the pairs of YOLOv5."""

from dataclasses import dataclass, replace

import torch

from detassign.formulas.boxes import ciou
from detassign.formulas.expression import Value, cast
from detassign.formulas.ops import clamp, floor, maximum, where
from detassign.rules.pool_cost import PoolRule
from detassign.rules.shape_ratio import fitting_neighbours
from detassign.steps.finish import finish
from detassign.steps.pairs import Ranked
from detassign.steps.runner import run
from detassign.steps.scene import Scene
from detassign.structures.batch import Batch
from detassign.structures.shared_priors import PairAssignment


@dataclass(frozen=True)
class YOLOv7(PoolRule):
    """YOLOv5's pairs make the image's pool, and any object may claim any of it by SimOTA's cost.

    Wang et al., YOLOv7, 2022. A prior is in the pool once for each object that proposed it, and the copies count
    separately. An object takes a prior's first copies, and a copy with several claims goes to the cheapest of all
    objects. So pairs can repeat, and a prior can serve two objects: the result is a `PairAssignment`. `quality` is the
    CIoU of the predicted box. Images need not be square, as they must for the peer.

    Attributes:
        max_ratio: As in `ShapeRatio`.
        neighbour_reach: As in `ShapeRatio`. The auxiliary head's 1 takes all four neighbours.
    """

    max_ratio: float = 4.0
    neighbour_reach: float = 0.5

    def __post_init__(self) -> None:
        super().__post_init__()
        self._check_number("max_ratio", low=1)
        self._check_number("neighbour_reach", high=1)

    def assign(self, batch: Batch, generator: torch.Generator | None, epoch: float | None) -> PairAssignment:
        outputs = run(self, batch)
        halves = ("prior", "prior"), ("count", "disputed"), ("claimant", "winner")
        prior, count, owner = (torch.cat([outputs[first], outputs[second]], 1) for first, second in halves)
        return PairAssignment(outputs["matched"], batch.objects, outputs["quality"], prior, count, owner, ordered=False)

    def recipe(self, scene: Scene) -> None:
        pair = scene.pair
        copies = fitting_neighbours(scene, self.max_ratio, self.neighbour_reach)[0].count_per_prior()
        pool = self._pool(scene, copies > 0)

        def copies_within(ranked: Ranked, places: Value) -> Value:
            return clamp(places - ranked.total_before(copies), 0, copies)

        best = pool.overlapping.top(self.iou_topk, by=pool.overlap)
        claim_count = maximum(floor(best.sum(best.value * copies_within(best, self.iou_topk), self.iou_topk)), 1)
        claims = pool.cheap.then(pool.dear).top(self.iou_topk, by=-pool.cost, limit=claim_count)
        claimed = claims.stored(copies_within(claims, claim_count))

        # The copies that a second object claims too are disputed. The rest go to the object that claims the most.
        most = claims.where(claimed > 0).best_object(by=claimed)
        disputed = claims.where(~most.holds).best_object(by=claimed).value
        near = pool.cheap.where(disputed > 0).best_object(by=-pool.cost).owner
        far = pool.dear.where((disputed > 0) & (near < 0)).best_object(by=-pool.cost).owner
        winner = maximum(near, far)

        undisputed, shared = (cast(where(most.holds, n, 0), torch.int32) for n in (most.value - disputed, disputed))
        claims.export(undisputed, claimant=pair.object_index, disputed=shared, winner=maximum(winner, 0))
        shown = replace(most, owner=where(winner >= 0, winner, most.owner))
        finish(shown, quality=maximum(ciou(pair.predicted, pair.object), 0))
