"""Tells whether a user has edited their rule, which its parameters do not show."""

import hashlib
import inspect
import re
import sysconfig
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from types import FunctionType, MethodType, ModuleType

from torch import Tensor, nn

from detassign.rules.base import Rule, innermost

_INSTALLED = [Path(sysconfig.get_path(name)) for name in ("stdlib", "purelib", "platlib")]
_PLAIN = int | float | str


def fingerprint(rule: Rule) -> str | None:
    """Of the user's classes and functions in `rule`, and of all that they name; not of the rest of their files."""
    texts = list(_Walk(rule).texts(rule))
    return hashlib.sha256("\n".join(texts).encode()).hexdigest()[:8] if texts else None


class _Walk:
    def __init__(self, rule: Rule) -> None:
        self._packages = {type(each).__module__.partition(".")[0] for each in (rule, innermost(rule))}
        self._seen: dict[int, object] = {}

    def texts(self, value: object, is_named: bool = False) -> Iterator[str]:
        """Values count where code names them. A rule's own parameters are compared already."""
        if isinstance(value, _PLAIN | Tensor):
            yield from [repr(value.tolist() if isinstance(value, Tensor) else value)] if is_named else []
        elif id(value) not in self._seen:
            self._seen[id(value)] = value
            if isinstance(value, type | FunctionType | ModuleType):
                yield from self._code(value)
            for part in _parts(value):
                yield from self.texts(part, is_named)

    def _code(self, code: type | FunctionType | ModuleType) -> Iterator[str]:
        home = inspect.getmodule(code)
        if home is None or not self._is_users(home):
            return
        with suppress(OSError, TypeError):  # It may be compiled, or generated.
            yield (source := inspect.getsource(code))
            named = [vars(home)[name] for name in re.findall(r"\w+", source) if name in vars(home)]
            methods = [part for part in vars(code).values() if isinstance(part, FunctionType)]
            for function in [code] if isinstance(code, FunctionType) else methods:
                for cell in function.__closure__ or ():
                    with suppress(ValueError):  # It is empty.
                        named.append(cell.cell_contents)
            for part in named:
                yield from self.texts(part, is_named=True)

    def _is_users(self, module: ModuleType) -> bool:
        package, file = module.__name__.partition(".")[0], getattr(module, "__file__", None)
        is_installed = file is None or any(Path(file).is_relative_to(folder) for folder in _INSTALLED)
        return package != "detassign" and (package in self._packages or not is_installed)


def _parts(value: object) -> Sequence[object]:
    if isinstance(value, type | ModuleType):
        return list(getattr(value, "__bases__", ()))
    if isinstance(value, dict):
        return [*value, *value.values()]
    if isinstance(value, set | frozenset):
        return sorted(part for part in map(repr, value) if " at 0x" not in part)
    if isinstance(value, tuple | list):
        return list(value)
    if isinstance(value, partial):
        return [value.func, value.args, value.keywords]
    if isinstance(value, MethodType):
        return [value.__self__]
    layers = [type(layer) for layer in value.modules()] if isinstance(value, nn.Module) else []
    fields = [getattr(value, name, None) for name in (*getattr(value, "__dataclass_fields__", ()), "__wrapped__")]
    return [type(value), *layers, *fields]
