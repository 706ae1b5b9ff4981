"""A pair's rank as one positive int64, so that comparing two pairs, ties included, is comparing two integers.

From the top: two bits of tier, 32 of value, 29 of index. A lower tier wins, then a higher value, then a lower index.
Zero is below every key, and stands for none.
"""

import torch

from detassign.formulas.expression import Expr, Value, bitcast, cast, select

TIERS = 4
INDEX_BITS = 29
_LAST_INDEX = (1 << INDEX_BITS) - 1


def _ordered(bits: Expr) -> Expr:
    """Turns a float's bits into an integer that sorts as the float does, and back."""
    return bits ^ ((bits >> 31) & 0x7FFFFFFF)


def pack(value: Value, index: Value = 0, tier: int = 0) -> Expr:
    """`value` must not be NaN."""
    value = cast(value, torch.float32)
    ordered = cast(_ordered(bitcast(select(value == 0, 0.0, value))), torch.int64)  # The two zeros are a tie.
    return (ordered << INDEX_BITS) + (lowest(tier) + (1 << (31 + INDEX_BITS)) + _LAST_INDEX) - cast(index, torch.int64)


def lowest(tier: int) -> int:
    """Keys of this tier and the better ones are above this number; all others are below."""
    return (TIERS - 1 - tier) << (32 + INDEX_BITS)


def value(key: Expr) -> Expr:
    """The packed value, or 0 where there is no key."""
    return select(key == 0, 0.0, bitcast(_ordered(cast(key >> INDEX_BITS, torch.int32) ^ -(2**31))))


def index(key: Expr) -> Expr:
    """The packed index, or -1 where there is no key."""
    return select(key == 0, -1, ~cast(key, torch.int32) & _LAST_INDEX)
