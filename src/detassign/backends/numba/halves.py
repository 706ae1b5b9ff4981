"""Reads and writes 16-bit floats as integers, and converts them by formula: not every CPU has the instructions."""

from dataclasses import replace

import torch

from detassign.backends.plan import Write
from detassign.formulas.expression import Expr, bitcast, select, substitute, walk

_HALVES = (torch.float16, torch.bfloat16)
_INFINITY = 0x7F800000


def decoded(root: Expr) -> Expr:
    widened = {}
    for load in walk([root]):
        if load.op == "load" and load.detail.dtype in _HALVES:
            bits = _as_integer(load)
            size = (bits & 0x7FFF) << 13
            finite = bitcast(bitcast(size) * 2.0**112)
            half = select(size < 0x0F800000, finite, size | _INFINITY) | (bits & -(2**31))
            widened[load] = bitcast(bits << 16 if load.detail.dtype == torch.bfloat16 else half)
    return substitute(root, widened) if widened else root


def encoded(write: Write) -> Write:
    """It rounds to the nearest, and to the even one from halfway."""
    if write.buffer.dtype not in _HALVES:
        return write
    bits = bitcast(write.value)
    size = bits & 0x7FFFFFFF
    if write.buffer.dtype == torch.bfloat16:
        short = _rounded(size, 16)
    else:
        subnormal = bitcast(bitcast(size) + 0.5) - 0x3F000000  # The sum's last place is the smallest half.
        normal = select(size < 0x47800000, _rounded(size - (112 << 23), 13), 0x7C00)
        short = select(size < 0x38800000, subnormal, normal)
    short = select(size > _INFINITY, 0x7FFF, short) | ((bits >> 16) & 0x8000)
    return replace(write, target=_as_integer(write.target), value=short)


def _rounded(size: Expr, dropped: int) -> Expr:
    return (size + ((1 << (dropped - 1)) - 1) + ((size >> dropped) & 1)) >> dropped


def _as_integer(load: Expr) -> Expr:
    bits: Expr = replace(load.detail, dtype=torch.int16)[load.args]
    return bits
