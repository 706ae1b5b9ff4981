"""Writes a launch as Triton source: two functions for each scan's formulas, and a kernel that runs the scans."""

import hashlib
import linecache
import math
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from functools import cache
from types import ModuleType
from typing import Any, NamedTuple

import torch
import triton

from detassign.backends.batched import TILE
from detassign.backends.plan import SIZES, TRUE, Argument, Buffer, Cells, Scan, Scratch, Slots, Sweep, Write
from detassign.backends.triton.launches import side
from detassign.formulas.expression import CLASS_FOLDS, Expr, same_for_all_classes, walk

INTERPRETED: bool = triton.knobs.runtime.interpret
_ACCESS = "tl" if INTERPRETED else "kernels"  # The latter's loops only help the compiler.
_TYPES = {torch.bool: "tl.int1", torch.int32: "tl.int32", torch.int64: "tl.int64", torch.float32: "tl.float32"}
_OPERATIONS = {
    "add": "{} + {}",
    "sub": "{} - {}",
    "mul": "{} * {}",
    "div": "tl.div_rn({}, {})",  # Plain division and root are approximate.
    "sqrt": "tl.sqrt_rn({})",
    "floor": "tl.floor({})",
    "and": "{} & {}",
    "or": "{} | {}",
    "xor": "{} ^ {}",
    "shl": "{} << {}",
    "shr": "{} >> {}",
    "lt": "{} < {}",
    "le": "{} <= {}",
    "eq": "{} == {}",
    "select": "tl.where({}, {}, {})",
    "cast": "{}.to({type})",
    "bitcast": "{}.to({type}, bitcast=True)",
}
_FOLDS = {
    "set": _ACCESS + ".store({base} + {offset}, {value}, mask=live)",
    "max": 'tl.atomic_max({base} + {offset}, {value}, mask=live, sem="relaxed")',
    "add": 'tl.atomic_add({base} + {offset}, {value}, mask=live, sem="relaxed")',
    "top": "kernels.keep_top({base} + {offset}, {value} + zero, live, {k})",
    "push": "kernels.push({base} + {offset}, {value}, live)",
}
_INDICES = {"priors": ("image", "prior", "object"), "objects": ("object", "slot", "prior")}
HEADER = "import triton\nimport triton.language as tl\nfrom detassign.backends.triton import kernels\n"


class _Parameter(NamedTuple):
    name: str
    integer: str | None = None
    pointee: torch.dtype | None = None

    def __str__(self) -> str:
        return f"{self.name}: {self.integer}" if self.integer else self.name


