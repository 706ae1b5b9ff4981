"""The `reference` backend: plain PyTorch on any device, a bounded number of pairs at a time."""

from collections.abc import Callable, Iterator

import torch
from torch import Tensor

from detassign.backends.batched import batched, shape
from detassign.backends.plan import SIZES, Buffer, Cells, Plan, Program, Scan, Slots, Sweep, Write
from detassign.formulas.expression import CLASS_FOLDS, Expr

CHUNK = 1 << 16

_OPERATIONS: dict[str, Callable[..., Tensor]] = {
    "add": torch.add,
    "sub": torch.sub,
    "mul": torch.mul,
    "div": torch.div,
    "and": torch.bitwise_and,
    "or": torch.bitwise_or,
    "xor": torch.bitwise_xor,
    "shl": torch.bitwise_left_shift,
    "shr": torch.bitwise_right_shift,
    "lt": torch.lt,
    "le": torch.le,
    "eq": torch.eq,
    "select": torch.where,
    "floor": torch.floor,
    # PyTorch's float32 root is not correctly rounded on every CPU. MPS has no float64.
    "sqrt": lambda x: x.sqrt() if x.is_mps else x.double().sqrt().float(),
}


def build(plan: Plan) -> Program:
    arguments = plan.arguments()
    plan = batched(plan)
    scratch = plan.scratch()

    @torch.no_grad()
    def run(tensors: list[Tensor], values: tuple[int, ...]) -> None:
        sizes, device = dict(zip(SIZES, values, strict=True)), tensors[0].device
        memory: dict[Buffer, Tensor] = dict(zip(arguments, tensors, strict=True))
        memory |= {buffer: torch.zeros(shape(buffer, sizes), dtype=buffer.dtype, device=device) for buffer in scratch}
        call = _Pairs(memory, sizes, device, 1, {})
        for scan in plan.scans:
            for pairs in _list_pairs(scan, call):
                kept = pairs.where(scan.screen).where(scan.keep)
                for each in kept.each_channel() if scan.per_channel else [kept]:
                    for write in scan.writes if each.count else ():
                        _fold(write, each)

    return run


