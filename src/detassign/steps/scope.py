"""Refuses a formula that reads what its step does not have. Kernels would read another pair's value, or none."""

from collections.abc import Iterable, Mapping

import torch

from detassign.backends.plan import SLOT, ZERO, Buffer, Overlaps, Scan, Slots, Source, Sweep
from detassign.formulas.expression import Expr, Value, constant, walk

_RANKED = "the value of a `top` exists only in the set that it returned; elsewhere, repeat the formula"


def truth(condition: Value) -> Expr:
    tested = constant(condition)
    if tested.dtype != torch.bool:
        raise TypeError("a condition must be true or false, not a number; compare it, as in `value > 0`")
    return tested


def check_indices(scan: Scan) -> None:
    source = scan.source
    if isinstance(source, Sweep):
        if _reads(scan.formulas(), "slot"):
            raise TypeError(_RANKED)
        if source.object is ZERO and _reads(scan.formulas(), "object"):
            raise TypeError("a formula for each prior cannot read an object; `pairs.covers_prior()` marks a set's")
        return
    window = list(source.formulas())
    if isinstance(source, Overlaps):
        if _reads(source.box, "object"):
            raise TypeError("the box of a prior, which is searched, cannot depend on the object")
        window = [source.active, source.first, source.end, *source.reach]
    if _reads(window, "prior"):
        raise TypeError("where an object looks, and its `limit`, cannot depend on the prior; test that with `where`")


def check_columns(source: Source, formulas: Iterable[Expr], rankings: Mapping[Buffer, Expr]) -> None:
    """`rankings` has, for each table with a column a slot, the formula by which its set finds a slot's prior."""
    own = source.prior if isinstance(source, Slots) else None
    for expr in walk(formulas, stop=lambda expr: "slot" not in expr.variables):
        if expr.op == "load" and expr.args[-1] is SLOT and rankings.get(expr.detail, own) is not own:
            raise TypeError(_RANKED)


def _reads(formulas: Iterable[Expr], index: str) -> bool:
    return any(index in formula.variables for formula in formulas)
