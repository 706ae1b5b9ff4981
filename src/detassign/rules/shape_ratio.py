"""YOLOv5: every anchor of about the object's size, in the cell of its centre and the nearest neighbours."""

from dataclasses import dataclass
from typing import Literal

import torch

from detassign.formulas.boxes import Point, ciou, size_ratio
from detassign.formulas.expression import Value
from detassign.formulas.ops import floor, maximum, to_index, where
from detassign.rules.base import Rule
from detassign.steps.finish import finish
from detassign.steps.pair import finite
from detassign.steps.pairs import Pairs
from detassign.steps.runner import run
from detassign.steps.scene import Scene
from detassign.steps.search import cell_of, in_cells
from detassign.structures.batch import Batch
from detassign.structures.shared_priors import PairAssignment


@dataclass(frozen=True)
class ShapeRatio(Rule):
    """An object takes each anchor whose sides are within a factor of its own, on all levels, in up to three cells.

    Ultralytics, YOLOv5, 2020. Disputes are not settled, so the result is a `PairAssignment`. An object that fits no
    shape gets nothing. Predictions are optional: with predicted boxes `quality` is their CIoU, and otherwise 1. A
    centre on a cell's border gets both neighbours, where the peer lists its own cell twice.

    Attributes:
        max_ratio: Each side's ratio must be below this, both ways.
        neighbour_reach: A neighbouring cell counts if the centre is less than this many cells from it.
        conflict: Which of a prior's objects `matched` and `quality` show: the `"last"` in the peer's order (own cell,
            left, up, right, down, then by object), or that of the `"max"` CIoU.
    """

    max_ratio: float = 4.0
    neighbour_reach: float = 0.5
    conflict: Literal["last", "max"] = "last"

    def __post_init__(self) -> None:
        self._check_number("max_ratio", low=1)
        self._check_number("neighbour_reach", high=1)
        self._check_choice("conflict", ("last", "max"))

    def assign(self, batch: Batch, generator: torch.Generator | None, epoch: float | None) -> PairAssignment:
        outputs = run(self, batch)
        return PairAssignment(
            outputs["matched"], batch.objects, outputs.get("quality"), outputs["prior"], outputs["count"]
        )

    @property
    def reads_predictions(self) -> bool:
        return self.conflict == "max"

    def recipe(self, scene: Scene) -> None:
        pair = scene.pair
        taken, order = fitting_neighbours(scene, self.max_ratio, self.neighbour_reach)
        quality = None
        if pair.has_predicted or self.conflict == "max":
            quality = maximum(ciou(pair.predicted, pair.object), 0)
            taken = taken.where(finite(quality))
        listed = taken.listed(5 * sum(pair.layout.shapes_per_cell))
        listed.export()
        finish(taken.best_object(by=order if self.conflict == "last" else quality, last=True), quality)


def fitting_neighbours(scene: Scene, max_ratio: float, reach: float) -> tuple[Pairs, Value]:
    """YOLOv5's pairs, and how the object came to each: 0 for its own cell, then left, up, right and down."""
    pair = scene.pair
    home, center = cell_of(scene, pair.object.center), pair.in_cells(pair.object.center)

    def is_close(distance: Value) -> Value:
        """Whether a centre this many cells from an edge of the map has a neighbour towards it."""
        return where((distance - floor(distance) < reach) & (distance > 1), 1, 0)

    # Cells beyond the map are moved onto it, so a centre off the map has no neighbour further in.
    axes = list(zip(center, pair.cells, strict=True))
    first = Point(*(to_index(floor(at) - is_close(at), 0, count - 1) for at, count in axes))
    last = Point(*(to_index(floor(at) + is_close(count - at), 0, count - 1) for at, count in axes))
    across, down = pair.position.x - home.x, pair.position.y - home.y
    fitting = in_cells(scene, first, last).where(size_ratio(pair.object.size, pair.shape) < max_ratio)
    order = where(across != 0, 2 + across, where(down != 0, 3 + down, 0.0))
    return fitting.where((across == 0) | (down == 0)), order
