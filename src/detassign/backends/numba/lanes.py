"""Emits the code that evaluates formulas on a block of pairs.

Loads are gathered into columns by a scalar loop, whose cache misses overlap. The arithmetic then runs on whole vectors.
It is written as Numba's own intermediate code: compiling it as Python takes ten times as long, widens integers to 64
bits, and vectorises only by luck.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from copy import copy
from itertools import accumulate
from typing import Any

import torch
from llvmlite import ir
from numba.core import cgutils

from detassign.backends.numba.abi import CAPACITY, F32, I1, I8, I16, I32, I64, LANES, splat
from detassign.backends.plan import IMAGE, PRIOR, SIZES, Argument, Buffer, Scratch
from detassign.formulas.expression import CLASS_FOLDS, Expr, same_for_all_classes, walk

_STORED = {
    torch.bool: I8,
    torch.uint8: I8,
    torch.int8: I8,
    torch.int16: I16,
    torch.int32: I32,
    torch.int64: I64,
    torch.float32: F32,
    torch.float64: ir.DoubleType(),
}
_ON_FLOATS = {"add": "fadd", "sub": "fsub", "mul": "fmul", "div": "fdiv"}
_ON_INTEGERS = {
    "add": "add",
    "sub": "sub",
    "mul": "mul",
    "and": "and_",
    "or": "or_",
    "xor": "xor",
    "shl": "shl",
    "shr": "ashr",
}
_COMPARISONS = {"lt": "<", "le": "<=", "eq": "=="}


def frame_key(buffer: Buffer) -> object:
    return buffer.name if isinstance(buffer, Argument) else buffer


def frame_words(buffer: Buffer) -> int:
    """Its address, and any strides."""
    return 1 + buffer.ndim if isinstance(buffer, Argument) else 1


def frame_positions(buffers: Iterable[Buffer]) -> dict[object, int]:
    """Where each buffer's words start in a frame."""
    words = {frame_key(buffer): frame_words(buffer) for buffer in buffers}
    return dict(zip(words, accumulate(words.values(), initial=len(SIZES)), strict=False))


