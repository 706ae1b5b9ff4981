"""Errors for the author of a rule."""

import traceback
from inspect import isfunction
from pathlib import Path

import numpy as np
import torch

from detassign.formulas import ops

_LIBRARIES = tuple(str(Path(file).parent) for file in (str(Path(ops.__file__).parent), torch.__file__, np.__file__))


class FormulaError(TypeError):
    """A recipe does something that cannot become a kernel."""


def explained(error: Exception) -> FormulaError:
    """`error`, with the author's own line that led to it."""
    frames = traceback.extract_tb(error.__traceback__)
    frame = next((frame for frame in reversed(frames) if not frame.filename.startswith(_LIBRARIES)), frames[-1])
    functions = sorted(
        name
        for name, value in vars(ops).items()
        if isfunction(value) and value.__module__ == ops.__name__ and name[0] != "_"
    )
    return FormulaError(
        f"{frame.filename}, line {frame.lineno}, cannot be compiled: {error}\n    {frame.line}\n"
        "A formula may use Python numbers, + - * /, ** with a number, abs, comparisons, & | ~, "
        f"and these from detassign.recipes: {', '.join(functions)}"
    )


def check_frozen(rule: object) -> None:
    """A plan is kept for each distinct rule, so one that could change would go on running its old self."""
    if torch.compiler.is_compiling() or isinstance(rule, torch.nn.Module):
        return
    parameters = vars(type(rule)).get("__dataclass_params__")
    if parameters is None or not parameters.frozen:
        raise TypeError(f"{type(rule).__name__} must be marked @dataclass(frozen=True)")


def check_hashable(rule: object) -> None:
    """Its plan is looked up by its fields."""
    for name, value in getattr(rule, "__dict__", {}).items():
        try:
            hash(value)
        except TypeError:
            raise TypeError(f"{type(rule).__name__}: {name} is {value!r}, which can change; use a tuple") from None
