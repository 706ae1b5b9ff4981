"""Words for one image of an assignment. Importing this does not load Matplotlib."""

from detassign.rules.autoassign import WeightedBags
from detassign.rules.centernet import HeatmapAssignment
from detassign.sampling.result import SampledAssignment
from detassign.structures.assignment import Assignment
from detassign.structures.grid import Grid
from detassign.structures.priors import Priors


def counts(priors: Grid | Priors, assignment: Assignment, image: int = 0) -> str:
    kind = "boxes" if isinstance(priors, Priors) else "anchors" if priors.layout.has_boxes else "points"
    return f"{int(assignment.positive[image].sum()):,} of {len(priors):,} {kind} positive"


def remark(assignment: Assignment, image: int = 0) -> str:
    """What the number of positives leaves unsaid, if anything."""
    if isinstance(assignment, SampledAssignment):
        positives, background = assignment.num_sampled()[image].tolist()
        return f"{positives:,} + {background:,} sampled"
    if isinstance(assignment, HeatmapAssignment):
        return "heat map"
    pairs = int(assignment.positives_per_object()[assignment.objects.image == image].sum())
    if isinstance(assignment, WeightedBags):
        return f"{pairs:,} weighted pairs"
    return "" if pairs == assignment.positive[image].sum() else f"{pairs:,} pairs"
