"""Compiles a scan's formulas into routines: they list rows, fold pairs into buffers, or map a formula."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numba
import torch
from llvmlite import ir
from numba.core import cgutils
from numba.extending import intrinsic

from detassign.backends.numba import halves
from detassign.backends.numba.abi import CAPACITY, I16, I32, I64, PAIR_COLUMNS, ROUTINE, splat
from detassign.backends.numba.caching import compile_cached
from detassign.backends.numba.lanes import Lanes, frame_key, frame_positions
from detassign.backends.plan import PRIOR, TRUE, Scan, Scratch, Write
from detassign.formulas.expression import Expr, variable, walk

_PAIR = tuple(map(variable, PAIR_COLUMNS))
_LONGEST_VECTOR, _STEP = 20, 8  # In keys.
_compiled: dict[str, Any] = {}  # Also keeps the machine code alive.


class Routine(NamedTuple):
    """Its frame has the sizes, then its own `buffers` only, so that plans can share it whatever else they use."""

    address: int
    buffers: tuple[object, ...]  # By `frame_key`.


def listing(condition: Expr, columns: Sequence[Expr], consecutive: bool) -> Routine:
    """A routine that writes a row of `columns` for each lane that meets `condition`."""
    condition, *columns = map(halves.decoded, (condition, *columns))

    def emit(lanes: Lanes, out: Any) -> Any:
        targets = [_table_column(lanes, out, number) for number in range(len(columns))]
        if not consecutive:
            return _compact(lanes, condition, columns, targets)
        if condition is not TRUE:
            _screen(lanes, condition, [PRIOR])  # Few of an image's priors pass, as a rule.
        lanes.store(list(zip(columns, targets, strict=True)))
        return lanes.count

    return _compile(emit, "listing", [condition, *columns], consecutive)


def mapping(formula: Expr) -> int:
    """The address of a routine that writes a formula of each pair's columns. It may fuse a product with a sum."""

    def emit(lanes: Lanes, out: Any) -> Any:
        lanes.float_flags = ("contract",)
        lanes.store([(formula, _table_column(lanes, out, 0))])
        return lanes.count

    return _compile(emit, "mapping", [formula], consecutive=False).address


def folding(scan: Scan, consecutive: bool) -> Routine:
    """A routine that applies the tests and the writes of `scan` to its lanes."""
    scan = replace(scan, writes=tuple(map(halves.encoded, scan.writes))).rewritten(halves.decoded)

    def emit(lanes: Lanes, out: Any) -> Any:
        if scan.screen is not TRUE:
            _screen(lanes, scan.screen, _PAIR)
        parts = [part for write in scan.writes for part in (*write.target.args, write.value)]
        with (
            lanes.each_channel(parts) if scan.per_channel else nullcontext(lanes) as inner,
            inner.each_lane(inner.compute(parts, scan.keep)) as lane,
        ):
            for write in scan.writes:
                _fold(inner, write, lane)
        return I64(0)

    roots = [scan.screen, scan.keep, *(part for write in scan.writes for part in (write.target, write.value))]
    return _compile(emit, str([(write.fold, write.k) for write in scan.writes]), roots, consecutive)


def _screen(lanes: Lanes, condition: Expr, indices: Sequence[Expr]) -> None:
    """Narrows the block to the lanes that meet `condition`."""
    survivors = [lanes.new_column(torch.int32) for _ in indices]
    lanes.count = _compact(lanes, condition, indices, survivors)
    lanes.columns, lanes.first_prior = dict(zip(indices, survivors, strict=True)), None


def _compact(lanes: Lanes, condition: Expr, columns: Sequence[Expr], targets: Sequence[Any]) -> Any:
    b = lanes.builder
    bits = lanes.compute(columns, condition)
    written = cgutils.alloca_once_value(b, I64(0))
    with lanes.each_lane(bits) as lane:
        row = b.load(written)
        for column, target in zip(columns, targets, strict=True):
            b.store(b.bitcast(lanes.scalar(column, lane), I32), lanes.at(target, row))
        b.store(b.add(row, I64(1)), written)
    return b.load(written)


