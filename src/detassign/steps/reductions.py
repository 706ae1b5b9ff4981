"""Maxima, sums and counts for each object, over a set of pairs or over a matching."""

from abc import ABC, abstractmethod

import torch

from detassign.backends.plan import OBJECT, TRUE, Fold, Write
from detassign.formulas import keys
from detassign.formulas.expression import Expr, Value, cast, constant
from detassign.formulas.ops import clamp, maximum, where
from detassign.steps.pair import finite
from detassign.steps.scene import Scene

_LARGEST_TERM = 1 << 16  # Terms are then added in steps of 2^-16.


def sound(value: Value) -> Expr:
    """Whether `value` is a number, and comes from finite predictions."""
    value = constant(value)
    return finite(value) & (value == value if value.dtype == torch.float32 and value.op != "constant" else TRUE)


class Foldable(ABC):
    """Pairs to fold over. With `per_level`, a result is the object's on the level of the pair that reads it."""

    scene: Scene

    @abstractmethod
    def write(self, *writes: Write) -> None:
        """Applies `writes` to each pair."""

    def max(self, value: Value) -> Expr:
        """Each object's largest `value`, or 0 if it has no pair."""
        return keys.value(self._fold("max", where(sound(value), keys.pack(value), 0), per_level=False))

    def fold_key(self, key: Expr) -> Expr:
        """Each object's largest `key`, or 0."""
        return self._fold("max", key, per_level=False)

    def count(self, per_level: bool = False) -> Expr:
        """How many pairs each object has."""
        return cast(self._fold("add", 1, per_level), torch.int32)

    def sum(self, value: Value, at_most: float) -> Expr:
        """Each object's sum of `value`, whose size is cut to `at_most`.

        The bound lets the terms be added as integers, which gives the same bits in any order.
        """
        total, scale = self._scaled_sum(value, at_most, per_level=False)
        return cast(total, torch.float32) * (1 / scale)

    def mean(self, value: Value, at_most: float, count: Expr, per_level: bool = False) -> Expr:
        """Each object's mean of `value` over its `count` pairs, rounded once: equal values are their own mean."""
        total, scale = self._scaled_sum(value, at_most, per_level)
        count = constant(maximum(count, 1))
        rough = total / count
        return (rough + (total - cast(rough, torch.int64) * count) / count) * (1 / scale)

    def _most_pairs(self) -> int:
        return 1 << keys.INDEX_BITS

    def _scaled_sum(self, value: Value, at_most: float, per_level: bool) -> tuple[Expr, float]:
        if not 0 < at_most <= _LARGEST_TERM:
            raise ValueError(
                f"at_most is {at_most!r}; expected one term's largest size, above 0 and up to {_LARGEST_TERM}"
            )
        scale = 2.0 ** (62 - int(self._most_pairs() * max(at_most, 1)).bit_length())
        return self._fold("add", where(sound(value), clamp(value, -at_most, at_most) * scale, 0.0), per_level), scale

    def _fold(self, fold: Fold, value: Value, per_level: bool) -> Expr:
        pair = self.scene.pair
        totals = self.scene.scratch(torch.int64, "object", pair.levels if per_level else 1)
        total = totals[OBJECT, pair.level if per_level else 0]
        self.write(Write.of(fold, total, value))
        return total