class _Pairs:
    """A flat list of pairs, on which formulas are evaluated."""

    def __init__(
        self,
        memory: dict[Buffer, Tensor],
        sizes: dict[str, int],
        device: torch.device,
        count: int,
        indices: dict[str, Tensor],
    ) -> None:
        self.memory, self.sizes, self.device, self.count, self.indices = memory, sizes, device, count, indices
        self.known: dict[Expr, Tensor] = {}

    def of(self, count: int, **indices: Tensor) -> "_Pairs":
        return _Pairs(self.memory, self.sizes, self.device, count, {name: i.int() for name, i in indices.items()})

    def take(self, rows: Tensor, **more: Tensor) -> "_Pairs":
        return self.of(len(rows), **{name: index[rows] for name, index in self.indices.items()} | more)

    def where(self, condition: Expr) -> "_Pairs":
        if not self.count or (condition.op == "constant" and condition.detail):
            return self
        return self.take(self[condition].nonzero()[:, 0])

    def each_channel(self) -> Iterator["_Pairs"]:
        for channel in _chunks(self.sizes["channels"], self.device, 1):
            yield self.of(self.count, **self.indices, channel=channel)

    def __getitem__(self, expr: Expr) -> Tensor:
        return self._evaluate(expr).expand(self.count)

    def _evaluate(self, expr: Expr) -> Tensor:
        if expr not in self.known:
            self.known[expr] = self._compute(expr)
        return self.known[expr]

    def _compute(self, expr: Expr) -> Tensor:
        if expr.op == "variable" and expr.detail in self.indices:
            return self.indices[expr.detail]
        if expr.op in ("variable", "constant"):
            number = self.sizes[expr.detail] if expr.op == "variable" else expr.detail
            return torch.full((1,), number, dtype=expr.dtype, device=self.device)
        if expr.op in CLASS_FOLDS:
            return self._over_classes(expr)
        args = [self._evaluate(arg) for arg in expr.args]
        if expr.op == "load":
            return self.memory[expr.detail][tuple(arg.long() for arg in args)].to(expr.dtype)
        if expr.op == "cast":
            return args[0].to(expr.dtype)
        if expr.op == "bitcast":
            return args[0].view(expr.dtype)
        return _OPERATIONS[expr.op](*args)

    def _over_classes(self, expr: Expr) -> Tensor:
        total = torch.full((1,), CLASS_FOLDS[expr.op], dtype=expr.dtype, device=self.device)
        known = {part: value for part, value in self.known.items() if "channel" not in part.variables}
        for channels in _chunks(self.sizes["channels"], self.device, max(CHUNK // self.count, 1)):
            pairs = self.of(self.count, **self.indices | {"channel": channels[:, None]})
            pairs.known |= known
            for term in pairs._evaluate(expr.args[0]).expand(len(channels), self.count):
                total = total + term if expr.op == "class_sum" else torch.maximum(total, term)
            known = {part: value for part, value in pairs.known.items() if "channel" not in part.variables}
        return total


def _chunks(total: int, device: torch.device, size: int = CHUNK) -> Iterator[Tensor]:
    for start in range(0, total, size):
        yield torch.arange(start, min(start + size, total), device=device)


def _list_pairs(scan: Scan, call: _Pairs) -> Iterator[_Pairs]:
    source = scan.source
    if isinstance(source, Sweep):
        outer, inner, rows, columns = "image", "prior", call.sizes["images"], call.sizes["priors"]
    else:
        outer, inner, rows, columns = "object", "slot", call.sizes[scan.over], int(call[source.count])
    for flat in _chunks(rows * columns, call.device):
        seeds = call.of(len(flat), **{outer: flat // columns, inner: flat % columns}).where(source.active)
        if not seeds.count:
            continue
        if isinstance(source, Sweep):
            yield seeds.of(seeds.count, **seeds.indices, object=seeds[source.object])
        elif isinstance(source, Slots):
            yield seeds.of(seeds.count, **seeds.indices, prior=seeds[source.prior])
        else:
            assert isinstance(source, Cells)
            yield from _list_cells(source, seeds)


def _list_cells(cells: Cells, seeds: _Pairs) -> Iterator[_Pairs]:
    counts = seeds[cells.columns].long() * seeds[cells.rows]
    ends = counts.cumsum(0)
    for flat in _chunks(int(ends[-1]), seeds.device):
        seed = torch.searchsorted(ends, flat, right=True)
        first, columns, column_step, row_step = (
            seeds[part][seed] for part in (cells.first, cells.columns, cells.column_step, cells.row_step)
        )
        cell = flat - (ends - counts)[seed]
        yield seeds.take(seed, prior=first + cell // columns * row_step + cell % columns * column_step)


def _fold(write: Write, pairs: _Pairs) -> None:
    buffer, value = pairs.memory[write.buffer], pairs[write.value]
    index = tuple(pairs[arg].long() for arg in write.target.args)
    if write.fold == "set":
        buffer[index] = value.to(buffer.dtype)
        return
    flat = buffer.as_strided((1 + sum((n - 1) * s for n, s in zip(buffer.shape, buffer.stride(), strict=True)),), (1,))
    position = torch.stack([i * stride for i, stride in zip(index, buffer.stride(), strict=True)]).sum(0)
    if write.fold == "top":
        _keep_top(flat, position, value, write.k)
    elif write.fold == "push":
        position, order = position.sort(stable=True)
        rank = torch.arange(len(position), device=flat.device) - torch.searchsorted(position, position)
        flat[position + flat[position] + rank + 1] = value[order]
        flat.index_add_(0, position, torch.ones_like(position))
    else:
        flat.scatter_reduce_(0, position, value, "sum" if write.fold == "add" else "amax")


def _keep_top(flat: Tensor, row: Tensor, value: Tensor, k: int) -> None:
    rows = torch.unique(row)
    held = flat[rows[:, None] + torch.arange(k, device=flat.device)]
    value, order = torch.cat([value, held.flatten()]).sort(descending=True)
    row, order = torch.cat([row, rows.repeat_interleave(k)])[order].sort(stable=True)
    rank = torch.arange(len(row), device=flat.device) - torch.searchsorted(row, row)
    flat[(row + rank)[rank < k]] = value[order][rank < k]
