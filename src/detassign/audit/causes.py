"""Why an object has no positive. The rule is a black box, so this is found by running it again."""

from dataclasses import dataclass

import numpy as np

from detassign.audit.placing import Integers
from detassign.audit.results import Cause
from detassign.audit.trial import Step, Trial
from detassign.rules.anchor_rule import AnchorRule
from detassign.rules.atss import ATSS
from detassign.rules.base import Rule, innermost
from detassign.rules.shape_ratio import ShapeRatio
from detassign.rules.yolov1 import YOLOv1
from detassign.rules.yolov7 import YOLOv7
from detassign.steps.runner import run
from detassign.steps.scene import Scene
from detassign.steps.search import centered_in
from detassign.structures.batch import Batch
from detassign.structures.grid import Grid

# These compare an object with priors wherever their centres are, so every object has candidates. ATSS does not.
_BY_SIZE = (AnchorRule, ShapeRatio, YOLOv1, YOLOv7)


def explain(trial: Trial, step: Step, unmatched: Integers) -> tuple[Integers, Integers]:
    """For each of the `unmatched` objects of `step`, its `Cause`, and its neighbour in `Placed` or -1."""
    cause = np.full(len(step.indexes), Cause.UNDER_THRESHOLD, np.int8)
    neighbour, core = np.full(len(step.indexes), -1), innermost(trial.core)
    for part, alone in trial.alone(step, unmatched, regions=True):
        freed, takers = _takers(step, part, alone)
        cause[part[freed]], neighbour[part[freed]] = Cause.NEIGHBOUR, takers
        if len(freed) < len(part) and (isinstance(core, ATSS) or not isinstance(core, _BY_SIZE)):
            counts = run(_Candidates(core), Batch(alone.priors, alone.assignment.objects))["candidates"].numpy()
            cause[part[(counts == 0) & (cause[part] != Cause.NEIGHBOUR)]] = Cause.NO_CANDIDATE

    placed = trial.placed
    images = placed.image[step.indexes[unmatched]]
    has_regions = placed.region_starts[images + 1] > placed.region_starts[images]
    for part, alone in trial.alone(step, unmatched[has_regions & (cause[unmatched] != Cause.NEIGHBOUR)], regions=False):
        cause[part[alone.positives().owner]] = Cause.IGNORE_REGION

    for number in np.flatnonzero((cause == Cause.NEIGHBOUR) & (neighbour < 0)):
        neighbour[number] = _most_alike(trial, int(step.indexes[number]))
    return cause[unmatched], neighbour[unmatched]


def _takers(step: Step, part: Integers, alone: Step) -> tuple[Integers, Integers]:
    """Which of `part` have positives when alone, and who holds the best of those priors in `step`, or -1."""
    owner, prior, target = alone.positives()
    holder = np.full(len(owner), -1)
    if isinstance(step.priors, Grid):  # Proposals are not the same in the two runs.
        holder = step.assignment.matched.numpy()[step.assignment.objects.image.numpy()[part[owner]], prior]
    order = np.lexsort((-target, holder < 0, owner))
    freed, first = np.unique(owner[order], return_index=True)
    best = holder[order[first]]
    return freed, np.where(best >= 0, step.indexes[np.maximum(best, 0)], -1)


def _most_alike(trial: Trial, index: int) -> int:
    """The object of the image whose corners are nearest. A neighbour can spoil a prior without holding it."""
    placed = trial.placed
    first, end = placed.starts[placed.image[index] :][:2].tolist()
    distance = np.abs(placed.boxes[first:end] - placed.boxes[index]).sum(1)
    distance[trial.dropped[first:end]] = distance[index - first] = np.inf
    return int(first + distance.argmin()) if np.isfinite(distance.min()) else -1


@dataclass(frozen=True)
class _Candidates:
    """Counts the priors in the rule's window or, if it names none, centred in the object."""

    rule: Rule

    def recipe(self, scene: Scene) -> None:
        window = self.rule.window(scene) or centered_in(scene, scene.pair.bounds)
        scene.export_objects(candidates=window.count())
