"""CenterNet."""

from dataclasses import dataclass
from typing import Literal

import torch
from torch import Tensor

from detassign.losses.class_terms import ClassTerm, PenaltyReducedFocal
from detassign.losses.coders import CellOffsets
from detassign.losses.criterion import Criterion
from detassign.losses.positives import trained_on
from detassign.losses.reading import Places
from detassign.losses.step import Step
from detassign.losses.sums import corrected_sums
from detassign.rules.centernet import CenterNet, HeatmapAssignment


@dataclass(eq=False, kw_only=True)
class CenterNetLoss(Criterion):
    """The heat map's focal loss, and L1 at the peaks. `regression` is the offset (x, y), then the size, in cells.

    Attributes:
        shared_cell: Whether a cell regresses the `"last"` of its objects, over the number of peaks (MMDetection), or
            `"all"`, over their number (the authors).
    """

    coder: CellOffsets
    class_term: ClassTerm = PenaltyReducedFocal()
    class_weight: float = 1.0
    size_weight: float = 0.1
    offset_weight: float = 1.0
    shared_cell: Literal["last", "all"] = "last"

    _rules = (CenterNet,), "it needs a heat map"
    _on_pairs = True

    def _listed_terms(self, step: Step) -> dict[str, Tensor]:
        assignment, positives = step.assignment, step.positives
        if not isinstance(assignment, HeatmapAssignment):
            raise ValueError("CenterNetLoss needs the heat map itself, not a sample of it")
        heat = assignment.heat(step.logits.shape[2])
        losses = corrected_sums(self.class_term, step.logits, Places(heat[:3]), heat.value)
        peaks, objects = self._averaged((heat.value == 1).sum(), positives.weight.sum())
        peaks = peaks.clamp(min=1)

        errors = (step.regression - positives.of_objects(torch.cat([assignment.offsets, assignment.sizes], 1))).abs()
        share = step.shown() / (2 * peaks) if self.shared_cell == "last" else 1 / (2 * objects + 1e-4)
        return {
            "heatmap": torch.where(trained_on(assignment), losses, 0).sum() * self.class_weight / peaks,
            "size": step.total(errors[:, 2:].sum(1) * share) * self.size_weight,
            "offset": step.total(errors[:, :2].sum(1) * share) * self.offset_weight,
        }
