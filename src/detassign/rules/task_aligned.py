"""Task-aligned assignment, as the Ultralytics models and YOLOv6 use it."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

from detassign.formulas.boxes import Box, Point, ciou, iou
from detassign.formulas.expression import Value
from detassign.formulas.ops import maximum, where
from detassign.formulas.rotated import RotatedBox, probiou
from detassign.rules.warmup import WarmsUp
from detassign.steps.finish import finish
from detassign.steps.pair import Pair
from detassign.steps.pairs import Pairs
from detassign.steps.scene import Scene
from detassign.steps.search import inside, touching
from detassign.structures.layout import Layout

# The peer's guard. Early in training alignments are this small, so it shapes the targets.
_EPS = 1e-9
_OVERLAPS: dict[str, Callable[..., Value]] = {"ciou": ciou, "iou": iou, "probiou": probiou}


@dataclass(frozen=True)
class TaskAligned(WarmsUp):
    """Each object claims the priors inside it whose class score and predicted box are both best.

    After Feng et al., TOOD, 2021. The alignment of a pair is `score ** alpha * max(CIoU, 0) ** beta`, and a pair at 0
    is never claimed. A prior with several claims goes to the highest CIoU among all objects that contain it, claimant
    or not. The first prior, or object, wins a tie. `quality` is the alignment, scaled so that each object's best equals
    its best CIoU.

    Attributes:
        topk: Claims of each object.
        final_topk: How many each object keeps once disputes are settled; 1 for a one-to-one head.
        enlarge_below: For the inside test only, a side shorter than this is set to `enlarge_to`. `None` means the
            second level's stride, and 0 turns it off, as in Ultralytics before 8.4.
        enlarge_to: In pixels. `None` means the second level's stride.
        overlap: `"ciou"`, or plain `"iou"` in its place (YOLOv6), or `"probiou"` for rotated boxes.
        rivals: Who competes for a disputed prior: the objects `"containing"` it, or `"all"` of its image (YOLOv6).
    """

    topk: int = 10
    alpha: float = 0.5
    beta: float = 6.0
    final_topk: int | None = None
    enlarge_below: float | None = None
    enlarge_to: float | None = None
    overlap: Literal["ciou", "iou", "probiou"] = "ciou"
    rivals: Literal["containing", "all"] = "containing"

    def __post_init__(self) -> None:
        super().__post_init__()
        self._check_choice("overlap", tuple(_OVERLAPS))
        self._check_choice("rivals", ("containing",) if self.overlap == "probiou" else ("containing", "all"))
        self._check_count("topk")
        self._check_count("final_topk", optional=True)
        self._check_number("alpha", "beta")
        self._check_number("enlarge_below", "enlarge_to", optional=True)

    @property
    def is_one_to_one(self) -> bool:
        return 1 in (self.topk, self.final_topk)

    def most_positives(self, layout: Layout) -> int | None:
        return min(self.topk, self.final_topk or self.topk)

    def window(self, scene: Scene) -> Pairs | None:
        return self._candidates(scene) if self.rivals == "containing" else None

    def recipe(self, scene: Scene) -> None:
        pair = scene.pair
        predicted = pair.rotated_predicted if self.overlap == "probiou" else pair.predicted
        overlap = maximum(_OVERLAPS[self.overlap](self._object(pair), predicted), 0)
        alignment = pair.score**self.alpha * overlap**self.beta

        candidates = self._candidates(scene)
        claims = candidates.where(alignment > 0).top(self.topk, by=alignment)
        rivals = candidates if self.rivals == "containing" else touching(scene, pair.predicted)
        held = claims.settle(by=overlap, rivals=rivals.where(alignment >= 0))
        if self.final_topk not in (None, self.topk):
            held = rivals.where(held.holds, selective=True).top(self.final_topk or 1, by=alignment).best_object()
        finish(held, quality=alignment * held.max(overlap) / (held.max(alignment) + _EPS))

    def _object(self, pair: Pair) -> Box | RotatedBox:
        return pair.rotated_object if self.overlap == "probiou" else pair.object

    def _candidates(self, scene: Scene) -> Pairs:
        pair, box = scene.pair, self._object(scene.pair)
        if self.enlarge_below != 0:
            sizes = self.enlarge_below, self.enlarge_to
            below, to = (pair.strides[:2][-1] if size is None else size for size in sizes)
            box = box.resized(Point(*(where(side < below, to, side) for side in box.size)))
        return inside(scene, box, margin=_EPS)
