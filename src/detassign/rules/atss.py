"""Adaptive training sample selection."""

from dataclasses import dataclass

from detassign.formulas.boxes import centerness, depth, iou
from detassign.formulas.ops import sqrt
from detassign.rules.anchor_rule import AnchorRule
from detassign.steps.finish import finish
from detassign.steps.scene import Scene
from detassign.steps.search import nearest_per_level

_LEAST_DEPTH = 0.01  # In pixels, as in the authors' code.


@dataclass(frozen=True)
class ATSS(AnchorRule):
    """Each object sets its own IoU threshold, from the anchors nearest to it on every level.

    Zhang et al., Bridging the Gap Between Anchor-based and Anchor-free Detection, 2020. The first prior wins a tie in
    distance, and the first object a tie in IoU. There is no fallback, so a small or thin object may get nothing.
    `quality` is the centerness. Anchors in a crowd are candidates only where a level has too few others.

    Attributes:
        topk: Candidates on each level. It counts priors, not cells.
        anchor_scale: A prior that is a point stands for a square anchor of this many strides.

    >>> import torch, detassign as da
    >>> objects = da.Objects.from_list([torch.tensor([[30.0, 20, 100, 90]])], [torch.tensor([0])])
    >>> int(ATSS()(da.default_grid("atss", (128, 128)), objects).positive.sum())
    9
    """

    topk: int = 9
    anchor_scale: float = 8.0

    def __post_init__(self) -> None:
        super().__post_init__()
        self._check_count("topk")
        self._check_positive("anchor_scale")

    def recipe(self, scene: Scene) -> None:
        pair = scene.pair
        anchor = pair.anchor_or_square(self.anchor_scale)
        self._remove_outside(scene, anchor)
        crowd = self._crowd(scene, anchor)

        candidates = nearest_per_level(scene, self.topk, last=crowd)
        overlap = candidates.stored(iou(pair.object, anchor))
        count = candidates.count()
        mean = candidates.mean(overlap, at_most=1, count=count)
        deviation = sqrt(candidates.sum((overlap - mean) ** 2, at_most=1) / (count - 1))
        passed = candidates.where(overlap >= mean + deviation, selective=True)
        positives = passed.where(depth(pair.center, pair.object) > _LEAST_DEPTH).best_object(by=overlap)
        finish(positives, quality=centerness(pair.center, pair.object), ignored=False if crowd is None else crowd)
