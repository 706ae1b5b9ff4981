"""exp, log, sin, atan and powers of an expression, from arithmetic alone.

Each platform's own functions round differently, and would break near-ties differently. These series give the same bits
on every backend, are within three units in the last place, and vectorise on a CPU.
"""

import math
from collections.abc import Sequence

import torch

from detassign.formulas.expression import Expr, bitcast, cast, constant, node, select

# ln 2 in two parts. The first has few bits, so its product with an exponent is exact.
_LN2_HIGH = 355 / 512
_LN2_LOW = math.log(2) - _LN2_HIGH
_QUARTER_HIGH = 3217 / 2048  # A quarter turn, likewise.
_QUARTER_LOW = math.pi / 2 - _QUARTER_HIGH
_ROUNDER = 1.5 * 2**23  # Adding it leaves the nearest integer in the low bits.
_ROUNDER_BITS = 0x4B400000
_ROOT_HALF_BITS = 0x3F3504F3


def _series(x: Expr, coefficients: Sequence[float]) -> Expr:
    total = constant(coefficients[-1])
    for coefficient in reversed(coefficients[:-1]):
        total = total * x + coefficient
    return total


def _power_of_two(exponent: Expr) -> Expr:
    return bitcast((exponent + 127) << 23)


def exp(x: Expr) -> Expr:
    x = select(x < -104.0, -104.0, select(x > 89.0, 89.0, x))
    shifted = x * (1 / math.log(2)) + _ROUNDER
    doublings = shifted - _ROUNDER
    rest = x - doublings * _LN2_HIGH - doublings * _LN2_LOW
    whole = bitcast(shifted) - _ROUNDER_BITS
    # Two factors, since one alone could leave float32's range while the result does not.
    half = whole >> 1
    return _series(rest, [1 / math.factorial(n) for n in range(8)]) * _power_of_two(half) * _power_of_two(whole - half)


def log(x: Expr) -> Expr:
    subnormal = x < 2.0**-126
    bits = bitcast(select(subnormal, x * 2.0**24, x))
    doublings = (bits - _ROOT_HALF_BITS) >> 23
    mantissa = bitcast(bits - (doublings << 23))
    exponent = doublings - select(subnormal, 24.0, 0.0)
    ratio = (mantissa - 1) / (mantissa + 1)
    value = ratio * _series(ratio * ratio, [2 / n for n in (1, 3, 5, 7, 9)]) + exponent * _LN2_LOW
    value = select(x < math.inf, value + exponent * _LN2_HIGH, x)
    return select(x > 0, value, select(x == 0, -math.inf, math.nan))


def log1p(x: Expr) -> Expr:
    """ln(1 + x) for `x` from 0 to 1, with all the digits of a small one."""
    ratio = x / (x + 2)
    return ratio * _series(ratio * ratio, [2 / n for n in range(1, 15, 2)])


def atan(x: Expr) -> Expr:
    size = abs(x)
    steep, middle = size > math.tan(3 * math.pi / 8), size > math.tan(math.pi / 8)
    rest = select(steep, -1.0, select(middle, size - 1, size)) / select(steep, size, select(middle, size + 1, 1.0))
    start = select(steep, math.pi / 2, select(middle, math.pi / 4, 0.0))
    angle = start + rest * _series(rest * rest, [(-1) ** n / (2 * n + 1) for n in range(8)])
    return select(x < 0, -angle, angle)


def sin(x: Expr, quarters_ahead: int = 0) -> Expr:
    """Accurate for angles up to some thousands. One quarter turn ahead, it is the cosine."""
    shifted = x * (2 / math.pi) + _ROUNDER
    quarters = shifted - _ROUNDER
    rest = x - quarters * _QUARTER_HIGH - quarters * _QUARTER_LOW
    sine = rest * _series(rest * rest, [(-1) ** n / math.factorial(2 * n + 1) for n in range(5)])
    cosine = _series(rest * rest, [(-1) ** n / math.factorial(2 * n) for n in range(6)])
    quadrant = bitcast(shifted) + quarters_ahead
    return select((quadrant & 1) == 0, sine, cosine) * select((quadrant & 2) == 0, 1.0, -1.0)


def sqrt(x: Expr) -> Expr:
    return node("sqrt", torch.float32, x)


def floor(x: Expr) -> Expr:
    return node("floor", torch.float32, x)


def power(x: Expr, exponent: float) -> Expr:
    if not isinstance(exponent, int | float):
        raise TypeError("an exponent must be a Python number; for a pair's value, write exp(b * log(a))")
    x = cast(x, torch.float32)
    if exponent == 0:
        return constant(1.0)
    if exponent < 0:
        return 1 / power(x, -exponent)
    if exponent == 1:
        return x
    if exponent == 0.5:
        return sqrt(x)
    if exponent % 0.5:
        return exp(log(x) * exponent)
    return power(x, exponent - 1) * x if exponent % 2 else power(x * x, exponent / 2)
