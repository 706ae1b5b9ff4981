"""One object or none for each prior."""

from __future__ import annotations

from dataclasses import dataclass, replace

from detassign.backends.plan import OBJECT, Scan, Sweep, Write
from detassign.formulas import keys
from detassign.formulas.expression import Expr, Value, constant, substitute
from detassign.formulas.ops import maximum, where
from detassign.steps.reductions import largest
from detassign.steps.scene import Scene


@dataclass(frozen=True, eq=False)
class Matching:
    """The outcome of a dispute.

    Attributes:
        owner: The prior's object, or -1.
        value: The value by which it won, or 0.
    """

    scene: Scene
    owner: Expr
    value: Expr

    @classmethod
    def from_key(cls, scene: Scene, key: Expr) -> Matching:
        return cls(scene, keys.index(key), keys.value(key))

    @property
    def holds(self) -> Expr:
        """Whether the pair's object is the owner of its prior."""
        return self.owner == OBJECT

    def where(self, condition: Value) -> Matching:
        """Only the matches that meet `condition`."""
        condition = substitute(constant(condition), {OBJECT: maximum(self.owner, 0)})
        return replace(self, owner=where(condition, self.owner, -1))

    def max(self, value: Value) -> Expr:
        """Each object's largest `value` over the priors that it holds, or 0."""
        write, result = largest(self.scene, value)
        self.write(write)
        return result

    def write(self, *writes: Write) -> None:
        self.scene.add(Scan(Sweep(self.owner >= 0, self.owner), writes))
