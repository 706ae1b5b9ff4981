"""YOLOF's loss."""

from dataclasses import dataclass

from torch import Tensor

from detassign.losses.box_terms import BoxTerm, GIoU
from detassign.losses.class_terms import ClassTerm, Focal
from detassign.losses.criterion import Criterion
from detassign.losses.positives import Positives
from detassign.losses.step import Step
from detassign.losses.sums import sigmoid_sums


@dataclass(eq=False, kw_only=True)
class YOLOFLoss(Criterion):
    """A class term on what `matched` shows, and a box term on every pair, repeats included.

    Both are divided by the number of positives in `matched`, where an image counts as having one at least.
    """

    class_term: ClassTerm = Focal()
    box_term: BoxTerm = GIoU()
    class_weight: float = 1.0
    box_weight: float = 1.0

    _on_pairs = True

    def _listed_terms(self, step: Step) -> dict[str, Tensor]:
        assignment = step.assignment
        shown = Positives.matched(assignment, self.assigner.core(step.epoch).most_positives(step.priors.layout))
        (count,) = self._averaged(assignment.positive.sum(1).clamp(min=1).sum())
        classes = sigmoid_sums(self.class_term, step.logits, assignment, shown, shown.weight)
        return {
            "class": self.class_weight * classes.sum() / count,
            "box": self.box_weight * step.total(step.box_losses(self.box_term)) / count,
        }
