"""One object or none for each prior."""

from __future__ import annotations

from dataclasses import dataclass, replace

import torch

from detassign.backends.plan import OBJECT, Scan, Sweep, Write
from detassign.formulas import keys
from detassign.formulas.expression import Expr, Value, constant, substitute
from detassign.formulas.ops import maximum, where
from detassign.steps.pair import finite
from detassign.steps.reductions import Foldable
from detassign.steps.scene import Scene
from detassign.steps.scope import truth


@dataclass(frozen=True, eq=False)
class Matching(Foldable):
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

    def of_owner(self, value: Value) -> Expr:
        """`value` for the prior's owner, in place of the pair's object. Without an owner it means nothing."""
        return substitute(constant(value), {OBJECT: maximum(self.owner, 0)})

    def where(self, condition: Value) -> Matching:
        """Only the matches that meet `condition` now."""
        condition = truth(condition) & finite(condition)
        if "object" in condition.variables:  # It is tested on the matches alone: a batch may have no object to look up.
            passed = self.scene.prior_element(torch.int32)
            self.write(Write.of("set", passed, condition))
            condition = passed != 0
        return replace(self, owner=where(condition, self.owner, -1))

    def stored(self, value: Value) -> Expr:
        """`value`, computed once for each match. It is NaN where it reads a prediction that is not finite."""
        element = self.scene.prior_element(torch.float32)
        self.write(Write.of("set", element, where(finite(value), value, float("nan"))))
        return element

    def write(self, *writes: Write) -> None:
        self.scene.add(Scan(Sweep(self.owner >= 0, self.owner), writes))
