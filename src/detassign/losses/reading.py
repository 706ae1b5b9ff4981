"""Reads a head's large outputs without copying them, and writes each one's gradient once, in its own layout."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from detassign.backends import backend, backend_for, dense
from detassign.formulas.expression import Value
from detassign.losses.fused import fused
from detassign.structures.checks import widened
from detassign.structures.memory import allocate


class Places(NamedTuple):
    """Where to read a tensor: `[P]` indices for its leading axes.

    `live` marks the real ones in a list that is padded so as not to wait for a GPU. Padding reads as 0.
    """

    axes: tuple[Tensor, ...]
    live: Tensor | None = None
    distinct: bool = True

    def masked(self, values: Tensor) -> Tensor:
        return values if self.live is None else torch.where(self.live.view(-1, *[1] * (values.ndim - 1)), values, 0)


def take(outputs: Tensor, places: Places) -> Tensor:
    """`outputs[places]` in float32 or float64. An infinity reads as NaN, so that no term can hide it."""
    if torch.compiler.is_compiling():
        return _read(outputs, places)
    values: Tensor = _Take.apply(outputs, places)
    return values


def class_sums(formula: Callable[..., Value], settings: object, outputs: Tensor, given: Tensor | None = None) -> Tensor:
    """`[B, A]`: the sum of `formula(settings, output, given)` over the classes of `[B, A, C]` outputs."""
    return _sums(dense.Term(formula, settings), outputs, _given(outputs, given), None)[0]


def class_sums_apart(
    formula: Callable[..., Value], settings: object, outputs: Tensor, apart: Places, given: Tensor | None = None
) -> tuple[Tensor, Tensor]:
    """`class_sums` without the distinct entries `apart`, and the `[P]` outputs there."""
    term, shared, priors = dense.Term(formula, settings), _given(outputs, given), apart.axes[:2]
    sums, values = _sums(term, outputs, shared, apart)
    # The kernel has left these entries out of the outputs' gradient already, where subtracting would lose digits.
    counted = values if torch.compiler.is_compiling() else values.detach()
    own = fused(
        _on_columns, term, counted[:, None], (torch.zeros_like(counted) if given is None else shared[priors])[:, None]
    )
    return sums.index_put(priors, -apart.masked(own), accumulate=True), values


def _on_columns(term: dense.Term, outputs: list[Value], given: list[Value]) -> Value:
    return term.formula(term.settings, outputs[0], given[0])


def _given(outputs: Tensor, given: Tensor | None) -> Tensor:
    dtype = torch.promote_types(outputs.dtype, torch.float32)
    return (outputs.new_zeros((), dtype=dtype) if given is None else given.to(dtype)).expand(outputs.shape[:2])


def _sums(term: dense.Term, outputs: Tensor, given: Tensor, apart: Places | None) -> tuple[Tensor, Tensor]:
    if not torch.compiler.is_compiling():
        return _Sums.apply(outputs, given, term, apart)  # type: ignore[no-any-return]
    wide = widened(outputs)  # The compiler fuses this by itself.
    sums = term.formula(term.settings, _infinity_as_nan(wide), given[..., None]).sum(2)
    return sums, sums if apart is None else _read(wide, apart)


def _infinity_as_nan(values: Tensor) -> Tensor:
    return values + (values - values).detach()


def _read(outputs: Tensor, places: Places) -> Tensor:
    return places.masked(_infinity_as_nan(widened(outputs[places.axes])))


def blank_like(outputs: Tensor, zeroed: bool) -> Tensor:
    """Packed, with the axes in the order of `outputs`, so that the head's backward pass need not copy it."""
    order = [0, *sorted(range(1, outputs.ndim), key=lambda axis: -outputs.stride()[axis])]
    packed = allocate([outputs.shape[axis] for axis in order], outputs.dtype, outputs.device, zeroed)
    return packed.permute([order.index(axis) for axis in range(outputs.ndim)])


class _Take(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, outputs: Tensor, places: Places) -> Tensor:
        ctx.save_for_backward(outputs)
        ctx.places = places
        return _read(outputs, places)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None]:
        places, result = ctx.places, blank_like(ctx.saved_tensors[0], zeroed=True)
        gradient = places.masked(gradient)
        if places.live is not None or not places.distinct:
            gradient = _summed_by_place(gradient, places, result.shape)
        return result.index_put_(places.axes, gradient.to(result.dtype)), None


def _summed_by_place(gradient: Tensor, places: Places, shape: Sequence[int]) -> Tensor:
    """Gives each row the total of the rows that share its place, before a half-precision gradient can round them."""
    flat, count = places.axes[0], shape[0]
    for index, size in zip(places.axes[1:], shape[1:], strict=False):
        flat, count = flat * size + index, count * size
    leader = flat.new_empty(count).scatter_(0, flat, torch.arange(len(flat), device=flat.device))[flat]
    totals = torch.zeros_like(gradient)
    # Each is the way that adds in a fixed order on its device.
    totals = totals.index_put_((leader,), gradient, True) if flat.is_cuda else totals.index_add_(0, leader, gradient)
    return totals.index_select(0, leader)


class _Sums(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, outputs: Tensor, given: Tensor, term: dense.Term, apart: Places | None
    ) -> tuple[Tensor, Tensor]:
        ctx.save_for_backward(outputs, given)
        # Autograd has a thread of its own for each GPU, which does not see the caller's choice.
        ctx.term, ctx.apart, ctx.backend = term, apart, backend_for(outputs.device)
        return dense.sums(term, outputs, given), given.new_empty(0) if apart is None else _read(outputs, apart)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, of_sums: Tensor, of_values: Tensor) -> tuple[Tensor | None, ...]:
        (outputs, given), term, apart = ctx.saved_tensors, ctx.term, ctx.apart
        result = of_given = None
        with backend(ctx.backend):
            if ctx.needs_input_grad[1]:
                of_given = dense.sums(term._replace(slope="given"), outputs, given) * of_sums
            if ctx.needs_input_grad[0]:
                result = blank_like(outputs, zeroed=False)
                dense.gradient(term, outputs, given, of_sums, result)
        if result is not None and apart is not None:
            _overwrite(result, apart, of_values.to(result.dtype))
        return result, of_given, None, None


def _overwrite(tensor: Tensor, places: Places, values: Tensor) -> None:
    """Padding may share an entry with a real row, so it repeats the first real row, or if there is none, a no-op."""
    axes, live = places.axes, places.live
    if live is not None and len(live):
        first = live.byte().argmax()[None]
        axes = tuple(torch.where(live, axis, axis[first]) for axis in axes)
        values = torch.where(live, values, torch.where(live[first], values[first], tensor[axes]))
    tensor.index_put_(axes, values)
