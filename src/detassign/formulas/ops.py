"""The operations that a formula may use besides arithmetic, comparisons, `abs`, `**`, `&`, `|` and `~`.

Each takes tensors or expressions. `minimum`, `maximum` and `clamp` pass on a NaN in their first argument.
"""

from collections.abc import Callable

import torch

from detassign.formulas import elementary
from detassign.formulas.dual import Dual
from detassign.formulas.expression import Expr, Value, cast, select


def _traced(*values: Value) -> bool:
    return not any(isinstance(value, torch.Tensor) for value in values)


def _unary(
    x: Value,
    traced: Callable[[Expr], Expr],
    eager: Callable[[torch.Tensor], torch.Tensor],
    slope: Callable[[Expr, Expr], Value] | None = None,
) -> Value:
    """`slope` takes the argument and the result. Without one, no gradient flows."""
    if not _traced(x):
        return eager(x)
    if not isinstance(x, Dual):
        return traced(cast(x, torch.float32))
    result = traced(x.value)
    return result if slope is None else x.chained(result, slope(x.value, result))


def where(condition: Value, chosen: Value, otherwise: Value) -> Value:
    if isinstance(chosen, Dual) or isinstance(otherwise, Dual):
        return Dual.of(chosen).chosen_over(Dual.of(otherwise), condition)
    choose: Callable[..., Value] = select if _traced(condition, chosen, otherwise) else torch.where
    return choose(condition, chosen, otherwise)


def minimum(a: Value, b: Value) -> Value:
    if _traced(a, b):
        return where(b < a, b, a)
    return torch.minimum(a, b) if isinstance(b, torch.Tensor) else a.clamp(max=b)


def maximum(a: Value, b: Value) -> Value:
    if _traced(a, b):
        return where(a < b, b, a)
    return torch.maximum(a, b) if isinstance(b, torch.Tensor) else a.clamp(min=b)


def clamp(x: Value, low: Value, high: Value) -> Value:
    return minimum(maximum(x, low), high)


def sqrt(x: Value) -> Value:
    return _unary(x, elementary.sqrt, torch.sqrt, lambda _, root: 0.5 / root)


def exp(x: Value) -> Value:
    return _unary(x, elementary.exp, torch.exp, lambda _, power: power)


def log(x: Value) -> Value:
    return _unary(x, elementary.log, torch.log, lambda value, _: 1 / value)


def atan(x: Value) -> Value:
    return _unary(x, elementary.atan, torch.atan, lambda value, _: 1 / (1 + value * value))


def sin(x: Value) -> Value:
    return _unary(x, elementary.sin, torch.sin, lambda angle, _: cos(angle))


def cos(x: Value) -> Value:
    return _unary(x, lambda angle: elementary.sin(angle, 1), torch.cos, lambda angle, _: -sin(angle))


def floor(x: Value) -> Value:
    return _unary(x, elementary.floor, torch.floor)


def ceil(x: Value) -> Value:
    return -floor(-x)


def round_to_even(x: Value) -> Value:
    """The nearest integer; the even one from halfway."""

    def traced(value: Expr) -> Value:
        nearest = floor(value + 0.5)
        return where(nearest - value == 0.5, 2 * floor(nearest / 2), nearest)

    return _unary(x, traced, torch.round)


def sigmoid(x: Value) -> Value:
    def traced(logit: Expr) -> Expr:
        small = elementary.exp(-abs(logit))  # The same as in `softplus`, so a loss computes it once.
        return select(logit < 0, small, 1.0) / (1 + small)

    return _unary(x, traced, torch.sigmoid, lambda _, p: p * (1 - p))


def is_finite(x: Value) -> Value:
    return _unary(x, lambda value: value - value == 0, torch.isfinite)


def stop_gradient(x: Value) -> Value:
    return _unary(x, lambda value: value, torch.Tensor.detach)


def to_index(x: Value, low: Value, high: Value) -> Value:
    """`x` rounded down, as an integer within `low..high`. NaN gives `low`, so the result is always safe to look up."""
    bounded = floor(minimum(where(x > low, x, low), high))
    return cast(bounded, torch.int32) if _traced(bounded) else bounded.long()


def softplus(x: Value) -> Value:
    """ln(1 + e^x), which is the cross-entropy of a logit `x` against 0."""

    def traced(logit: Expr) -> Value:
        return maximum(logit, 0) + elementary.log1p(exp(-abs(logit)))

    return _unary(x, traced, torch.nn.functional.softplus, lambda logit, _: sigmoid(logit))
