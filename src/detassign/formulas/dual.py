"""Differentiates a formula while it is traced: each value carries its slopes with respect to the chosen inputs."""

from __future__ import annotations

from collections.abc import Mapping

import torch

from detassign.formulas.expression import Expr, Value, cast, constant, select


class Dual:
    """An expression and its `slopes`, by input. Inputs that it does not depend on are left out."""

    __slots__ = ("slopes", "value")

    def __init__(self, value: Expr, slopes: Mapping[int, Expr]) -> None:
        self.value, self.slopes = value, slopes

    @classmethod
    def input(cls, value: Expr, number: int) -> Dual:
        return cls(value, {number: constant(1.0)})

    @classmethod
    def of(cls, value: Value) -> Dual:
        return value if isinstance(value, Dual) else cls(cast(value, torch.float32), {})

    def slope(self, number: int) -> Expr:
        return self.slopes.get(number, constant(0.0))

    def chained(self, value: Expr, slope: Value) -> Dual:
        """A function of this number, from its `value` and `slope` here."""
        return Dual(value, {number: inner * slope for number, inner in self.slopes.items()})

    def chosen_over(self, otherwise: Dual, condition: Expr) -> Dual:
        slopes = {
            n: select(condition, self.slope(n), otherwise.slope(n)) for n in sorted({*self.slopes, *otherwise.slopes})
        }
        return Dual(select(condition, self.value, otherwise.value), slopes)

    def _combined(self, value: Expr, own_slope: Value, other: Dual, other_slope: Value) -> Dual:
        slopes = dict(self.chained(value, own_slope).slopes)
        for number, slope in other.chained(value, other_slope).slopes.items():
            slopes[number] = slopes[number] + slope if number in slopes else slope
        return Dual(value, slopes)

    def __add__(self, other: Value) -> Dual:
        other = Dual.of(other)
        return self._combined(self.value + other.value, 1.0, other, 1.0)

    def __sub__(self, other: Value) -> Dual:
        other = Dual.of(other)
        return self._combined(self.value - other.value, 1.0, other, -1.0)

    def __mul__(self, other: Value) -> Dual:
        other = Dual.of(other)
        return self._combined(self.value * other.value, other.value, other, self.value)

    def __truediv__(self, other: Value) -> Dual:
        other = Dual.of(other)
        ratio, inverse = self.value / other.value, 1 / other.value
        return self._combined(ratio, inverse, other, -ratio * inverse)

    def __rsub__(self, other: Value) -> Dual:
        return Dual.of(other) - self

    def __rtruediv__(self, other: Value) -> Dual:
        return Dual.of(other) / self

    def __neg__(self) -> Dual:
        return self * -1

    def __abs__(self) -> Dual:
        return self.chained(abs(self.value), select(self.value < 0, -1.0, self.value > 0))

    def __pow__(self, exponent: float) -> Dual:
        if exponent == 0:
            return Dual.of(1.0)
        # At 0 a root's slope is infinite, and would turn a factor of 0 into NaN.
        slope = self.value ** (exponent - 1) * exponent
        return self.chained(self.value**exponent, select(self.value == 0, 0.0, slope) if exponent < 1 else slope)

    def __lt__(self, other: Value) -> Expr:
        return self.value < Dual.of(other).value

    def __le__(self, other: Value) -> Expr:
        return self.value <= Dual.of(other).value

    def __gt__(self, other: Value) -> Expr:
        return self.value > Dual.of(other).value

    def __ge__(self, other: Value) -> Expr:
        return self.value >= Dual.of(other).value

    __radd__, __rmul__ = __add__, __mul__
