"""The IoU threshold matcher of Faster R-CNN, SSD and RetinaNet."""

from dataclasses import dataclass
from typing import Literal

from detassign.formulas.boxes import Box, iou
from detassign.formulas.expression import Value
from detassign.formulas.ops import minimum, where
from detassign.rules.anchor_rule import AnchorRule
from detassign.steps.finish import finish
from detassign.steps.matching import Matching
from detassign.steps.pair import Pair
from detassign.steps.pairs import Pairs
from detassign.steps.scene import Scene
from detassign.steps.search import anchors_reaching, nearest_cell, touching

_FIRST_CLAIM = 2  # Above any IoU.


@dataclass(frozen=True)
class MaxIoU(AnchorRule):
    """An anchor learns the object of highest IoU if that is high, background if it is low, and nothing in between.

    Ren et al., Faster R-CNN, 2015; Lin et al., RetinaNet, 2017. The first object wins a tie in IoU. An object that
    overlaps no anchor gets none, where the peers give it the whole image. An image without objects is all background.

    Attributes:
        positive_iou: An anchor is positive from this IoU on.
        negative_iou: It is background below this one.
        ignore_below_iou: But it is ignored below this one, as in Fast R-CNN.
        low_quality: What an object's best anchors, all those that tie, become whatever their IoU. `"own_best"`:
            positive for their own best object, which may be another (torchvision). `"claim"`: positive for this object,
            and the last such object wins (MMDetection). `"claim_first"`: the same for the first of them only (SSD).
        low_quality_iou: The least IoU for that.

    >>> import torch, detassign as da
    >>> objects = da.Objects.from_list([torch.tensor([[0.0, 0, 10, 10]])], [torch.tensor([0])])
    >>> anchors = da.Priors(torch.tensor([[0.0, 0, 10, 9], [0, 0, 10, 4.5], [0, 0, 10, 1]]))
    >>> MaxIoU()(anchors, objects).matched.tolist()
    [[0, -2, -1]]
    """

    positive_iou: float = 0.5
    negative_iou: float = 0.4
    ignore_below_iou: float = 0.0
    low_quality: Literal["none", "own_best", "claim", "claim_first"] = "claim"
    low_quality_iou: float = 0.0

    def __post_init__(self) -> None:
        super().__post_init__()
        self._check_positive("positive_iou")
        self._check_number("positive_iou", "low_quality_iou", high=1)
        self._check_number("negative_iou", high=self.positive_iou)
        self._check_number("ignore_below_iou", high=self.negative_iou)
        self._check_choice("low_quality", ("none", "own_best", "claim", "claim_first"))

    @property
    def reads_predictions(self) -> bool:
        return False

    def recipe(self, scene: Scene) -> None:
        self._remove_excluded(scene, self._anchor(scene.pair))
        positives, ignored = self.match(scene)
        finish(positives, ignored=ignored)

    def match(self, scene: Scene) -> tuple[Matching, Value]:
        """The positives, and whether an anchor that is none is ignored."""
        too_low = scene.has_objects() if self.ignore_below_iou else False
        best, forced = self._best_objects(scene)
        ignored = (best.value >= self.negative_iou) | (too_low & (best.value < self.ignore_below_iou))
        return best.where((best.value >= self.positive_iou) | forced), ignored

    def _best_objects(self, scene: Scene) -> tuple[Matching, Value]:
        """Each anchor's object, and whether it is a low-quality match."""
        pair = scene.pair
        overlap = self._overlap(pair)

        def from_iou(least: Value) -> Pairs:
            return self._reaching(scene, least).where((overlap >= least) & (overlap > 0))

        # Below the lowest threshold, an IoU is as good as none.
        lowest = self.ignore_below_iou or self.negative_iou or self.positive_iou
        if self.low_quality == "none":
            return from_iou(lowest).best_object(by=overlap), False

        # An object's best IoU is at least that of its nearest cells, which leaves few anchors to try.
        known = nearest_cell(scene).max(overlap) if pair.layout.regular else self.low_quality_iou
        top = from_iou(known).top(1, by=overlap)
        may_force = (top.best >= self.low_quality_iou) & (top.best > 0)
        is_best = pair.prior_index == top.best_prior if self.low_quality == "claim_first" else overlap == top.best
        reached = from_iou(where(may_force, minimum(top.best, lowest), lowest))
        if self.low_quality != "own_best":
            # A claim outranks every IoU, and a later claim an earlier one.
            best = reached.best_object(by=where(may_force & is_best, pair.object_index + _FIRST_CLAIM, overlap))
            return best, best.value >= _FIRST_CLAIM

        forced = from_iou(top.best).where(may_force).covers_prior()
        neighbours = touching(scene, pair.anchor).where(forced).where(overlap < lowest)
        return from_iou(lowest).then(neighbours).best_object(by=overlap), forced

    def _anchor(self, pair: Pair) -> Box:
        return pair.anchor

    def _overlap(self, pair: Pair) -> Value:
        return iou(pair.object, pair.anchor)

    def _reaching(self, scene: Scene, least: Value) -> Pairs:
        """At least the pairs whose overlap is `least` or more."""
        return anchors_reaching(scene, scene.pair.object, least)
