"""Guided anchoring's location and shape losses."""

from dataclasses import dataclass

import torch
from torch import Tensor

from detassign.losses.box_terms import smooth_l1
from detassign.losses.class_terms import ClassTerm, Focal
from detassign.losses.criteria.sampled import normaliser_of
from detassign.losses.criterion import Criterion
from detassign.losses.outputs import Channels, HeadOutputs
from detassign.losses.positives import trained_on
from detassign.losses.step import Step
from detassign.losses.sums import objectness_loss
from detassign.rules.guided_anchoring import GuidanceAssignment, GuidedAnchoring
from detassign.sampling.result import SampledAssignment

_CELLS_PER_LOCATION = 200
_EPS = 1e-3


@dataclass(eq=False, kw_only=True)
class GuidedAnchoringLoss(Criterion):
    """`objectness` is the location branch, and `regression` the `[B, A, 2]` shape branch.

    The detector on the guided anchors has a criterion of its own. The location map is trained the right way round,
    where MMDetection 3.3.0 inverts it.

    Attributes:
        beta: Of the smooth L1 in the bounded IoU loss.
    """

    location_term: ClassTerm = Focal()
    location_weight: float = 1.0
    shape_weight: float = 1.0
    beta: float = 0.2

    _rules = (GuidedAnchoring,), "it needs that rule's location targets"

    def channels(self, num_classes: int) -> Channels:
        return Channels(0, 2, 1)

    def scores(self, outputs: HeadOutputs) -> Tensor:
        """`[B, A, 1]`: the probability that an anchor belongs at each cell."""
        assert outputs.objectness is not None
        return outputs.objectness.sigmoid()[..., None]

    def _listed_terms(self, step: Step) -> dict[str, Tensor]:
        rule, assignment = self.assigner.core(None), step.assignment
        guidance = assignment.source if isinstance(assignment, SampledAssignment) else assignment
        assert isinstance(rule, GuidedAnchoring)
        if not isinstance(guidance, GuidanceAssignment):
            raise ValueError(f"GuidedAnchoringLoss needs a GuidanceAssignment, not {type(guidance).__name__}")
        locations = objectness_loss(step.objectness, guidance.location_target, self.location_term)

        low, high = step.target.chunk(2, 1)
        wanted, size = high - low, rule.sizes(step.table[:, 4:6], step.regression)
        distance = 2 * ((low + high) / 2 - step.table[:, :2]).abs()
        centers = 1 - ((wanted - distance) / (wanted + distance + _EPS)).clamp(min=0)
        sides = 1 - torch.minimum(wanted / (size + _EPS), size / (wanted + _EPS))
        shapes = (smooth_l1(centers, self.beta) + smooth_l1(sides, self.beta)).sum(1)
        count = normaliser_of(
            step.per_image(step.positives.weight),
            trained_on(assignment),
            "positives_floored" if guidance is assignment else "sampled_floored",
        )
        return {
            "location": (locations * guidance.location_weight).mean() * (_CELLS_PER_LOCATION * self.location_weight),
            "shape": step.total(shapes) * self.shape_weight / self._averaged(count)[0],
        }
