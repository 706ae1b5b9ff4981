"""A plan as one opaque operator, so that `torch.compile` passes over a rule without a graph break."""

import dataclasses
from collections.abc import Hashable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.fx.experimental.symbolic_shapes import guard_scalar

from detassign.steps.runner import Traced, trace
from detassign.structures.batch import Batch, Signature
from detassign.structures.layout import Layout

_plans: dict[str, Traced] = {}


def run_as_operator(rule: Hashable, batch: Batch, recipe: str, admits: bool) -> dict[str, Tensor]:
    key, inputs, outputs = _register(_as_constants(rule), recipe, _as_constants(batch.signature(admits)))
    tensors = [batch.checked(name).detach() for name in inputs]
    return dict(zip(outputs, _run(key, tensors, list(batch.sizes)), strict=True))


def _as_constants(value: Any) -> Any:
    """Nested tuples of plain values. The compiler guards on each, so equal rules share a graph and others do not."""
    if isinstance(value, tuple):
        return tuple([_as_constants(part) for part in value])
    if isinstance(value, bool | str | torch.dtype | type | None):
        return value
    if isinstance(value, int | float):
        return guard_scalar(value)
    names = tuple(value.__dataclass_fields__)
    return type(value), names, _as_constants(tuple([getattr(value, name) for name in names]))


def _from_constants(value: Any) -> Any:
    if not isinstance(value, tuple):
        return value
    if value and dataclasses.is_dataclass(value[0]):
        kind, names, parts = value
        given = dict(zip(names, _from_constants(parts), strict=True))  # Class variables are among them.
        return kind(**{field.name: given[field.name] for field in dataclasses.fields(kind)})
    return tuple(map(_from_constants, value))


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def _register(rule: Any, recipe: str, signature: Any) -> tuple[str, tuple[str, ...], tuple[str, ...]]:
    """Runs for real, while the compiler traces."""
    key = repr((rule, recipe, signature))
    traced = _plans[key] = trace(
        _from_constants(rule), recipe, Signature(Layout(*signature[0]), *map(_from_constants, signature[1:]))
    )
    return key, tuple(traced.inputs), tuple(output.name for output in traced.outputs)


# A replay would skip the look at earlier calls' faults, and the record of faults must not live in a graph's pool.
@torch.library.custom_op("detassign::run_plan", mutates_args=(), tags=(torch.Tag.cudagraph_unsafe,))
def _run(key: str, tensors: Sequence[Tensor], sizes: Sequence[int]) -> list[Tensor]:
    traced = _plans[key]
    return list(traced(dict(zip(traced.inputs, tensors, strict=True)), tuple(sizes), tensors[0].device).values())


# It raises for a wrong label, so it must run even if nothing reads its outputs.
torch.fx.has_side_effect(torch.ops.detassign.run_plan.default)


@_run.register_fake
def _shapes(key: str, tensors: Sequence[Tensor], sizes: Sequence[int]) -> list[Tensor]:
    outputs = zip(_plans[key].outputs, _plans[key].shapes(sizes), strict=True)
    return [tensors[0].new_empty(shape, dtype=output.dtype) for output, shape in outputs]
