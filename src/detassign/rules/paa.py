"""Probabilistic anchor assignment."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from detassign.formulas.boxes import giou, iou
from detassign.formulas.classes import focal
from detassign.rules.anchor_rule import AnchorRule
from detassign.rules.max_iou import MaxIoU
from detassign.rules.mixture import fit_two_gaussians
from detassign.steps.finish import finish, labels
from detassign.steps.runner import run
from detassign.steps.scene import Scene
from detassign.steps.search import anchors_reaching, given_pairs
from detassign.structures.assignment import Assignment
from detassign.structures.batch import Batch
from detassign.structures.layout import Layout
from detassign.structures.objects import Objects

# Log densities this close are a tie. The two samples of a component are always one, which rounding should not decide.
_TIE = 1e-9


class MixtureAssignment(Assignment):
    """The outcome of fitting a mixture to each object's candidates.

    Attributes:
        candidates: `[B, A]` int32: as `matched`, for the match by anchor IoU from which the positives were chosen.
    """

    def __init__(self, matched: Tensor, objects: Objects, quality: Tensor, candidates: Tensor) -> None:
        super().__init__(matched, objects, quality)
        self.candidates = candidates


@dataclass(frozen=True)
class PAA(AnchorRule):
    """Two Gaussians are fitted to the losses of an object's best candidates, and the lower one's better part is taken.

    Kim and Lee, Probabilistic Anchor Assignment, 2020. An object with fewer than two candidates gets no positive. The
    first prior wins a tie. The fit is in float64, where the peer's float32 leaves a lone sample's variance to rounding.
    `quality` is the IoU of the predicted box. The result is a `MixtureAssignment`.

    Attributes:
        candidate_iou: The candidates are the positives of `MaxIoU` at this threshold, each object's best included.
        topk: How many candidates of least loss on each level take part in the fit.
        box_weight: Weight of `1 - GIoU` beside the focal loss.
    """

    candidate_iou: float = 0.1
    topk: int = 9
    box_weight: float = 1.3
    focal_alpha: float = 0.25
    focal_gamma: float = 2.0

    def __post_init__(self) -> None:
        super().__post_init__()
        self._check_positive("candidate_iou")
        self._check_count("topk")
        self._check_number("candidate_iou", "focal_alpha", high=1)
        self._check_number("box_weight", "focal_gamma")

    def most_positives(self, layout: Layout) -> int | None:
        return self.topk * len(layout.shapes_per_cell)

    def assign(self, batch: Batch, generator: torch.Generator | None, epoch: float | None) -> MixtureAssignment:
        table = run(self, batch, "samples")
        losses, order = table["loss"].masked_fill(table["count"] == 0, math.inf).sort(dim=1, stable=True)
        chosen = _below_the_peak(losses.cpu() if losses.is_mps else losses).to(losses.device)  # MPS has no float64.
        outputs = run(self, batch.extended(prior=table["prior"].gather(1, order), count=chosen.int()), "decide")
        return MixtureAssignment(outputs["matched"], batch.objects, outputs["quality"], table["candidates"])

    def samples(self, scene: Scene) -> None:
        pair = scene.pair
        self._remove_excluded(scene, pair.anchor)
        candidates, _ = MaxIoU(self.candidate_iou, self.candidate_iou).match(scene)
        scene.export_priors(candidates=labels(candidates, scene.removed))

        term = focal(pair.chance(each=True), pair.each_class == pair.label, self.focal_alpha, self.focal_gamma)
        box_loss = self.box_weight * (1 - giou(pair.predicted, pair.object))
        loss = candidates.stored(pair.sum_over_classes(term) + box_loss)
        least_iou = -candidates.max(-iou(pair.object, pair.anchor))
        own = anchors_reaching(scene, pair.object, least_iou).where(least_iou > 0).where(candidates.holds)
        best = own.top(self.topk, by=-loss, per_level=True)
        best.export(loss=-best.value)

    def decide(self, scene: Scene) -> None:
        pair = scene.pair
        self._remove_excluded(scene, pair.anchor)
        finish(given_pairs(scene, self.topk * pair.levels).best_object(), quality=iou(pair.object, pair.predicted))


def _below_the_peak(losses: Tensor) -> Tensor:
    """`[N, k]` bool: the first component's samples up to the densest. Rows ascend, and end in infinities."""
    present = losses.isfinite()
    present = present & (present.sum(1, keepdim=True) >= 2)
    first, second = fit_two_gaussians(losses.double().masked_fill(~present, 0), present).unbind()
    foreground = present & (first >= second)
    density = torch.logaddexp(first, second).masked_fill(~foreground, -math.inf)
    is_peak = foreground & (density >= density.amax(1, keepdim=True) - _TIE)
    return foreground & (is_peak.cumsum(1) == is_peak)
