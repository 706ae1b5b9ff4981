"""Adaptive training sample selection."""

from dataclasses import dataclass
from typing import Literal

from detassign.formulas.boxes import centerness, depth, iou
from detassign.formulas.ops import sqrt, where
from detassign.rules.anchor_rule import AnchorRule
from detassign.steps.finish import finish
from detassign.steps.pair import finite
from detassign.steps.scene import Scene
from detassign.steps.search import nearest_per_level, touching
from detassign.structures.layout import Layout


@dataclass(frozen=True)
class ATSS(AnchorRule):
    """Each object sets its own IoU threshold, from the anchors nearest to it on every level.

    Zhang et al., Bridging the Gap Between Anchor-based and Anchor-free Detection, 2020. The first prior wins a tie in
    distance, and the first object a tie in IoU. There is no fallback, so a small or thin object may get nothing.
    Anchors in a crowd are candidates only where a level has too few others.

    Attributes:
        topk: Candidates on each level. It counts priors, not cells.
        anchor_scale: A prior that is a point stands for a square anchor of this many strides.
        least_depth: A positive's centre is more than this many pixels inside its object.
        strict: Whether an IoU must be above the threshold, and not just reach it (YOLOv6).
        rivals: A prior with several claims goes to the highest IoU among its `"claimants"`, or among `"all"` objects of
            the image (YOLOv6).
        quality: The prior's `"centerness"`, the IoU of its predicted box (YOLOv6), or 1 (TOOD).

    >>> import torch, detassign as da
    >>> objects = da.Objects.from_list([torch.tensor([[30.0, 20, 100, 90]])], [torch.tensor([0])])
    >>> int(ATSS()(da.default_grid("atss", (128, 128)), objects).positive.sum())
    9
    """

    topk: int = 9
    anchor_scale: float = 8.0
    least_depth: float = 0.01
    strict: bool = False
    rivals: Literal["claimants", "all"] = "claimants"
    quality: Literal["centerness", "predicted_iou", "one"] = "centerness"

    def __post_init__(self) -> None:
        super().__post_init__()
        self._check_count("topk")
        self._check_positive("anchor_scale")
        self._check_number("least_depth")
        self._check_choice("rivals", ("claimants", "all"))
        self._check_choice("quality", ("centerness", "predicted_iou", "one"))

    @property
    def reads_predictions(self) -> bool:
        return self.quality == "predicted_iou"

    def most_positives(self, layout: Layout) -> int | None:
        return self.topk * len(layout.shapes_per_cell)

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
        passed = overlap > mean + deviation if self.strict else overlap >= mean + deviation
        claims = candidates.where(passed, selective=True).where(depth(pair.center, pair.object) > self.least_depth)

        # A rival can win a prior outside its box, where centerness has no value.
        central = centerness(pair.center, pair.object)
        quality = where(depth(pair.center, pair.object) > 0, central, 0.0) if self.quality == "centerness" else None
        if self.quality == "predicted_iou":
            quality = iou(pair.object, pair.predicted)
            claims = claims.where(finite(quality))
        if self.rivals == "all":
            positives = claims.settle(by=iou(pair.object, anchor), rivals=touching(scene, anchor))
        else:
            positives = claims.best_object(by=overlap)
        finish(positives, quality, ignored=False if crowd is None else crowd)
