"""Writes the step of `backends.rounds` as a kernel, which keeps its rows in registers from round to round."""

from collections.abc import Sequence
from functools import cache
from typing import Any

import triton
from torch import Tensor, fx

from detassign.backends.rounds import Step
from detassign.backends.triton.program import launching
from detassign.backends.triton.source import HEADER, INTERPRETED, load_kernel

_ROWS = 256 if INTERPRETED else 1
_OPERATIONS = {
    "add": "{} + {}",
    "sub": "{} - {}",
    "mul": "{} * {}",
    "truediv": "{} / {}",
    "ge": "{} >= {}",
    "square": "{0} * {0}",
    "abs": "tl.abs({})",
    "exp": "tl.exp({})",
    "log": "tl.log({})",
    "clamp_min": "tl.maximum({}, {})",
    "sum": "tl.sum({}, {}, keep_dims={})",
    "amax": "tl.max({}, {}, keep_dims={})",
}
_KERNEL = """{header}

@triton.jit(do_not_specialize=["rows", "width", "most"], do_not_specialize_on_alignment={pointers})
def launch({parameters}, rows: tl.int64, width, most, ROWS: tl.constexpr, WIDTH: tl.constexpr):
    row = tl.minimum(tl.program_id(0).to(tl.int64) * ROWS + tl.arange(0, ROWS)[None, :, None], rows - 1)
    column = tl.arange(0, WIDTH)[None, None, :]
    running = tl.load(starts + row) != 0
    {loads}
    left = most
    while (left > 0) & (tl.max(running.to(tl.int32)) > 0):
        {step}
        left -= 1
    {stores}
"""


def launch(step: Step, tables: Sequence[Tensor], state: Sequence[Tensor], running: Tensor, most: int) -> None:
    """Changes `state`, which is contiguous."""
    if len(running):
        kernel, programs, arguments, warps = call_of(step, tables, state, running, most)
        with launching(running.device):
            kernel[(programs,)](*arguments, num_warps=warps, enable_fp_fusion=False)


def call_of(
    step: Step, tables: Sequence[Tensor], state: Sequence[Tensor], running: Tensor, most: int
) -> tuple[Any, int, list[Any], int]:
    """The kernel, its number of programs, its arguments and its number of warps."""
    _, rows, width = tables[0].shape
    block = triton.next_power_of_2(width)
    tensors = [tensor.contiguous() for tensor in (running, *tables)]
    kernel = _kernel(step, len(tables), tuple(len(part) for part in state))
    warps = min(max(block // 128, 1), 16)  # One warp adds up a row without shared memory.
    return kernel, triton.cdiv(rows, _ROWS), [*tensors, *state, rows, width, most, _ROWS, block], warps


@cache
def _kernel(step: Step, count: int, heights: tuple[int, ...]) -> Any:
    tables, state = [f"table{n}" for n in range(count)], [f"state{n}" for n in range(len(heights))]
    places = {name: f"{name}_at + row * width + column, mask=column < width, other=0" for name in tables}
    for name, height in zip(state, heights, strict=True):
        places[name] = f"{name}_at + tl.arange(0, {height})[:, None, None] * rows + row"
    pointers = ["starts", *(f"{name}_at" for name in places)]
    source = _KERNEL.format(
        header=HEADER,
        pointers=pointers,
        parameters=", ".join(pointers),
        loads="\n    ".join(f"{name} = tl.load({place})" for name, place in places.items()),
        step="\n        ".join(_lines(step, tables, state)),
        stores="\n    ".join(f"tl.store({places[name]}, {name})" for name in state),
    )
    return load_kernel(source)


def _lines(step: Step, tables: list[str], state: list[str]) -> list[str]:
    graph = fx.Graph()
    tracer = fx.proxy.GraphAppendingTracer(graph)
    results: Sequence[Any] = step(*(fx.Proxy(graph.placeholder(name), tracer) for name in (*tables, *state)))
    lines = []
    for node in graph.nodes:
        if node.op != "placeholder":
            assert not node.kwargs, "a step passes arguments by position"
            operation = _OPERATIONS[getattr(node.target, "__name__", node.target).rstrip("_")]
            # Triton may take a bare literal for a float32.
            operands = (f"tl.full([], {x!r}, tl.float64)" if isinstance(x, float) else x for x in node.args)
            lines.append(f"{node} = {operation.format(*operands)}")
    goes_on, *latest = (result.node for result in results)
    kept = ", ".join(f"tl.where(running, {new}, {name})" for name, new in zip(state, latest, strict=True))
    return [*lines, f"{', '.join(state)} = {kept}", f"running = running & {goes_on}"]
