"""Task-aligned assignment, as the Ultralytics models and YOLOv6 use it."""

from dataclasses import dataclass
from typing import Literal

from detassign.formulas.boxes import Box, Point, ciou, iou
from detassign.formulas.ops import maximum, where
from detassign.rules.warmup import WarmsUp
from detassign.steps.finish import finish
from detassign.steps.pair import Pair
from detassign.steps.pairs import Pairs
from detassign.steps.scene import Scene
from detassign.steps.search import centered_in, touching
from detassign.structures.layout import Layout

# The peer's guard. Early in training alignments are this small, so it shapes the targets.
_EPS = 1e-9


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
        overlap: `"ciou"`, or plain `"iou"` in its place (YOLOv6).
        rivals: Who competes for a disputed prior: the objects `"containing"` it, or `"all"` of its image (YOLOv6).
    """

    topk: int = 10
    alpha: float = 0.5
    beta: float = 6.0
    final_topk: int | None = None
    enlarge_below: float | None = None
    enlarge_to: float | None = None
    overlap: Literal["ciou", "iou"] = "ciou"
    rivals: Literal["containing", "all"] = "containing"

    def __post_init__(self) -> None:
        super().__post_init__()
        self._check_choice("overlap", ("ciou", "iou"))
        self._check_choice("rivals", ("containing", "all"))
        self._check_count("topk")
        self._check_count("final_topk", optional=True)
        self._check_number("alpha", "beta")
        self._check_number("enlarge_below", "enlarge_to", optional=True)

    def most_positives(self, layout: Layout) -> int | None:
        return min(self.topk, self.final_topk or self.topk)

    def window(self, scene: Scene) -> Pairs | None:
        return self._inside(scene) if self.rivals == "containing" else None

    def recipe(self, scene: Scene) -> None:
        pair = scene.pair
        overlap = maximum((ciou if self.overlap == "ciou" else iou)(pair.object, pair.predicted), 0)
        alignment = pair.score**self.alpha * overlap**self.beta

        inside = self._inside(scene)
        claims = inside.where(alignment > 0).top(self.topk, by=alignment)
        rivals = inside if self.rivals == "containing" else touching(scene, pair.predicted)
        held = claims.settle(by=overlap, rivals=rivals.where(alignment >= 0))
        if self.final_topk not in (None, self.topk):
            held = rivals.where(held.holds, selective=True).top(self.final_topk or 1, by=alignment).best_object()
        finish(held, quality=alignment * held.max(overlap) / (held.max(alignment) + _EPS))

    def _inside(self, scene: Scene) -> Pairs:
        return centered_in(scene, self._enlarged(scene.pair), margin=_EPS)

    def _enlarged(self, pair: Pair) -> Box:
        if self.enlarge_below == 0:
            return pair.object
        below, to = (pair.strides[:2][-1] if size is None else size for size in (self.enlarge_below, self.enlarge_to))
        size = Point(*(where(side < below, to, side) for side in pair.object.size))
        return Box.around(pair.object.center, size.times(0.5))
