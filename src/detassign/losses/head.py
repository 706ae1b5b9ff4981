"""One head in one training step: what a criterion's terms are made from."""

from typing import NamedTuple

from torch import Tensor

from detassign.losses.coders import Coder
from detassign.losses.outputs import HeadOutputs
from detassign.rules.base import Rule
from detassign.structures.assignment import Assignment
from detassign.structures.grid import Grid
from detassign.structures.predictions import Predictions
from detassign.structures.priors import Priors


class Head(NamedTuple):
    """Its inputs have been checked, by the `rule` or by `from_assignment`.

    Attributes:
        outputs: Those that the criterion reads.
        classes: The logits again, with their background column.
    """

    priors: Grid | Priors
    assignment: Assignment
    outputs: HeadOutputs
    classes: Predictions
    coder: Coder
    rule: Rule | None
    epoch: float | None

    @property
    def images(self) -> int:
        return self.assignment.matched.shape[0]

    @property
    def first_class_row(self) -> int:
        """Where a head has a box for each class, the background may have one before them."""
        regression = self.outputs.regression
        return regression.shape[2] - self.classes.classes if regression.ndim == 4 else 0


class Terms(NamedTuple):
    """`values` has one number for each name."""

    names: tuple[str, ...]
    values: Tensor