class Launch:
    """A kernel, which takes its `parameters`, then `group` and `BLOCK`.

    A parameter is one of `SIZES`, `"arena"`, a scratch buffer for its offset in that, or an argument with a number:
    0 for its pointer, and then one for each stride.
    """

    def __init__(self, scans: Sequence[Scan]) -> None:
        self.side = side(scans[0])
        loads = (expr for scan in scans for expr in walk(scan.formulas()) if expr.op == "load")
        buffers = list(dict.fromkeys(load.detail for load in loads))
        self.arguments = [buffer for buffer in buffers if isinstance(buffer, Argument)]
        self.scratch = [buffer for buffer in buffers if isinstance(buffer, Scratch)]
        self._names = {buffer: f"buffer{number}" for number, buffer in enumerate(buffers)}
        self._shared = [*SIZES, *self._names.values(), *(s for a in self.arguments for s in self._strides(a))]
        functions = [text for number, scan in enumerate(scans) for text in self._functions(number, scan)]
        self.parameters = self._parameters()
        self.source = "\n\n".join([HEADER, *functions, self._kernel(scans)])
        self.kernel = load_kernel(self.source)
        self._binaries: dict[tuple[torch.device, int, int], Any] = {}

    def binary(self, device: torch.device, block: int, warps: int) -> Any:
        """Compiled for `device`, which must be the current one. It takes addresses for tensors."""
        key = device, block, warps
        if key not in self._binaries:
            examples = [parameter.pointee or 0 for parameter in self.parameters.values()]
            # A fused multiply-add rounds once where the other backends and the peers round twice: it splits ties.
            self._binaries[key] = self.kernel.warmup(
                *examples, 0, block, grid=(1,), num_warps=warps, enable_fp_fusion=False
            )
        return self._binaries[key]

    def _parameters(self) -> dict[object, _Parameter]:
        parameters: dict[object, _Parameter] = {size: _Parameter(size, "tl.int32") for size in SIZES}
        parameters["arena"] = _Parameter("arena", pointee=torch.int64)
        for argument in self.arguments:
            strides = (_Parameter(name, "tl.int64") for name in self._strides(argument))
            parts = _Parameter(self._names[argument], pointee=argument.dtype), *strides
            parameters |= {(argument, number): part for number, part in enumerate(parts)}
        return parameters | {buffer: _Parameter(f"{self._names[buffer]}_offset", "tl.int64") for buffer in self.scratch}

    def _strides(self, buffer: Buffer) -> list[str]:
        if isinstance(buffer, Argument):
            return [f"{self._names[buffer]}_stride{axis}" for axis in range(buffer.ndim)]
        rows = {"prior": "priors", "tile": f"((priors + {TILE - 1}) // {TILE})", "image": "1"}
        return [*([] if buffer.per == "object" else [f"{rows[buffer.per]} * {buffer.width}"]), str(buffer.width), "1"]

    def _functions(self, number: int, scan: Scan) -> tuple[str, str]:
        source, indices = scan.source, _INDICES["priors" if self.side == "priors" else "objects"]
        if isinstance(source, Cells):
            results = [source.first, source.columns, source.rows, source.column_step, source.row_step]
        else:
            assert isinstance(source, Slots | Sweep)
            results = [source.prior if isinstance(source, Slots) else source.object]
        listing = self._function(f"listing{number}", indices[:2])
        returned = [f"({listing.value(result)} + zero).to(tl.int32)" for result in results]
        listing.line(f"return live & {listing.value(source.active)}, {', '.join(returned)}")

        folding = self._function(f"folding{number}", indices)
        if scan.screen is not TRUE:
            folding.line(f"live = live & {folding.value(scan.screen)}")
            folding.line("if kernels.anywhere(live):")
            folding.depth += 1
        folding.line(f"live = live & {folding.value(scan.keep)}")
        with folding.each_channel(write.value for write in scan.writes) if scan.per_channel else nullcontext():
            for write in scan.writes:
                folding.fold(write)
        return listing.text(), folding.text()

    def _function(self, name: str, indices: Sequence[str]) -> "_Function":
        function = _Function(self, f"@triton.jit\ndef {name}(args, {', '.join(indices)}, live):")
        function.line(f"{', '.join(self._shared)} = args")
        function.line("zero = tl.zeros(live.shape, tl.int64)")
        return function

    def _kernel(self, scans: Sequence[Scan]) -> str:
        parameters = [*self.parameters.values(), _Parameter("group", "tl.int32")]
        # Triton would compile again whenever a size became 1 or a multiple of 16, or a view lost its alignment.
        numbers, pointers = ([p.name for p in parameters if bool(p.integer) == wanted] for wanted in (True, False))
        header = (
            f"@triton.jit(do_not_specialize={numbers}, do_not_specialize_on_alignment={pointers})\n"
            f"def launch({', '.join(map(str, parameters))}, BLOCK: tl.constexpr):"
        )
        kernel = _Function(self, header)
        for buffer in self.scratch:
            name = self._names[buffer]
            kernel.line(f"{name} = (arena + {name}_offset).to(tl.pointer_type({_TYPES[buffer.dtype]}))")
        kernel.line(f"args = ({', '.join(self._shared)})")
        for number, scan in enumerate(scans):
            formulas = f"listing{number}, folding{number}, args"
            if isinstance(scan.source, Sweep):
                kernel.line(f"kernels.sweep({formulas}, priors, BLOCK)")
                kernel.line("tl.debug_barrier()")
            else:
                expand = "kernels.cells" if isinstance(scan.source, Cells) else "kernels.slots"
                slots = kernel.value(scan.source.count)
                kernel.line(f"kernels.scan_objects({expand}, {formulas}, {self.side}, group, {slots}, BLOCK)")
        return kernel.text()

    def element(self, load: Expr, indices: Sequence[str]) -> tuple[str, str]:
        """The buffer's name, and the element's offset in it. Offsets are 64-bit, and always a block."""
        strides = self._strides(load.detail)
        terms = (f" + {index}.to(tl.int64) * {stride}" for index, stride in zip(indices, strides, strict=True))
        return self._names[load.detail], f"(zero{''.join(terms)})"


