"""The symbolic value that a formula is traced with, and the graph that tracing leaves behind."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Mapping
from numbers import Integral, Real
from typing import Any, NoReturn
from weakref import WeakValueDictionary

import torch

# A tensor, an expression or a number. The three share their operators, but no type that a checker could follow.
type Value = Any

_WIDTH = {torch.bool: 0, torch.int32: 1, torch.int64: 2, torch.float32: 3}
_COMPARISONS = ("lt", "le", "eq")
_interned: WeakValueDictionary[Hashable, Expr] = WeakValueDictionary()


class Expr:
    """One number or truth value for each pair. Equal expressions are one object, so they are computed once.

    `detail` is a constant's value, a variable's name, or the buffer that a load reads.
    `variables` names the variables that the value depends on.
    """

    __slots__ = ("__weakref__", "args", "detail", "dtype", "op", "variables")

    def __init__(self, op: str, dtype: torch.dtype, args: tuple[Expr, ...], detail: Any) -> None:
        self.op, self.dtype, self.args, self.detail = op, dtype, args, detail
        self.variables: frozenset[str] = frozenset([detail] if op == "variable" else []).union(
            *(arg.variables for arg in args)
        )
        if op in CLASS_FOLDS:
            self.variables -= {"channel"}

    def __bool__(self) -> NoReturn:
        raise TypeError("a formula cannot branch on a pair's value: use where(), &, | and ~ for if, and, or and not")

    def __repr__(self) -> str:
        return f"Expr({self.op}, {self.dtype})"

    __hash__ = object.__hash__

    def __add__(self, other: Value) -> Expr:
        return _binary("add", self, other)

    def __sub__(self, other: Value) -> Expr:
        return _binary("sub", self, other)

    def __rsub__(self, other: Value) -> Expr:
        return _binary("sub", other, self)

    def __mul__(self, other: Value) -> Expr:
        return _binary("mul", self, other)

    def __truediv__(self, other: Value) -> Expr:
        if isinstance(other, int | float) and other in (2, 4):
            return self * (1 / other)  # Exact, and cheaper.
        return _binary("div", cast(self, torch.float32), other)

    def __rtruediv__(self, other: Value) -> Expr:
        return cast(other, torch.float32) / self

    def __neg__(self) -> Expr:
        return self * -1

    def __abs__(self) -> Expr:
        return select(self < 0, -self, self)

    def __pow__(self, exponent: float) -> Expr:
        from detassign.formulas.elementary import power

        return power(self, exponent)

    def __and__(self, other: Value) -> Expr:
        return _binary("and", self, other)

    def __or__(self, other: Value) -> Expr:
        return _binary("or", self, other)

    def __xor__(self, other: Value) -> Expr:
        return _binary("xor", self, other)

    def __invert__(self) -> Expr:
        if self.dtype != torch.bool:
            return self ^ -1
        return constant(not self.detail) if self.op == "constant" else self ^ True

    def __lshift__(self, bits: int) -> Expr:
        return _binary("shl", self, bits)

    def __rshift__(self, bits: int) -> Expr:
        return _binary("shr", self, bits)

    def __lt__(self, other: Value) -> Expr:
        return _binary("lt", self, other)

    def __le__(self, other: Value) -> Expr:
        return _binary("le", self, other)

    def __gt__(self, other: Value) -> Expr:
        return _binary("lt", other, self)

    def __ge__(self, other: Value) -> Expr:
        return _binary("le", other, self)

    def __eq__(self, other: Value) -> Expr:  # type: ignore[override]
        return _binary("eq", self, other)

    def __ne__(self, other: Value) -> Expr:  # type: ignore[override]
        return ~_binary("eq", self, other)

    __radd__, __rmul__, __rand__, __ror__ = __add__, __mul__, __and__, __or__


# These run their argument over the variable "channel", in order, from the given start.
CLASS_FOLDS = {"class_sum": 0.0, "class_max": -float("inf")}


def node(op: str, dtype: torch.dtype, *args: Expr, detail: Any = None) -> Expr:
    """The one expression with these parts."""
    key = (op, dtype, detail, *map(id, args))
    found = _interned.get(key)
    if found is None:
        found = _interned[key] = Expr(op, dtype, args, detail)
    return found


def variable(name: str) -> Expr:
    """An index or a size, which the backend supplies."""
    return node("variable", torch.int32, detail=name)


def constant(value: Value) -> Expr:
    """`value` as an expression."""
    return cast(value, _dtype_of(value))


def cast(value: Value, dtype: torch.dtype) -> Expr:
    """`value` in another type. A float must fit the integer type that it is cast to."""
    if not isinstance(value, Expr):
        if dtype == torch.float32:
            return node("constant", dtype, detail=torch.tensor(value, dtype=dtype, device="cpu").item() + 0.0)
        return node("constant", dtype, detail=bool(value) if dtype == torch.bool else int(value))
    if value.dtype == dtype:
        return value
    if value.op == "constant":
        return cast(value.detail, dtype)
    return value != 0 if dtype == torch.bool else node("cast", dtype, value)


def bitcast(value: Expr) -> Expr:
    """The bits of a float32 as an int32, or the reverse."""
    return node("bitcast", torch.int32 if value.dtype == torch.float32 else torch.float32, value)


def select(condition: Value, chosen: Value, otherwise: Value) -> Expr:
    """`chosen` where `condition` holds, else `otherwise`."""
    condition = cast(condition, torch.bool)
    chosen, otherwise = _promote(chosen, otherwise)
    if condition.op == "constant":
        return constant(chosen if condition.detail else otherwise)
    return node("select", chosen.dtype, condition, chosen, otherwise)


def _dtype_of(value: Value) -> torch.dtype:
    if isinstance(value, Expr):
        return value.dtype
    if isinstance(value, bool):
        return torch.bool
    if isinstance(value, int | Integral):
        return torch.int32 if -(2**31) <= int(value) < 2**31 else torch.int64
    if isinstance(value, float | Real):
        return torch.float32
    raise TypeError(f"a formula works on a pair's values and on Python numbers, not on {type(value).__name__}")


def _promote(a: Value, b: Value, least: torch.dtype = torch.bool) -> tuple[Expr, Expr]:
    dtype = max(_dtype_of(a), _dtype_of(b), least, key=_WIDTH.__getitem__)
    return cast(a, dtype), cast(b, dtype)


def _binary(op: str, left: Value, right: Value) -> Expr:
    if hasattr(left, "slopes") or hasattr(right, "slopes"):
        return NotImplemented  # type: ignore[no-any-return]  # A dual number handles both.
    a, b = _promote(left, right, torch.bool if op in ("and", "or", "xor") else torch.int32)
    if a.dtype == torch.float32 and op in ("and", "or", "xor"):
        raise TypeError("&, | and ~ take conditions, not floats; put each comparison in brackets")
    if a.dtype == torch.bool and op != "xor":
        for known, other in ((a, b), (b, a)):
            if known.op == "constant":
                return other if known.detail == (op == "and") else known
    if b.op == "constant" and b.detail == {"add": 0, "sub": 0, "mul": 1}.get(op):
        return a
    return node(op, torch.bool if op in _COMPARISONS else a.dtype, a, b)


def walk(roots: Iterable[Expr], stop: Callable[[Expr], bool] = lambda _: False) -> list[Expr]:
    """Each expression under `roots` once, after its arguments. What `stop` accepts is listed but not entered."""
    seen: dict[Expr, None] = {}

    def visit(expr: Expr) -> None:
        if expr not in seen:
            for arg in () if stop(expr) else expr.args:
                visit(arg)
            seen[expr] = None

    for root in roots:
        visit(root)
    return list(seen)


def same_for_all_classes(roots: Iterable[Expr]) -> list[Expr]:
    """The largest parts of `roots` that a loop over the classes need not repeat."""
    parts = walk(roots, stop=lambda expr: "channel" not in expr.variables)
    return [part for part in parts if "channel" not in part.variables]


def substitute(root: Expr, replacements: Mapping[Expr, Expr]) -> Expr:
    """`root` with some of its parts replaced."""
    new = dict(replacements)
    for expr in walk([root], stop=replacements.__contains__):
        if expr not in new:
            new[expr] = node(expr.op, expr.dtype, *(new[arg] for arg in expr.args), detail=expr.detail)
    return new[root]
