"""What folding over a set of pairs and over a matching have in common."""

import torch

from detassign.backends.plan import OBJECT, TRUE, Write
from detassign.formulas import keys
from detassign.formulas.expression import Expr, Value, constant
from detassign.formulas.ops import where
from detassign.steps.pair import finite
from detassign.steps.scene import Scene


def sound(value: Value) -> Expr:
    """Whether `value` is a number, and comes from finite predictions."""
    value = constant(value)
    return finite(value) & (value == value if value.dtype == torch.float32 and value.op != "constant" else TRUE)


def largest(scene: Scene, value: Value) -> tuple[Write, Expr]:
    """The write that keeps each object's largest `value`, and the formula that reads it back."""
    key = scene.scratch(torch.int64, "object")[OBJECT, 0]
    return Write.of("max", key, where(sound(value), keys.pack(value), 0)), keys.value(key)
