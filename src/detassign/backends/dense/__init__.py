"""The pass that losses make over all class outputs: a formula's sum over each prior's classes, and its gradient.

Each backend is a module with `sums` and `gradient`. Outputs that it `takes` are read in place, others copied piecewise.
"""

from collections.abc import Callable, Iterator
from importlib import import_module
from types import ModuleType
from typing import Literal, NamedTuple

import torch
from torch import Tensor

from detassign.backends import backend_for
from detassign.formulas.dual import Dual
from detassign.formulas.expression import Expr, Value

_PIECE = 1 << 18  # Elements.


class Term(NamedTuple):
    """`formula(settings, output, given)`, or its slope with respect to one of the last two.

    `output` is one class's output, and `given` a number that all the prior's classes share. `settings` is hashable.
    """

    formula: Callable[..., Value]
    settings: object = None
    slope: Literal["output", "given"] | None = None

    def traced(self, output: Expr, given: Expr) -> Expr:
        result = Dual.of(self.formula(self.settings, Dual.input(output, 0), Dual.input(given, 1)))
        value = result.value if self.slope is None else result.slope(int(self.slope == "given"))
        return value + (output - output)  # An infinite output must show, even where the formula has a limit.


def sums(term: Term, outputs: Tensor, given: Tensor, into: Tensor | None = None) -> Tensor:
    """`[B, A]` from `[B, A, C]` outputs. `given` is `[B, A]`, in the type of the result, and may be `into`."""
    module, totals = _module(outputs), given.new_empty(given.shape) if into is None else into
    for part in _pieces(module, outputs):
        module.sums(term, _staged(module, outputs[part], given.dtype), given[part], totals[part])
    return totals


def gradient(term: Term, outputs: Tensor, given: Tensor, scale: Tensor, into: Tensor) -> None:
    """Fills `into` with the slopes times their prior's `scale`. Where that is 0 they are too, whatever the outputs."""
    module = _module(outputs)
    for part in _pieces(module, outputs):
        piece, target = _staged(module, outputs[part], given.dtype), into[part]
        result = target if module.takes(outputs) else torch.empty_like(piece)
        module.gradient(term._replace(slope="output"), piece, given[part], scale[part], result)
        if result is not target:
            target.copy_(result)


def _module(outputs: Tensor) -> ModuleType:
    name = "reference" if outputs.dtype == torch.float64 else backend_for(outputs.device)
    return import_module(f"{__name__}.{name}")


def _pieces(module: ModuleType, outputs: Tensor) -> Iterator[tuple[slice, slice]]:
    images, priors, classes = outputs.shape
    if module.takes(outputs):
        yield from [(slice(None), slice(None))] if outputs.numel() else []
        return
    step = max(_PIECE // classes, 1)
    group = max(step // max(priors, 1), 1)
    for image in range(0, images, group):
        yield from ((slice(image, image + group), slice(start, start + step)) for start in range(0, priors, step))


def _staged(module: ModuleType, piece: Tensor, dtype: torch.dtype) -> Tensor:
    return piece if module.takes(piece) else piece.to(dtype, memory_format=torch.contiguous_format, copy=True)
