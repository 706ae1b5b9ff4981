"""Objects as points: a heat map of centres."""

from dataclasses import dataclass
from typing import Literal

import torch
from torch import Tensor

from detassign.formulas.boxes import Box, Point, squared_distance
from detassign.formulas.expression import Value
from detassign.formulas.ops import ceil, clamp, exp, floor, maximum, minimum, sqrt, to_index
from detassign.rules.base import Rule
from detassign.steps.bags import export_bags, list_bags
from detassign.steps.finish import finish
from detassign.steps.pair import Pair, Unsuitable
from detassign.steps.runner import run
from detassign.steps.scene import Scene
from detassign.steps.search import in_cell, in_cells
from detassign.structures.batch import Batch
from detassign.structures.entries import ClassEntries
from detassign.structures.memory import allocate
from detassign.structures.predictions import Predictions
from detassign.structures.shared_priors import PairAssignment


class HeatmapAssignment(PairAssignment):
    """Each object has one pair: the cell of its peak. Where objects share a cell, `matched` shows the last.

    Attributes:
        radius: `[N]`: the reach of each object's peak in cells, or -1 if it has none.
        sizes: `[N, 2]`: each object's width and height in cells, to regress at its peak.
        offsets: `[N, 2]`: its centre's place within the cell.
    """

    def __init__(self, rule: "CenterNet", batch: Batch, outputs: dict[str, Tensor]) -> None:
        super().__init__(outputs["matched"], batch.objects, None, outputs["prior"], outputs["count"])
        self.radius = (outputs["span"] - 1)[:, 0]
        self.sizes, self.offsets = (torch.cat([outputs[a] for a in axes], 1) for axes in ("wh", "xy"))
        self._rule, self._priors = rule, batch.priors

    def heat(self, num_classes: int) -> ClassEntries:
        """The entries of the heat map that are above 0. This waits for a GPU."""
        return self._peaks(num_classes).merged((*self.matched.shape, num_classes), keep="largest")  # type: ignore[arg-type]

    def heatmap(self, num_classes: int) -> Tensor:
        """`[B, A, C]` float32: 1 at each peak, falling around it. This waits for a GPU."""
        image, prior, label, value = self._peaks(num_classes)
        heatmap = allocate((*self.matched.shape, num_classes), value.dtype, value.device, zeroed=True)
        flat = (image * self.matched.shape[1] + prior) * num_classes + label
        heatmap.view(-1).scatter_reduce_(0, flat, value, "amax")
        return heatmap

    def _peaks(self, num_classes: int) -> ClassEntries:
        # Stand-in scores that take no memory, so that the labels are checked against the number of classes.
        classes = Predictions(scores=self.sizes.new_zeros(()).expand(*self.matched.shape, num_classes))
        listed = list_bags(self._rule, Batch(self._priors, self.objects, classes), "peaks", ordered=False)
        image, label = (field[listed.object].long() for field in (self.objects.image, self.objects.labels))
        return ClassEntries(image, listed.prior, label, listed.value)


@dataclass(frozen=True)
class CenterNet(Rule):
    """Each object is a Gaussian peak in its class's heat map, at the cell that holds its centre.

    Zhou et al., Objects as Points, 2019. It needs a grid of one level. A centre off the map is moved to the nearest
    cell, and an image may have any number of objects. The result is a `HeatmapAssignment`.

    Attributes:
        min_overlap: The IoU that a box moved by the radius should keep.
        radius_formula: `"corrected"` solves for that radius. `"original"` is the authors' formula, inherited from
            CornerNet, which takes the wrong roots and gives a larger one. The published results rest on it.
        ceil_size: Round the size up to whole cells before computing the radius.
        clip_to_map: Cut boxes to the map first, and drop those that vanish.
    """

    min_overlap: float = 0.3
    radius_formula: Literal["corrected", "original"] = "corrected"
    ceil_size: bool = False
    clip_to_map: bool = False

    def __post_init__(self) -> None:
        self._check_positive("min_overlap")
        self._check_number("min_overlap", high=1)
        self._check_choice("radius_formula", ("corrected", "original"))

    def assign(self, batch: Batch, generator: torch.Generator | None, epoch: float | None) -> HeatmapAssignment:
        return HeatmapAssignment(self, batch, run(self, batch))

    @property
    def reads_predictions(self) -> bool:
        return False

    def recipe(self, scene: Scene) -> None:
        box, cell, radius = self._place(scene.pair)
        peak = in_cell(scene, cell).where((box.width > 0) & (box.height > 0))
        offset = {"x": box.center.x - cell.x, "y": box.center.y - cell.y}
        peak.listed(1).export(span=to_index(radius, 0, 2**30) + 1, w=box.width, h=box.height, **offset)
        finish(peak.best_object(last=True))

    def peaks(self, scene: Scene) -> None:
        box, cell, radius = self._place(scene.pair)
        square = in_cells(scene, Point(cell.x - radius, cell.y - radius), Point(cell.x + radius, cell.y + radius))
        heat = exp(-squared_distance(scene.pair.position, cell) / (2 * ((2 * radius + 1) / 6) ** 2))
        export_bags(square.where((box.width > 0) & (box.height > 0)), heat)

    def _place(self, pair: Pair) -> tuple[Box, Point, Value]:
        """The object's box in cells, the cell of its peak, and the peak's radius."""
        last = Point(pair.cells.x - 1, pair.cells.y - 1)
        if pair.layout.shapes_per_cell != (1,):
            raise Unsuitable("needs a grid of one level, with one prior in each cell")
        box = Box(*pair.in_cells(Point(*pair.object[:2])), *pair.in_cells(Point(*pair.object[2:])))
        if self.clip_to_map:
            box = Box(*(clamp(corner, 0, limit) for corner, limit in zip(box, (*last, *last), strict=True)))
        cell = Point(*(to_index(at, 0, limit) for at, limit in zip(box.center, last, strict=True)))
        width, height = map(ceil, box.size) if self.ceil_size else box.size
        return box, cell, maximum(floor(self._radius(width + height, width * height)), 0)

    def _radius(self, sides: Value, area: Value) -> Value:
        overlap = self.min_overlap
        grown = sqrt(overlap**2 * sides**2 + 4 * overlap * (1 - overlap) * area) - overlap * sides
        if self.radius_formula == "original":
            return grown  # Always the least of its three terms.
        shifted = (sides - sqrt(sides**2 - 4 * area * ((1 - overlap) / (1 + overlap)))) / 2
        shrunk = (sides - sqrt(sides**2 - 4 * area * (1 - overlap))) / 4
        return minimum(minimum(shifted, shrunk), grown / (4 * overlap))
