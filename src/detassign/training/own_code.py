"""Tells whether a user has edited their rule, which its parameters do not show."""

import hashlib
import inspect
import re
import sys
from collections.abc import Iterator
from functools import partial
from types import FunctionType, ModuleType

from detassign.text import without_addresses

_LIBRARIES = sys.stdlib_module_names | {"detassign", "torch", "numpy"}


def fingerprint(rule: object) -> str | None:
    """Of the user's classes and functions in `rule`, and of all that they name; not of the rest of their files."""
    texts = list(_sources(rule, {}))
    return hashlib.sha256("\n".join(texts).encode()).hexdigest()[:8] if texts else None


def _sources(value: object, seen: dict[int, object]) -> Iterator[str]:
    if id(value) in seen:
        return
    seen[id(value)] = value
    parts: list[object] = []
    if isinstance(value, type | FunctionType | ModuleType):
        home = inspect.getmodule(value)
        if home is None or home.__name__.partition(".")[0] in _LIBRARIES:
            return
        try:
            yield (source := inspect.getsource(value))
        except (OSError, TypeError):  # It is compiled, or was generated.
            return
        parts = [vars(home)[name] for name in re.findall(r"\w+", source) if name in vars(home)]
        if isinstance(value, FunctionType):
            parts += inspect.getclosurevars(value).nonlocals.values()
        yield from (
            without_addresses(part) for part in parts if isinstance(part, int | float | str | tuple | list | dict)
        )
    elif isinstance(value, partial):
        parts = [value.func]
    elif hasattr(value, "__dataclass_fields__"):
        parts = [*type(value).__mro__, *(getattr(value, name) for name in value.__dataclass_fields__)]
    for part in parts:
        yield from _sources(part, seen)