def _fold(lanes: Lanes, write: Write, lane: Any) -> None:
    b, target, value = lanes.builder, lanes.address(write.target, lane), lanes.scalar(write.value, lane)
    if write.fold == "set":
        b.store(b.trunc(value, I16) if write.buffer.dtype == torch.int16 else value, target)
    elif write.fold == "add":
        b.store(b.add(b.load(target), value), target)
    elif write.fold == "push":
        length = b.add(b.load(target), I64(1))
        b.store(length, target)
        b.store(value, lanes.at(target, length))
    elif write.k > _LONGEST_VECTOR:
        _insert(b, target, value, write.k)
    else:
        target = b.bitcast(target, ir.VectorType(I64, write.k).as_pointer())
        b.store(_inserted(b, b.load(target, align=8), value, write.k), target, align=8)


def _insert(b: Any, row: Any, key: Any, k: int) -> None:
    """Into a long falling row, whose unused end is zeros: the keys below `key` move down one place."""
    with b.if_then(b.icmp_signed(">", key, b.load(b.gep(row, [I64(k - 1)])))):
        moving = cgutils.alloca_once_value(b, key)
        place = cgutils.alloca_once_value(b, I64(0))
        step, done = b.append_basic_block("insert"), b.append_basic_block("inserted")
        b.branch(step)
        b.position_at_end(step)
        # One vector at a time, up to the first that ends in an unused place. The last one overlaps its neighbour.
        start = b.load(place)
        first = b.select(b.icmp_signed("<", start, I64(k - _STEP)), start, I64(k - _STEP))
        part = b.bitcast(b.gep(row, [first]), ir.VectorType(I64, _STEP).as_pointer())
        held, carried = b.load(part, align=8), b.load(moving)
        b.store(_inserted(b, held, carried, _STEP), part, align=8)
        last = b.extract_element(held, I32(_STEP - 1))
        pushed = b.select(b.icmp_signed("<", last, carried), last, carried)
        b.store(pushed, moving)
        b.store(b.add(start, I64(_STEP)), place)
        b.cbranch(b.and_(b.icmp_signed("!=", pushed, I64(0)), b.icmp_signed("<", start, I64(k - _STEP))), step, done)
        b.position_at_end(done)


def _inserted(b: Any, held: Any, key: Any, k: int) -> Any:
    """Without a branch: each place takes the middle one of its own key, the one above and the new one."""
    new = splat(b, key, k)
    above = b.shuffle_vector(held, new, ir.Constant(ir.VectorType(I32, k), [k, *range(k - 1)]))
    new = b.select(b.icmp_signed("<", above, new), above, new)
    return b.select(b.icmp_signed(">", new, held), new, held)


def _table_column(lanes: Lanes, table: Any, number: int) -> Any:
    return lanes.at(lanes.builder.inttoptr(table, I32.as_pointer()), I64(number * CAPACITY))


def _describe(roots: Sequence[Expr], positions: Mapping[object, int]) -> str:
    numbers: dict[Expr, int] = {}
    lines = []
    for expr in walk(roots):
        numbers[expr], detail = len(numbers), expr.detail
        if expr.op == "load":
            detail = positions[frame_key(detail)], detail.dtype, detail.width if isinstance(detail, Scratch) else None
        lines.append((expr.op, expr.dtype, detail, [numbers[arg] for arg in expr.args]))
    return repr((lines, [numbers[root] for root in roots]))


def _compile(emit: Callable[[Lanes, Any], Any], kind: str, roots: Sequence[Expr], consecutive: bool) -> Routine:
    positions = frame_positions(expr.detail for expr in walk(roots) if expr.op == "load")

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        frame, image, start, count, pairs, out = args
        lanes = Lanes(builder, frame, positions, image, count)
        if consecutive:
            lanes.first_prior = start
        else:
            lanes.columns = {index: _table_column(lanes, pairs, number) for number, index in enumerate(_PAIR)}
        return emit(lanes, out)

    def typed(_: Any, frame: Any, image: Any, start: Any, count: Any, pairs: Any, out: Any) -> Any:
        return ROUTINE, generate

    description = f"{kind} {consecutive} {_describe(roots, positions)}"
    if description not in _compiled:
        routine = compile_cached(partial(numba.cfunc, ROUTINE), _routine, description, _body=intrinsic(typed))
        _compiled.setdefault(description, routine)
    return Routine(int(_compiled[description].address), tuple(positions))


_body: Any = None  # Each routine has its own.


def _routine(frame: int, image: int, start: int, count: int, pairs: int, out: int) -> Any:
    return _body(frame, image, start, count, pairs, out)
