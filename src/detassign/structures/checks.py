"""Checks of shapes, types and settings, which fail at once and say what was expected."""

import math
from collections.abc import Sequence
from numbers import Integral, Real
from typing import Any

import torch
from torch import Tensor

FLOATS = (torch.float32, torch.float16, torch.bfloat16, torch.float64)
INTEGERS = (torch.int64, torch.int32, torch.int16, torch.int8, torch.uint8)
BOOLEAN = (torch.bool,)


def check_tensor(
    name: str, tensor: Tensor, shape: Sequence[int | str], dtypes: Sequence[torch.dtype], beside: Tensor | None = None
) -> None:
    """A letter in `shape` stands for any size. `beside` is a tensor whose device this one must share."""
    if not isinstance(tensor, Tensor):
        raise TypeError(f"{name} must be a tensor, not {type(tensor).__name__}")
    actual = tensor.shape
    wrong = len(actual) != len(shape)
    for found, expected in zip(actual, shape, strict=False):
        wrong = wrong or not (isinstance(expected, str) or found == expected)
    if wrong:
        raise ValueError(f"{name} has shape {list(actual)}; expected [{', '.join(map(str, shape))}]")
    if tensor.dtype not in dtypes:
        raise ValueError(f"{name} has dtype {tensor.dtype}; expected {' or '.join(map(str, dtypes))}")
    if beside is not None and tensor.device != beside.device:
        raise ValueError(f"{name} is on device {tensor.device}; expected {beside.device}, as the other inputs")


def positive_pair(name: str, value: Any) -> tuple[float, float]:
    """Two positive numbers, from two or from one."""
    parts = value.tolist() if hasattr(value, "tolist") else value
    parts = parts if isinstance(parts, Sequence) else (parts, parts)
    parts = [part.tolist() if hasattr(part, "tolist") else part for part in parts]
    if len(parts) != 2 or not all(isinstance(part, int | float) and 0 < part < math.inf for part in parts):
        raise ValueError(f"{name} is {value!r}; expected a positive number, or two")
    return float(parts[0]), float(parts[1])


def whole_pair(name: str, value: Any) -> tuple[int, int]:
    first, second = positive_pair(name, value)
    if first % 1 or second % 1:
        raise ValueError(f"{name} is {value!r}; expected whole numbers")
    return int(first), int(second)


def widened(tensor: Tensor) -> Tensor:
    """In float32, unless it is in float64."""
    return tensor if tensor.dtype == torch.float64 else tensor.float()


def box_width(boxes: object) -> int:
    """The last axis that a tensor of boxes should have: 5 if they are rotated, else 4."""
    return 5 if isinstance(boxes, Tensor) and boxes.ndim and boxes.shape[-1] == 5 else 4


def check_number(name: str, value: float, above: float | None = None, low: float = 0, high: float = math.inf) -> None:
    """It must be finite, `above` that or else at least `low`, and at most `high`."""
    is_number = isinstance(value, int | float | Real) and not isinstance(value, bool)
    if not (is_number and (value >= low if above is None else value > above) and value <= min(high, 1e30)):
        bounded = f"a number from {low} to {high}" if high < math.inf else f"a finite number, at least {low}"
        raise ValueError(f"{name} is {value!r}; expected {bounded if above is None else f'a number above {above}'}")


def check_count(name: str, value: int, low: int = 1, high: int | None = None) -> None:
    is_whole = isinstance(value, int | Integral) and not isinstance(value, bool)
    if not (is_whole and value >= low and (high is None or value <= high)):
        bounds = f", at least {low}" if high is None else f" from {low} to {high}"
        raise ValueError(f"{name} is {value!r}; expected a whole number{bounds}")
