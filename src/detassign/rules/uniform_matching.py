"""YOLOF's uniform matching."""

from dataclasses import dataclass, field

import torch

from detassign.backends.plan import SLOT
from detassign.formulas.boxes import Box, Point, iou
from detassign.formulas.distances import center_size_l1
from detassign.formulas.expression import Value
from detassign.formulas.ops import where
from detassign.rules.anchor_rule import AnchorRule
from detassign.steps.bounds import anchors_within, around_center, generous, least
from detassign.steps.finish import finish
from detassign.steps.matching import Matching
from detassign.steps.pair import finite
from detassign.steps.pairs import Pairs, Ranked
from detassign.steps.runner import run
from detassign.steps.scene import Scene
from detassign.steps.search import predictions_reaching, touching
from detassign.structures.batch import Batch
from detassign.structures.layout import Layout
from detassign.structures.shared_priors import PairAssignment


@dataclass(frozen=True)
class UniformMatching(AnchorRule):
    """Each object lists its nearest predicted boxes and its nearest anchors, so that all sizes get as many positives.

    Chen et al., You Only Look One-level Feature, 2021. The distance is L1 on centre and size, and the first prior wins
    a tie. The result is a `PairAssignment`: its pairs are the good entries of both lists, repeats included, which the
    box loss learns from. `matched`, for the class loss, shows each prior's last entry in order of rank, list and
    object, and the prior is ignored if that one is not good.

    Attributes:
        topk: The length of each list.
        positive_iou: An entry is good from this IoU of its anchor on.
        ignore_iou: A prior on no list is ignored above this IoU of its predicted box with any object.
    """

    topk: int = 4
    positive_iou: float = 0.15
    ignore_iou: float = 0.7
    crowd_iof: float | None = field(default=None, kw_only=True)

    def __post_init__(self) -> None:
        super().__post_init__()
        self._check_count("topk")
        self._check_number("positive_iou", "ignore_iou", high=1)

    def most_positives(self, layout: Layout) -> int | None:
        return 2 * self.topk

    def assign(self, batch: Batch, generator: torch.Generator | None, epoch: float | None) -> PairAssignment:
        outputs = run(self, batch)
        prior, count = (torch.cat([outputs[name], outputs[f"anchor_{name}"]], 1) for name in ("prior", "count"))
        return PairAssignment(outputs["matched"], batch.objects, None, prior, count, ordered=False)

    def recipe(self, scene: Scene) -> None:
        pair = scene.pair
        self._remove_excluded(scene, pair.anchor)
        predictions, anchors = self._nearest_predictions(scene), self._nearest_anchors(scene)
        is_good = iou(pair.object, pair.anchor) >= self.positive_iou
        predictions.export(count=where(is_good, 1, 0))
        anchors.export(count=where(is_good, 1, 0), prefix="anchor_")

        early, late = (entries.best_object(by=SLOT, last=True) for entries in (predictions, anchors))
        late_stands = (late.owner >= 0) & (late.value >= early.value)
        last = Matching(scene, where(late_stands, late.owner, early.owner), where(late_stands, late.value, early.value))
        found = predictions_reaching(scene, self.ignore_iou).where(iou(pair.object, pair.predicted) > self.ignore_iou)
        finish(last.where(is_good), ignored=(last.owner >= 0) | found.covers_prior())

    def _nearest_predictions(self, scene: Scene) -> Ranked:
        pair = scene.pair

        def within(most: Value) -> Pairs:
            reach = Box.around(pair.object.center, Point(generous(most), generous(most)))
            return touching(scene, Box(*pair.predicted.center, *pair.predicted.center), reach)

        return least(self.topk, center_size_l1(pair.predicted, pair.object), around_center(scene, self.topk), within)

    def _nearest_anchors(self, scene: Scene) -> Ranked:
        pair = scene.pair
        sound = finite(*pair.predicted)

        def within(most: Value) -> Pairs:
            return anchors_within(scene, center_size_l1, most).where(sound)

        likely = around_center(scene, self.topk).where(sound)
        return least(self.topk, center_size_l1(pair.anchor, pair.object), likely, within)
