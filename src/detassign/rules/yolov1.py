"""The first YOLO: one object to a cell."""

from dataclasses import dataclass

from detassign.formulas.boxes import iou
from detassign.formulas.ops import where
from detassign.rules.base import Rule
from detassign.steps.finish import finish
from detassign.steps.scene import Scene
from detassign.steps.search import home_cell
from detassign.structures.layout import Layout


@dataclass(frozen=True)
class YOLOv1(Rule):
    """A cell keeps the first object centred in it, for the one of its predictors whose box fits that object best.

    Redmon et al., You Only Look Once, 2016. Later objects of the cell are lost. If no prediction overlaps the object,
    the nearest in centre and size is taken.

    Attributes:
        min_relative_size: Objects with a side below this share of the image's are dropped.
        rescore: Whether `quality` is the IoU of the predicted box. Otherwise it is 1.
    """

    min_relative_size: float = 0.005
    rescore: bool = True

    def __post_init__(self) -> None:
        self._check_number("min_relative_size", high=1)

    def most_positives(self, layout: Layout) -> int | None:
        return 1

    def recipe(self, scene: Scene) -> None:
        pair = scene.pair
        home = home_cell(scene)
        true, predicted, size = pair.object, pair.predicted, pair.padded_size
        home = home.where(
            (true.width / size.x >= self.min_relative_size) & (true.height / size.y >= self.min_relative_size)
        )
        first = home.best_object()

        overlap = iou(true, predicted)
        fields = zip((*true.center, *true.size), (*predicted.center, *predicted.size), (*size, *size), strict=True)
        distance = sum(((wanted - got) / side) ** 2 for wanted, got, side in fields)
        responsible = home.where(first.holds).top(1, by=where(overlap > 0, overlap, -distance))
        finish(responsible.best_object(), quality=overlap if self.rescore else None)