class Lanes:
    """The block of pairs at one point of a routine, with the columns that are known there."""

    def __init__(self, builder: Any, frame: Any, positions: Mapping[object, int], image: Any, count: Any) -> None:
        self.builder, self.count = builder, count
        self._frame, self._positions = builder.inttoptr(frame, I64.as_pointer()), positions
        self._scalars = {name: builder.trunc(self._word(index), I32) for index, name in enumerate(SIZES)}
        self._scalars[IMAGE.detail] = builder.trunc(image, I32)
        self.columns: dict[Expr, Any] = {}
        self.first_prior: Any = None  # Set if the lanes are consecutive priors, which then need no column.
        self.float_flags: tuple[str, ...] = ()  # With none, every backend rounds alike.

    def new_column(self, dtype: torch.dtype) -> Any:
        column = cgutils.alloca_once(self.builder, _STORED[dtype], size=CAPACITY)
        column.align = 64
        return column

    def at(self, column: Any, lane: Any) -> Any:
        return self.builder.gep(column, [lane])

    def compute(self, exprs: Iterable[Expr], condition: Expr | None = None) -> Any:
        """Makes each of `exprs` available to `scalar`. Returns `condition` as one bit a lane, for `each_lane`."""
        wanted = [expr for expr in dict.fromkeys(exprs) if not self._is_at_hand(expr)]
        tested = [] if condition is None or (condition.op == "constant" and condition.detail) else [condition]
        self._prepare(wanted + tested)
        made = {expr: self.new_column(expr.dtype) for expr in wanted if expr not in self.columns}
        bits = self.new_column(torch.int16) if tested else None
        if made or tested:
            with self._each_vector() as (lane, vector):
                for expr, column in made.items():
                    self._store_vector(vector(expr), column, lane)
                for expr in tested:
                    word = self.at(bits, self.builder.udiv(lane, I64(LANES)))
                    self.builder.store(self.builder.bitcast(vector(expr), I16), word)
        self.columns |= made
        return bits

    def store(self, columns: Sequence[tuple[Expr, Any]]) -> None:
        """Fills each column with its formula, up to the end of the last vector."""
        self._prepare([expr for expr, _ in columns])
        with self._each_vector() as (lane, vector):
            for expr, column in columns:
                self._store_vector(vector(expr), column, lane)

    @contextmanager
    def each_lane(self, bits: Any = None) -> Iterator[Any]:
        """A loop over all lanes, or over those whose bit is set."""
        b = self.builder
        if bits is None:
            with cgutils.for_range(b, self.count) as loop:
                yield loop.index
            return
        with cgutils.for_range_slice(b, I64(0), self.count, I64(64)) as (first, number):
            left = b.sub(self.count, first)
            in_range = b.select(b.icmp_signed("<", left, I64(64)), b.sub(b.shl(I64(1), left), I64(1)), I64(-1))
            word = b.and_(b.load(self.at(b.bitcast(bits, I64.as_pointer()), number)), in_range)
            pending = cgutils.alloca_once_value(b, word)
            test, body, done = (b.append_basic_block(name) for name in ("test", "lane", "done"))
            b.branch(test)
            b.position_at_end(test)
            word = b.load(pending)
            b.cbranch(b.icmp_signed("!=", word, I64(0)), body, done)
            b.position_at_end(body)
            b.store(b.and_(word, b.sub(word, I64(1))), pending)
            yield b.add(first, b.cttz(word, I1(1)))
            b.branch(test)
            b.position_at_end(done)

    @contextmanager
    def each_channel(self, roots: Iterable[Expr]) -> Iterator[Lanes]:
        """A loop over the classes. What `roots` need that is the same for all is computed before it."""
        self.compute(part for part in same_for_all_classes(roots) if not self._is_uniform(part))
        with cgutils.for_range(self.builder, self._scalars["channels"], intp=I32) as loop:
            inner = copy(self)
            inner.columns, inner._scalars = dict(self.columns), self._scalars | {"channel": loop.index}
            yield inner

    def scalar(self, expr: Expr, lane: Any) -> Any:
        """One lane of a column, a constant, an index or a load from such indices, in its stored type."""
        b = self.builder
        if expr in self.columns:
            return b.load(self.at(self.columns[expr], lane))
        if expr.op == "constant":
            return _STORED[expr.dtype](expr.detail + 0)  # A truth value is stored as 0 or 1.
        if expr is PRIOR:
            return b.trunc(b.add(self.first_prior, lane), I32)
        if expr.op == "variable":
            return self._scalars[expr.detail]
        value, kind = b.load(self.address(expr, lane)), _STORED[expr.dtype]
        if value.type == kind:
            return value
        widen = b.zext if expr.detail.dtype == torch.uint8 else b.sext
        return b.fptrunc(value, kind) if kind == F32 else widen(value, kind)

    def address(self, load: Expr, lane: Any) -> Any:
        b, buffer = self.builder, load.detail
        position = self._positions[frame_key(buffer)]
        if isinstance(buffer, Scratch):  # It holds this image's rows only.
            indices, strides = load.args[-2:], [I64(buffer.width), I64(1)]
        else:
            indices, strides = load.args, [self._word(position + 1 + axis) for axis in range(buffer.ndim)]
        pointer = b.inttoptr(self._word(position), _STORED[buffer.dtype].as_pointer())
        for index, stride in zip(indices, strides, strict=True):
            consecutive = index is PRIOR and self.first_prior is not None
            wide = b.add(self.first_prior, lane) if consecutive else b.sext(self.scalar(index, lane), I64)
            pointer = b.gep(pointer, [b.mul(wide, stride)])
        return pointer

    def _word(self, index: int) -> Any:
        """An entry of the frame, read once at the routine's start, where no store can seem to change it."""
        with self.builder.goto_block(self._frame.parent):
            self.builder.position_after(self._frame)
            return self.builder.load(self.at(self._frame, I64(index)))

    def _is_at_hand(self, expr: Expr) -> bool:
        return expr in self.columns or expr.op in ("constant", "variable")

    def _is_uniform(self, expr: Expr) -> bool:
        if expr.op == "load":
            return all(map(self._is_uniform, expr.args))
        return expr.op == "constant" or (expr.op == "variable" and expr.detail in self._scalars)

    def _is_leaf(self, expr: Expr) -> bool:
        return self._is_at_hand(expr) or expr.op == "load" or expr.op in CLASS_FOLDS

    def _prepare(self, roots: list[Expr]) -> None:
        """Fills a column for each load and each fold over classes that `roots` read."""
        leaves = walk(roots, stop=self._is_leaf)
        for expr in leaves:
            if expr.op in CLASS_FOLDS and expr not in self.columns:
                self._fold_classes(expr)
        loads = [expr for expr in leaves if expr.op == "load" and not self._is_uniform(expr)]
        chains = walk(loads, stop=lambda expr: expr in self.columns or expr.op != "load")
        indices = [expr for expr in chains if expr.op != "load" and not self._is_at_hand(expr)]
        if indices:
            self.compute(indices)
        for load in loads:
            if self._is_contiguous(load):
                self.columns[load] = self.address(load, I64(0))
        made = {load: self.new_column(load.dtype) for load in loads if load not in self.columns}
        if made:
            with self.each_lane() as lane:
                values = [self.scalar(load, lane) for load in made]
                for value, column in zip(values, made.values(), strict=True):
                    self.builder.store(value, self.at(column, lane))
        self.columns |= made

    def _is_contiguous(self, load: Expr) -> bool:
        """Whether the buffer is a column already. Scratch has a vector to spare at its end, and arguments do not."""
        narrow = isinstance(load.detail, Scratch) and load.detail.width == 1
        return narrow and self.first_prior is not None and load.args[-2] is PRIOR

    def _fold_classes(self, fold: Expr) -> None:
        b, term = self.builder, fold.args[0]
        total = self.new_column(fold.dtype)
        with self.each_lane() as lane:
            b.store(F32(CLASS_FOLDS[fold.op]), self.at(total, lane))
        with self.each_channel([term]) as inner:
            inner.columns[fold] = total
            inner._prepare([term])
            with inner._each_vector() as (lane, vector):
                before, value = vector(fold), vector(term)
                higher = b.or_(b.fcmp_ordered(">", value, before), b.fcmp_unordered("uno", value, value))
                after = b.fadd(before, value) if fold.op == "class_sum" else b.select(higher, value, before)
                self._store_vector(after, total, lane)
        self.columns[fold] = total

    @contextmanager
    def _each_vector(self) -> Iterator[tuple[Any, Callable[[Expr], Any]]]:
        """A loop over the block, with a function that gives a formula's vector. Spare lanes hold anything."""
        with cgutils.for_range_slice(self.builder, I64(0), self.count, I64(LANES)) as (lane, _):
            known: dict[Expr, Any] = {}

            def vector(root: Expr) -> Any:
                for expr in walk([root], stop=lambda expr: expr in known or self._is_leaf(expr)):
                    if expr not in known:
                        leaf = self._is_leaf(expr)
                        known[expr] = (
                            self._leaf(expr, lane) if leaf else self._apply(expr, [known[a] for a in expr.args])
                        )
                return known[root]

            yield lane, vector

    def _leaf(self, expr: Expr, lane: Any) -> Any:
        b, kind = self.builder, ir.VectorType(_STORED[expr.dtype], LANES)
        if expr in self.columns:
            value = b.load(b.bitcast(self.at(self.columns[expr], lane), kind.as_pointer()), align=1)
        else:
            value = splat(b, self.scalar(expr, lane), LANES)
            if expr is PRIOR:
                value = b.add(value, ir.Constant(kind, list(range(LANES))))
        return b.icmp_unsigned("!=", value, ir.Constant(kind, None)) if expr.dtype == torch.bool else value

    def _apply(self, expr: Expr, args: list[Any]) -> Any:
        b, op, kind = self.builder, expr.op, ir.VectorType(_STORED[expr.dtype], LANES)
        given = expr.args[0].dtype
        if op in _COMPARISONS:
            return (b.fcmp_ordered if given == torch.float32 else b.icmp_signed)(_COMPARISONS[op], *args)
        if op == "select":
            return b.select(*args)
        if op == "bitcast":
            return b.bitcast(args[0], kind)
        if op in ("sqrt", "floor"):
            name = f"llvm.{op}.v{LANES}f32"
            return b.call(cgutils.get_or_insert_function(b.module, ir.FunctionType(kind, [kind]), name), args)
        if op != "cast":
            if given == torch.float32:
                return getattr(b, _ON_FLOATS[op])(*args, flags=self.float_flags)
            return getattr(b, _ON_INTEGERS[op])(*args)
        if given == torch.bool:
            return (b.uitofp if expr.dtype == torch.float32 else b.zext)(args[0], kind)
        if torch.float32 in (given, expr.dtype):
            return (b.fptosi if given == torch.float32 else b.sitofp)(args[0], kind)
        return (b.sext if expr.dtype == torch.int64 else b.trunc)(args[0], kind)

    def _store_vector(self, value: Any, column: Any, lane: Any) -> None:
        if value.type.element == I1:
            value = self.builder.zext(value, ir.VectorType(I8, LANES))
        self.builder.store(value, self.builder.bitcast(self.at(column, lane), value.type.as_pointer()), align=1)