class _Function:
    """The text of one function, with the formulas that already have a name in it."""

    def __init__(self, launch: Launch | None, header: str) -> None:
        self._launch, self._lines, self.depth = launch, [header], 1
        self._known: dict[Expr, str] = {}

    def line(self, text: str) -> None:
        self._lines.append("    " * self.depth + text)

    def text(self) -> str:
        return "\n".join(self._lines) + "\n"

    def value(self, root: Expr) -> str:
        for expr in walk([root], stop=lambda expr: expr in self._known or expr.op in CLASS_FOLDS):
            if expr not in self._known:
                self._known[expr] = self._define(expr)
        return self._known[root]

    def fold(self, write: Write) -> None:
        base, offset = self._element(write.target)
        self.line(_FOLDS[write.fold].format(base=base, offset=offset, value=self.value(write.value), k=write.k))

    def _element(self, load: Expr) -> tuple[str, str]:
        assert self._launch is not None
        return self._launch.element(load, [self.value(index) for index in load.args])

    def _name(self, code: str) -> str:
        name = f"v{len(self._lines)}"
        self.line(f"{name} = {code}")
        return name

    def _define(self, expr: Expr) -> str:
        if expr.op == "variable":
            return str(expr.detail)
        if expr.op == "constant":
            return self._name(f"tl.full([], {_literal(expr.detail)}, {_TYPES[expr.dtype]})")
        if expr.op in CLASS_FOLDS:
            return self._over_classes(expr)
        args = [self._known[arg] for arg in expr.args]
        if expr.op == "load":
            base, offset = self._element(expr)
            return self._name(f"{_ACCESS}.load({base} + {offset}, mask=live, other=0).to({_TYPES[expr.dtype]})")
        return self._name(_OPERATIONS[expr.op].format(*args, type=_TYPES[expr.dtype]))

    def _over_classes(self, fold: Expr) -> str:
        total = self._name(f"tl.full(live.shape, {_literal(CLASS_FOLDS[fold.op])}, tl.float32)")
        with self.each_channel(fold.args):
            term = self.value(fold.args[0])
            higher = f"tl.where(({term} > {total}) | ({term} != {term}), {term}, {total})"
            self.line(f"{total} = {total} + {term}" if fold.op == "class_sum" else f"{total} = {higher}")
        return total

    @contextmanager
    def each_channel(self, roots: Iterable[Expr]) -> Iterator[None]:
        for part in same_for_all_classes(roots):
            self.value(part)
        outside = dict(self._known)
        self.line("channel = tl.full([], 0, tl.int32)")
        self.line("while channel < channels:")
        self.depth += 1
        yield
        self.line("channel += 1")
        self.depth -= 1
        self._known = outside


def device_function(formula: Expr, variables: Sequence[Expr]) -> Any:
    """A formula without loads, as a function that a kernel can take."""
    function = _Function(None, f"@triton.jit\ndef launch({', '.join(variable.detail for variable in variables)}):")
    function.line(f"return {function.value(formula)}")
    return load_kernel(f"{HEADER}\n\n{function.text()}")


def _literal(number: float) -> str:
    return repr(number) if math.isfinite(number) else f'float("{number}")'


@cache
def load_kernel(source: str) -> Any:
    """Triton reads a function's text through `linecache`, so no file is needed. It caches binaries by that text."""
    module = ModuleType(f"detassign_kernel_{hashlib.sha256(source.encode()).hexdigest()[:16]}")
    path = f"{module.__name__}.py"
    linecache.cache[path] = (len(source), None, source.splitlines(keepends=True), path)
    sys.modules[module.__name__] = module
    exec(compile(source, path, "exec"), module.__dict__)
    return module.launch
