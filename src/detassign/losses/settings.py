"""Checks the settings of terms, coders and criteria against their annotations."""

import dataclasses
import math
from collections.abc import Sequence
from functools import cache
from numbers import Integral, Real
from types import UnionType
from typing import Any, ClassVar, Literal, Union, get_args, get_origin, get_type_hints

from detassign.steps.authoring import check_frozen


class Checked:
    """A dataclass whose numbers must be finite and not negative. Lists become tuples, so that it can be hashed."""

    def __post_init__(self) -> None:
        for name in self._kinds():
            object.__setattr__(self, name, self._checked(name, getattr(self, name)))

    def _kinds(self) -> dict[str, Any]:
        return _fields(type(self))  # type: ignore[arg-type]

    def _checked(self, name: str, value: Any) -> Any:
        value, kind = tuple(value) if isinstance(value, list) else value, self._kinds()[name]
        if not _fits(value, kind):
            raise ValueError(f"{type(self).__name__}: {name} is {value!r}; expected {_describe(kind)}")
        return value


class Traceable(Checked):
    """A term or a coder. Its formulas become kernels, which are kept for each distinct set of fields."""

    _twins: ClassVar[tuple[str, ...]] = ()  # Methods that state one formula.

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        own = vars(cls).keys()
        if "__init__" in own and "__slots__" not in own:  # For slots, dataclass makes the finished class again.
            raise TypeError(f"{cls.__name__} must declare its settings as fields of a @dataclass(frozen=True)")
        if "__call__" in own and Traceable not in cls.__bases__:
            raise TypeError(f"{cls.__name__} overrides __call__, which a criterion does not use; override its formula")
        if 0 < len(own & cls._twins) < len(cls._twins):
            raise TypeError(f"{cls.__name__} must override {' and '.join(cls._twins)} together")

    def __post_init__(self) -> None:
        check_frozen(self)
        super().__post_init__()


@cache
def _fields(kind: Any) -> dict[str, Any]:
    """Each field's annotation."""
    hints = get_type_hints(kind)
    return {field.name: hints[field.name] for field in dataclasses.fields(kind)}


def _fits(value: Any, kind: Any) -> bool:
    origin, parts = get_origin(kind), get_args(kind)
    if origin in (Union, UnionType):
        return any(_fits(value, part) for part in parts)
    if origin is Literal:
        return value in parts
    if origin is tuple:
        counted = isinstance(value, Sequence) and (len(value) > 0 if ... in parts else len(value) == len(parts))
        return counted and all(_fits(item, parts[0]) for item in value)
    if kind in (int, float):
        number = isinstance(value, Integral if kind is int else Real) and not isinstance(value, bool)
        return number and 0 <= value < math.inf
    return isinstance(value, kind)


def _describe(kind: Any) -> str:
    origin, parts = get_origin(kind), get_args(kind)
    if origin in (Union, UnionType):
        return " or ".join(map(_describe, parts))
    if origin is Literal:
        return " or ".join(map(repr, parts))
    if origin is tuple:
        return f"{'some' if ... in parts else len(parts)} numbers, each at least 0"
    plain = {
        int: "a whole number, at least 0",
        float: "a number, at least 0",
        bool: "True or False",
        type(None): "None",
    }
    return plain.get(kind, f"a {kind.__name__}")
