"""YOLOv2, v3 and v4: the anchor of the most similar shape, in the cell of the object's centre."""

from dataclasses import dataclass
from typing import Literal

import torch

from detassign.formulas.boxes import iou, shape_iou
from detassign.formulas.expression import Value
from detassign.rules.base import Rule
from detassign.steps.finish import finish
from detassign.steps.pair import finite
from detassign.steps.runner import run
from detassign.steps.scene import Scene
from detassign.steps.search import home_cell, predictions_reaching
from detassign.structures.assignment import Assignment
from detassign.structures.batch import Batch
from detassign.structures.layout import Layout
from detassign.structures.shared_priors import PairAssignment


@dataclass(frozen=True)
class BestShape(Rule):
    """An object takes the anchor of highest shape IoU, on any level and however low, in the cell of its centre.

    Redmon and Farhadi, YOLO9000, 2017, and YOLOv3, 2018; Bochkovskiy et al., YOLOv4, 2020. Any other prior whose
    predicted box fits some object well is ignored. Where objects share a prior, `matched` shows the last. An image may
    have any number of objects.

    Attributes:
        ignore_iou: A prior is ignored if its predicted box has a higher IoU than this with an object. `None` ignores
            nothing, and then needs no predictions.
        ignore_min_score: And only if the probability of some class is above this (YOLOv4).
        extra_iou: An object also takes every anchor of a higher shape IoU than this (YOLOv4).
        extra_levels: From `"all"` levels, as in darknet, or from that of its `"best"` anchor only.
        share: Whether a prior serves all objects that take it; the result is then a `PairAssignment`. Otherwise the
            last keeps it, and the others are lost (YOLOv2).
        match_shape_of: Whose size is compared with the object's.
        rescore: Whether `quality` is the IoU of the predicted box. Otherwise it is 1.
    """

    ignore_iou: float | None = 0.7
    ignore_min_score: float | None = None
    extra_iou: float | None = None
    extra_levels: Literal["all", "best"] = "all"
    share: bool = True
    match_shape_of: Literal["anchor", "prediction"] = "anchor"
    rescore: bool = False

    def __post_init__(self) -> None:
        self._check_number("ignore_iou", "ignore_min_score", "extra_iou", high=1, optional=True)
        self._check_choice("extra_levels", ("all", "best"))
        self._check_choice("match_shape_of", ("anchor", "prediction"))

    def assign(self, batch: Batch, generator: torch.Generator | None, epoch: float | None) -> Assignment:
        if not self.share:
            return super().assign(batch, generator, epoch)
        outputs = run(self, batch)
        return PairAssignment(
            outputs["matched"], batch.objects, outputs.get("quality"), outputs["prior"], outputs["count"]
        )

    @property
    def reads_predictions(self) -> bool:
        return self.ignore_iou is not None or self.rescore or self.match_shape_of == "prediction"

    def most_positives(self, layout: Layout) -> int | None:
        return 1 if self.extra_iou is None else sum(layout.shapes_per_cell)

    def recipe(self, scene: Scene) -> None:
        pair = scene.pair
        home = home_cell(scene)
        if self.ignore_iou is not None or self.rescore:
            home = home.where(finite(*pair.predicted))
        if self.ignore_iou is not None and self.ignore_min_score is not None:
            home = home.where(finite(pair.score))
        fit = shape_iou(pair.object.size, pair.shape if self.match_shape_of == "anchor" else pair.predicted.size)
        taken = home.top(1, by=fit)
        if self.extra_iou is not None:
            extra = fit > self.extra_iou
            if self.extra_levels == "best":
                extra &= pair.level == taken.max(pair.level)
            taken = home.where(extra | (pair.prior_index == taken.best_prior)).listed(sum(pair.layout.shapes_per_cell))
        if self.share:
            taken.export()
        quality = iou(pair.object, pair.predicted) if self.rescore else None
        finish(taken.best_object(last=True), quality, ignored=self._ignored(scene))

    def _ignored(self, scene: Scene) -> Value:
        if self.ignore_iou is None:
            return False
        pair = scene.pair
        close = predictions_reaching(scene, self.ignore_iou).where(iou(pair.object, pair.predicted) > self.ignore_iou)
        fits = close.covers_prior()
        if self.ignore_min_score is None:
            return fits
        return scene.per_prior(pair.max_over_classes(pair.each_score), among=fits) > self.ignore_min_score
