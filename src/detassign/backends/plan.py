"""The interface between rules and backends: a plan is a list of scans, each of which folds formulas into buffers.

There are four ways to list pairs (`Slots`, `Cells`, `Overlaps`, `Sweep`) and five ways to fold them (`Write.fold`).
A backend implements these nine and the operations of an expression, and knows nothing else.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, fields, replace
from typing import Literal, Self

import torch

from detassign.formulas.expression import Expr, Value, cast, constant, node, variable, walk

# The pair that a formula is about. SLOT numbers the places where one object looks; CHANNEL runs over the classes.
IMAGE, OBJECT, PRIOR, SLOT, CHANNEL = map(variable, ("image", "object", "prior", "slot", "channel"))
# The numbers that come with each call, in this order. Plans and kernels do not depend on their values.
SIZES = ("images", "objects", "regions", "priors", "channels", "height", "width", "listed")

TRUE, FALSE, ZERO = constant(True), constant(False), constant(0)


@dataclass(frozen=True)
class Argument:
    """A tensor that comes with the call, in any layout. Formulas see floats as float32."""

    name: str
    dtype: torch.dtype
    ndim: int

    def __getitem__(self, index: Value) -> Expr:
        dtype = torch.float32 if self.dtype.is_floating_point else self.dtype
        return _load(self, dtype if dtype in (torch.float32, torch.int64, torch.bool) else torch.int32, index)


@dataclass(frozen=True)
class Scratch:
    """Working memory that starts as zeros: `[object, column]`, or `[image, row, column]` for the other kinds.

    A scan touches the rows of its own image only, so a backend that goes image by image can keep just one image's.
    """

    number: int
    dtype: torch.dtype
    per: Literal["object", "prior", "tile", "image"]
    width: int = 1

    def __getitem__(self, index: Value) -> Expr:
        return _load(self, self.dtype, index)


type Buffer = Argument | Scratch


def _load(buffer: Buffer, dtype: torch.dtype, index: Value) -> Expr:
    return node("load", dtype, *map(constant, index if isinstance(index, tuple) else (index,)), detail=buffer)


@dataclass(frozen=True, eq=False)
class _Formulas:
    """A record whose fields are formulas, tuples of them, or records like it."""

    def formulas(self) -> Iterator[Expr]:
        for field in fields(self):
            value = getattr(self, field.name)
            for part in value if isinstance(value, tuple) else (value,):
                if isinstance(part, Expr):
                    yield part
                elif isinstance(part, _Formulas):
                    yield from part.formulas()

    def rewritten(self, change: Callable[[Expr], Expr]) -> Self:
        def visit(value: object) -> object:
            if isinstance(value, tuple):
                return tuple(map(visit, value))
            if isinstance(value, _Formulas):
                return value.rewritten(change)
            return change(value) if isinstance(value, Expr) else value

        return replace(self, **{field.name: visit(getattr(self, field.name)) for field in fields(self)})


@dataclass(frozen=True, eq=False)
class Slots(_Formulas):
    """For each object and each of its `count` slots that is `active`: one prior, given by a formula."""

    count: Expr
    active: Expr
    prior: Expr


@dataclass(frozen=True, eq=False)
class Cells(_Formulas):
    """For each object and active slot, a rectangle: the priors `first + row * row_step + column * column_step`."""

    count: Expr
    active: Expr
    first: Expr
    columns: Expr
    rows: Expr
    column_step: Expr
    row_step: Expr


@dataclass(frozen=True, eq=False)
class Overlaps(_Formulas):
    """For each object and active slot, those priors from `first` up to `end` whose `box` meets the object's `reach`.

    Only priors that are `among` count. `among` and `box` depend on the prior alone, so a backend can index them.
    Boxes that share just an edge do meet.
    """

    count: Expr
    active: Expr
    first: Expr
    end: Expr
    reach: tuple[Expr, ...]
    among: Expr
    box: tuple[Expr, ...]


@dataclass(frozen=True, eq=False)
class Sweep(_Formulas):
    """Each prior of each image that is `active`, with one object, given by a formula."""

    active: Expr = TRUE
    object: Expr = ZERO


type Source = Slots | Cells | Overlaps | Sweep
type Fold = Literal["set", "max", "add", "top", "push"]


@dataclass(frozen=True, eq=False)
class Write(_Formulas):
    """Folds `value` into the element that the load `target` reads.

    - `set` stores it. Pairs with one target must agree on the value.
    - `max` and `add` take int64, so that the result does not depend on the order of the pairs.
    - `top` keeps the `k` largest int64 values, falling, from `target` on along its row.
    - `push` appends an int64, in any order, to an object's list: `target` is its length, and the items follow.
    """

    fold: Fold
    target: Expr
    value: Expr
    k: int = 1

    @classmethod
    def of(cls, fold: Fold, target: Expr, value: Value, k: int = 1) -> Write:
        return cls(fold, target, cast(value, target.dtype), k)

    @property
    def buffer(self) -> Buffer:
        buffer: Buffer = self.target.detail
        return buffer


@dataclass(frozen=True, eq=False)
class Scan(_Formulas):
    """Applies `writes` to each pair of `source` for which `screen` and `keep` hold.

    `screen` is cheap and rejects most pairs, so it pays to test it first. With `over="regions"` the ignore regions
    stand in for the objects. Loads are not guarded by these tests, nor a source's loads by `active`.
    """

    source: Source
    writes: tuple[Write, ...]
    screen: Expr = TRUE
    keep: Expr = TRUE
    over: Literal["objects", "regions"] = "objects"

    @property
    def per_channel(self) -> bool:
        """Whether the writes are made once for each class, which is so if a target depends on `CHANNEL`."""
        return any("channel" in write.target.variables for write in self.writes)

    def loads(self) -> list[Expr]:
        """The loads that are read, which leaves out the targets."""
        written = (part for write in self.writes for part in (*write.target.args, write.value))
        return [expr for expr in walk([*self.source.formulas(), self.screen, self.keep, *written]) if expr.op == "load"]


@dataclass(frozen=True, eq=False)
class Plan:
    """Scans to run in order. `image_of` has the arguments that give each object's and each region's image.

    An image index out of range is taken as the nearest image. `places` has each object's y in its second column. It has
    no effect on results: a backend may take neighbours together.
    """

    scans: tuple[Scan, ...]
    image_of: Mapping[str, Argument]
    places: Argument | None = None

    def buffers(self) -> list[Buffer]:
        """Every buffer in use, in order of first use."""
        found: dict[Buffer, None] = dict.fromkeys(self.image_of.values())
        for scan in self.scans:
            found.update((expr.detail, None) for expr in walk(scan.formulas()) if expr.op == "load")
        if self.places is not None:
            found[self.places] = None
        return list(found)

    def arguments(self) -> list[Argument]:
        return [buffer for buffer in self.buffers() if isinstance(buffer, Argument)]

    def scratch(self) -> list[Scratch]:
        return [buffer for buffer in self.buffers() if isinstance(buffer, Scratch)]


# A backend turns a plan into one of these. It takes the tensors of `plan.arguments()` and the values of `SIZES`.
type Program = Callable[[list[torch.Tensor], tuple[int, ...]], None]
