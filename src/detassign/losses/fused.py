"""Runs a formula on rows of numbers as one kernel, which also gives its gradient."""

from collections.abc import Callable
from functools import lru_cache
from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from detassign import backends
from detassign.backends.plan import PRIOR, SIZES, Argument, Plan, Program, Scan, Sweep, Write
from detassign.formulas.dual import Dual
from detassign.formulas.expression import Value

_NO_OBJECTS = Argument("no objects", torch.int64, 1)
_RESULT = Argument("result", torch.float32, 2)


def fused(formula: Callable[..., Value], settings: object, varied: Tensor, *fixed: Tensor) -> Tensor:
    """`[P]`: `formula(settings, *lists of columns)` for `[P, k]` tensors in float32 or float64.

    A box term is some 200 small operations, forward and backward, which would cost far more than their arithmetic.
    """
    if torch.compiler.is_compiling() or _needs_autograd(varied, fixed):
        result: Tensor = formula(settings, *(tensor.unbind(1) for tensor in (varied, *fixed)))
    else:
        result = _Fused.apply(formula, settings, varied, *fixed)
    return result


def _needs_autograd(varied: Tensor, fixed: tuple[Tensor, ...]) -> bool:
    if backends.backend_for(varied.device) == "reference" or varied.dtype != torch.float32:
        return True
    return any(tensor.requires_grad or tensor.dtype != torch.float32 for tensor in fixed)


class _Fused(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, formula: Callable[..., Value], settings: object, *tensors: Tensor) -> Tensor:
        (rows, width), device = tensors[0].shape, tensors[0].device
        widths = tuple(tensor.shape[1] for tensor in tensors)
        program, names = _compile(formula, settings, widths, backends.backend_for(device))
        result = tensors[0].new_empty(rows, 1 + width)
        named = {str(number): tensor for number, tensor in enumerate(tensors)}
        named |= {_RESULT.name: result, _NO_OBJECTS.name: torch.empty(0, dtype=torch.int64, device=device)}
        program([named[name] for name in names], tuple({"images": 1, "priors": rows}.get(size, 0) for size in SIZES))
        ctx.save_for_backward(result[:, 1:])
        return result[:, 0].clone()

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        return None, None, ctx.saved_tensors[0] * gradient[:, None], *[None] * (len(ctx.needs_input_grad) - 3)


@lru_cache(maxsize=256)
def _compile(
    formula: Callable[..., Value], settings: object, widths: tuple[int, ...], backend: str
) -> tuple[Program, list[str]]:
    """A sweep over one image, whose priors are the rows."""
    tables = [Argument(str(number), torch.float32, 2) for number in range(len(widths))]
    varied, *fixed = ([table[PRIOR, n] for n in range(width)] for table, width in zip(tables, widths, strict=True))
    result = Dual.of(formula(settings, [Dual.input(column, n) for n, column in enumerate(varied)], *fixed))
    values = [result.value, *map(result.slope, range(len(varied)))]
    writes = tuple(Write.of("set", _RESULT[PRIOR, n], value) for n, value in enumerate(values))
    plan = Plan((Scan(Sweep(), writes),), {"objects": _NO_OBJECTS})
    return backends.build(backend, plan), [argument.name for argument in plan.arguments()]
