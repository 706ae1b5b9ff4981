"""Task alignment learning, as first published."""

from dataclasses import dataclass

from detassign.formulas.boxes import depth, iou
from detassign.rules.warmup import WarmsUp
from detassign.steps.exclusion import in_padding
from detassign.steps.finish import finish
from detassign.steps.scene import Scene
from detassign.steps.search import centered_in, touching
from detassign.structures.layout import Layout

_LEAST_DEPTH = 0.01
_EPS = 1e-7  # The peer's guard. Early in training alignments are this small, so it shapes the targets.


@dataclass(frozen=True)
class TOOD(WarmsUp):
    """Each object ranks all priors by `score ** alpha * IoU ** beta`, and keeps those of its best that lie inside it.

    Feng et al., TOOD, 2021. A prior that several objects keep goes to the one of highest IoU. The first prior, or
    object, wins a tie. `quality` is the alignment, scaled so that each object's best equals its best IoU.

    Attributes:
        topk: Places in each object's ranking.
        inside_first: Rank only the priors inside the object, as the YOLO descendants do. As published, priors outside
            it use up places.
        ignore_padding: Leave out cells beyond an image's own size, where `Objects` has `image_sizes`.
    """

    topk: int = 13
    alpha: float = 1.0
    beta: float = 6.0
    inside_first: bool = False
    ignore_padding: bool = True

    def __post_init__(self) -> None:
        super().__post_init__()
        self._check_count("topk")
        self._check_number("alpha")
        self._check_positive("beta")

    def most_positives(self, layout: Layout) -> int | None:
        return self.topk

    def recipe(self, scene: Scene) -> None:
        if self.ignore_padding:
            scene.removed |= in_padding(scene)
        pair = scene.pair
        overlap = iou(pair.object, pair.predicted)
        alignment = pair.score**self.alpha * overlap**self.beta

        ranked = centered_in(scene, pair.object, _LEAST_DEPTH) if self.inside_first else touching(scene, pair.predicted)
        best = ranked.where(alignment > 0).top(self.topk, by=alignment)
        held = best.where(depth(pair.center, pair.object) > _LEAST_DEPTH).best_object(by=overlap)
        finish(held, quality=alignment * held.max(overlap) / (held.max(alignment) + _EPS))
