"""What one trial found for each object."""

from dataclasses import dataclass
from enum import IntEnum

import numpy as np

from detassign.audit.placing import Floats, Integers, Mask
from detassign.audit.trial import Trial


class Cause(IntEnum):
    """Why an object is lost. All but `NEGLIGIBLE` leave it without a positive."""

    NONE = 0
    DROPPED = 1
    NO_CANDIDATE = 2
    UNDER_THRESHOLD = 3
    NEIGHBOUR = 4
    IGNORE_REGION = 5
    NEGLIGIBLE = 6

    @property
    def key(self) -> str:
        """Its name in JSON and CSV."""
        return self.name.lower()

    @property
    def words(self) -> str:
        return _WORDS[self]


_WORDS = {
    Cause.NONE: "learnt",
    Cause.DROPPED: "dropped before assignment",
    Cause.NO_CANDIDATE: "no candidate",
    Cause.UNDER_THRESHOLD: "under the threshold",
    Cause.NEIGHBOUR: "lost to a neighbour",
    Cause.IGNORE_REGION: "in an ignore region",
    Cause.NEGLIGIBLE: "negligible target",
}
CAUSES = tuple(Cause)[1:]


@dataclass(frozen=True, eq=False, repr=False)
class Result:
    """One method at one stage of training. The arrays are NumPy's, with an entry for each of the `M` objects.

    Attributes:
        priors: The mean number of priors in an image.
        strides: Each level's stride; empty for proposals, which count as one level.
        level_positives: `[M, levels]`: how many priors of each level learn the object.
        level_weights: `[levels]`: the sum of the targets on each level.
        target: The best soft target among the object's positives; 1 if the rule has none, and 0 without a positive.
        weight: The sum of those targets.
        cause: A `Cause`.
        neighbour: The data set's row of the object that it was lost to, or -1.
    """

    trial: Trial
    priors: float
    strides: tuple[float, ...]
    level_positives: Integers
    level_weights: Floats
    target: Floats
    weight: Floats
    cause: Integers
    neighbour: Integers

    @property
    def method(self) -> str:
        return self.trial.method.name

    @property
    def predictions(self) -> str:
        """`"start"`, `"end"`, `"weights"` or `"none"`."""
        return self.trial.stage

    @property
    def augmented(self) -> bool:
        return self.trial.placed.scaling.scale_range is not None

    @property
    def name(self) -> str:
        return self.trial.name

    @property
    def rows(self) -> Integers:
        """Each object's row of the data set."""
        return self.trial.placed.rows

    @property
    def sides(self) -> Floats:
        """`[M, 2]`: width and height in the network's pixels."""
        return self.trial.placed.sides

    @property
    def positives(self) -> Integers:
        positives: Integers = np.einsum("ij->i", self.level_positives)
        return positives

    @property
    def lost(self) -> Mask:
        """Without a positive, or with a negligible target."""
        lost: Mask = self.cause != Cause.NONE
        return lost

    @property
    def lost_share(self) -> float:
        return float(self.lost.mean())

    def __repr__(self) -> str:
        return f"Result({self.name}: {int(self.lost.sum()):,} of {len(self.cause):,} objects lost)"
