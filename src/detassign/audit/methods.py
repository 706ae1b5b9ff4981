"""What is audited: a rule, with the priors and the habits of the detector around it."""

import dataclasses
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from detassign.anchors.sizes import Shapes
from detassign.rules.base import Rule, innermost
from detassign.rules.hungarian import Hungarian
from detassign.rules.presets import PRESETS, find_preset, get
from detassign.rules.presets.preset import ULTRALYTICS
from detassign.sampling.uniform import Sampled
from detassign.structures.checks import check_number
from detassign.structures.grid import Grid

GridMaker = Callable[[Sequence[int]], Grid]

_QUERY_ROWS = 10
_PLAIN_PRESET = "yolox"  # It lends its points to a rule like no preset's.


@dataclass(frozen=True)
class Head:
    """What a detector does outside its rule.

    Attributes:
        untrained_reach: An untrained box reaches this many strides to each side of its prior. With `None` it is the
            anchor, or on points a box of one stride.
        untrained_score: Every untrained score. `None` is that of Ultralytics: five objects a level on 640 x 640 px.
        min_side: The loader keeps only boxes whose sides are above this many pixels.
        max_aspect: And whose ratio of sides is below this.
    """

    untrained_reach: float | None = None
    untrained_score: float | None = 0.01
    min_side: float = 0.0
    max_aspect: float = math.inf

    def __post_init__(self) -> None:
        if not 0 <= self.min_side < math.inf:
            raise ValueError(f"min_side is {self.min_side!r}; expected a number of pixels, at least 0")


@dataclass(frozen=True)
class Method:
    """A rule as it is trained. `Method.of` makes one from a preset's name or from a rule.

    Attributes:
        grid: Makes the priors for a (height, width). With `None`, the objects' own boxes stand in for proposals.
        loss: The preset whose loss trains it.
        priors_of: The preset that lent a bare rule its priors, which the audit reports.
    """

    name: str
    rule: Rule
    grid: GridMaker | None
    head: Head = dataclasses.field(default_factory=Head)
    loss: str | None = None
    priors_of: str | None = None

    @classmethod
    def of(cls, method: "str | Rule | Method", name: str | None = None, grid: Grid | None = None) -> "Method":
        """A rule gets the priors, head and loss of the preset that `get` made it from, or else of that most like it.

        Of a `grid`, all but the size is used.
        """
        if isinstance(method, str):
            made = cls(method, get(method), _grid(method), _head(method), method)
        elif isinstance(method, Rule):
            preset = innermost(method)._preset or _nearest_preset(method)
            head, lender = _head(preset) if preset else Head(), preset or _PLAIN_PRESET
            made = cls(type(method).__name__, method, _grid(lender), head, preset, lender)
        elif isinstance(method, Method):
            made = method
        else:
            raise TypeError(f"a method is a preset's name, a Rule or a Method; got {method!r}")
        if grid is not None:
            made = replace(made, grid=partial(tiled, grid), priors_of=None)
        return replace(made, name=name or made.name)

    @property
    def rotated(self) -> bool:
        """Whether the rule takes rotated boxes. The others get their envelopes."""
        return getattr(innermost(self.rule), "overlap", None) == "probiou"

    def with_strides(self, strides: Sequence[float]) -> "Method":
        """On other levels. Each takes the anchors of the nearest present level, scaled with the stride."""
        for stride in strides:
            check_number("a stride", stride, above=0)
        return replace(self, grid=partial(_at_strides, self._gridded(), sorted(set(strides))))

    def with_shapes(self, shapes: Shapes) -> "Method":
        return replace(self, grid=partial(_with_shapes, self._gridded(), shapes))

    def _gridded(self) -> GridMaker:
        if self.grid is None:
            raise ValueError(f"{self.name} has no grid, and so no strides or anchors to change")
        return self.grid


def tiled(grid: Grid, size: Sequence[int]) -> Grid:
    """The same levels over another (height, width)."""
    if tuple(size) == grid.size:
        return grid
    return Grid(size, [level.stride for level in grid.levels], [level.shapes for level in grid.levels], grid.offset)


def level_strides(grid: Grid) -> tuple[float, ...]:
    return tuple(max(level.stride) for level in grid.levels)


def _at_strides(make: GridMaker, strides: Sequence[float], size: Sequence[int]) -> Grid:
    grid, shapes = make(size), []
    for stride in strides:
        level = min(grid.levels, key=lambda level: abs(math.log(max(level.stride) / stride)))
        factor = stride / max(level.stride)
        shapes.append([(width * factor, height * factor) for width, height in level.shapes])
    return Grid(size, strides, shapes, grid.offset)


def _with_shapes(make: GridMaker, shapes: Shapes, size: Sequence[int]) -> Grid:
    grid = make(size)
    cells = [(level.rows, level.columns) for level in grid.levels]
    return Grid(size, [level.stride for level in grid.levels], shapes, grid.offset, cells)


def _grid(preset: str) -> GridMaker | None:
    found = find_preset(preset)
    return _queries if isinstance(found.rule, Hungarian) else found.grid


def _queries(size: Sequence[int]) -> Grid:
    """DETR's 100 queries, spread evenly."""
    return Grid(size, [[side / _QUERY_ROWS for side in size]], level_sizes=[(_QUERY_ROWS, _QUERY_ROWS)])


def _head(preset: str) -> Head:
    if find_preset(preset).peer.startswith(ULTRALYTICS):
        # YOLO26's distances start at their bias; the others' at the mean of 16 equally likely bins.
        return Head(2.0 if preset.startswith("yolo26") else 7.5, None, min_side=2, max_aspect=100)
    return Head(4.0) if preset == "autoassign" else Head()


def _nearest_preset(rule: Rule) -> str | None:
    """Of the presets of its class. Proposals would hide every loss, so only an equal preset may lack a grid."""
    own = innermost(rule)

    def likeness(name: str) -> tuple[int, ...]:
        preset = PRESETS[name]
        other: Any = innermost(preset.rule)
        fields = dataclasses.fields(other)
        return (
            preset.rule == rule,
            preset.grid is not None,
            isinstance(preset.rule, Sampled) == isinstance(rule, Sampled),
            sum(getattr(own, field.name) == getattr(other, field.name) for field in fields),
            sum(field.default == getattr(other, field.name) for field in fields),
        )

    related = [name for name, preset in PRESETS.items() if isinstance(own, type(innermost(preset.rule)))]
    return max(related, key=likeness, default=None)
