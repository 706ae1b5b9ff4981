"""Where an object looks. On a grid that is a small window on each level; other priors are found through an index."""

import math
from collections.abc import Sequence
from functools import reduce
from typing import Literal

from detassign.backends.plan import FALSE, OBJECT, SLOT, TRUE, ZERO, Cells, Overlaps, Slots
from detassign.formulas.boxes import Box, Point, depth, hull, squared_distance
from detassign.formulas.expression import Expr, Value, constant, variable
from detassign.formulas.ops import floor, maximum, minimum, sqrt, to_index, where
from detassign.formulas.rotated import RotatedBox
from detassign.steps.pairs import Pairs, Ranked, Search, checked_k
from detassign.steps.scene import Scene
from detassign.structures.layout import COLUMNS, FIRST, ROWS, STEP

Over = Literal["objects", "regions"]
EVERYWHERE = Box(-math.inf, -math.inf, math.inf, math.inf)

# Windows that an exact test follows are a little generous, so that rounding cannot cost a pair.
_IOU_SLACK = 0.99
_CELL_SLACK = 0.01


def centered_in(scene: Scene, box: Box, margin: float = 0.0, over: Over = "objects") -> Pairs:
    """The priors whose centre is more than `margin` pixels inside `box`, which may depend on the object and level."""
    pair = scene.pair
    if not pair.layout.regular:
        first, center = pair.slab(FIRST), pair.center
        reach, points = tuple(map(constant, box)), (*center, *center)
        source = Overlaps(_slabs(scene), TRUE, first, first + pair.slab(COLUMNS), reach, TRUE, points)
        return _pairs(scene, Search(source, SLOT, over=over)).where(depth(center, box) > margin)
    offset = pair.layout.offset

    def span(low: Value, high: Value, stride: Expr, cells: Expr) -> tuple[Expr, Expr]:
        # Rounding can only put the cell nearest to a side in doubt, and the exact test decides that one.
        first, last = (floor(side / stride + (0.5 - offset)) for side in (low + margin, high - margin))
        first = first + where((first + offset) * stride - low > margin, 0.0, 1.0)
        end = last + where(high - (last + offset) * stride > margin, 1.0, 0.0)
        return to_index(first, 0, cells), to_index(end, 0, cells)

    left, right = span(box.x1, box.x2, pair.stride.x, pair.slab(COLUMNS))
    top, bottom = span(box.y1, box.y2, pair.stride.y, pair.slab(ROWS))
    return _rectangle(scene, Box(left, top, right, bottom), over)


def in_cells(scene: Scene, first: Point, last: Point) -> Pairs:
    """On a grid, the priors from the cell `first` to the cell `last` of each level, as far as it has them."""
    corners = zip((*first, last.x + 1, last.y + 1), (*scene.pair.cells, *scene.pair.cells), strict=True)
    return _rectangle(scene, Box(*(to_index(corner, 0, cells) for corner, cells in corners)), "objects")


def _rectangle(scene: Scene, span: Box, over: Over) -> Pairs:
    (columns, rows), step = span.size, scene.pair.slab(STEP)
    first, row_step = _prior_at(scene, span.x1, span.y1), step * scene.pair.slab(COLUMNS)
    cells = Cells(_slabs(scene), (columns > 0) & (rows > 0), first, columns, rows, step, row_step)
    return _pairs(scene, Search(cells, SLOT, over=over))


def inside(scene: Scene, box: Box | RotatedBox, margin: float = 0.0) -> Pairs:
    """`centered_in` for either geometry. A rotated box has no margin, and its sides count as inside."""
    if isinstance(box, Box):
        return centered_in(scene, box, margin)
    return centered_in(scene, box.bounds.grown(Point(0.5, 0.5))).where(box.contains(scene.pair.center), selective=True)


def near_center(scene: Scene, radius: float) -> Pairs:
    """The priors less than `radius` strides from the object's centre on both axes."""
    if not isinstance(radius, Expr) and not radius >= 0:
        raise ValueError(f"radius is {radius!r}; expected a number, at least 0")
    return centered_in(scene, center_square(scene, radius))


def center_square(scene: Scene, radius: Value) -> Box:
    return Box.around(scene.pair.object.center, scene.pair.stride.times(radius))


def touching(scene: Scene, box: Box, reach: Box | None = None, over: Over = "objects") -> Pairs:
    """The priors whose `box`, such as their predicted one, meets `reach`. By default that is the object."""
    reach = scene.pair.object if reach is None else reach
    source = Overlaps(constant(1), TRUE, ZERO, variable("priors"), tuple(map(constant, reach)), TRUE, tuple(box))
    return _pairs(scene, Search(source, over=over))


def predictions_reaching(scene: Scene, least_iou: float) -> Pairs:
    """Every prior whose predicted box has an IoU of `least_iou` or more with the object, and some others."""
    # Their IoU along each axis is no less, which bounds the distance of their centres: shrunk so, they still meet.
    factor = (1 - least_iou * _IOU_SLACK) / (1 + least_iou * _IOU_SLACK)
    return touching(scene, scene.pair.predicted.scaled(factor), scene.pair.object.scaled(factor))


def anchors_reaching(
    scene: Scene, box: Box, least_iou: Value = 0.0, over: Over = "objects", shapes: Sequence[Point] = ()
) -> Pairs:
    """Every anchor that overlaps `box` with an IoU of `least_iou` or more, and some others.

    With `shapes`, a prior stands for an anchor of each of them, about its centre.
    """
    pair, size = scene.pair, box.size
    if not pair.layout.regular and not shapes:
        return touching(scene, pair.anchor, box, over)

    def window(shape: Point) -> Box:
        needed = (box.area + shape.x * shape.y) * (least_iou / (1 + least_iou) * _IOU_SLACK)
        widest, tallest = minimum(size.x, shape.x), minimum(size.y, shape.y)
        reach = Point(
            (size.x + shape.x) / 2 - needed / tallest + pair.stride.x * _CELL_SLACK,
            (size.y + shape.y) / 2 - needed / widest + pair.stride.y * _CELL_SLACK,
        )
        return Box.around(box.center, Point(*(where(needed <= widest * tallest, side, -math.inf) for side in reach)))

    return centered_in(scene, reduce(hull, map(window, shapes or [pair.shape])), over=over)


def cell_of(scene: Scene, point: Point, shift: float = 0.0) -> Point:
    """The column and row that hold `point` on each level of a grid, or the nearest that exist."""
    axes = zip(scene.pair.in_cells(point), scene.pair.cells, strict=True)
    return Point(*(to_index(at + shift, 0, cells - 1) for at, cells in axes))


def in_cell(scene: Scene, cell: Point) -> Pairs:
    """The priors of one cell on each level, which must exist."""
    return _pairs(scene, Search(Slots(_slabs(scene), TRUE, _prior_at(scene, *cell)), SLOT))


def home_cell(scene: Scene) -> Pairs:
    """The priors of the cell on each level that holds the object's centre."""
    return in_cell(scene, cell_of(scene, scene.pair.object.center))


def nearest_cell(scene: Scene) -> Pairs:
    """The priors of the cell on each level whose own centre is nearest to the object's."""
    return in_cell(scene, cell_of(scene, scene.pair.object.center, 0.5 - scene.pair.layout.offset))


def first_priors(scene: Scene, count: int) -> Pairs:
    """The first `count` priors that take part, and perhaps others."""
    if scene.removed is not FALSE:
        return centered_in(scene, EVERYWHERE)
    one = constant(1)
    return _pairs(scene, Search(Cells(one, TRUE, ZERO, minimum(variable("priors"), count), one, one, one)))


def each_shape(scene: Scene) -> Pairs:
    """One stand-in pair for each level and shape, for formulas that read nothing else of the prior."""
    return Pairs(scene, Search(Slots(_slabs(scene), scene.usable, ZERO), SLOT))


def given_pairs(scene: Scene, k: int) -> Pairs:
    """The pairs that an earlier recipe exported, and that came back as `prior` and `count`."""
    prior, count = (scene.pair.tensors[name][OBJECT, SLOT] for name in ("prior", "count"))
    return Pairs(scene, Search(Slots(constant(k), count > 0, prior)))


def nearest_per_level(scene: Scene, k: int, last: Expr | None = None) -> Ranked:
    """The `k` priors on each level whose centres are nearest to the object's. Those that are `last` rank behind all."""
    pair, k = scene.pair, checked_k(k)
    distance = sqrt(squared_distance(pair.center, pair.object.center))
    whole = centered_in(scene, EVERYWHERE)
    others = TRUE if last is None else ~last
    rings = whole.where(others)
    if pair.layout.strides is not None:
        # The first disc holds k priors inside the map, the second at its corners. Few objects need to look further.
        cells = math.sqrt(k / (math.pi * min(pair.layout.shapes_per_cell))) + 0.3
        inner, outer = (maximum(*pair.stride) * radius for radius in (cells, 2 * cells + 1))

        def disc(radius: Expr) -> Pairs:
            reach = Point(radius, radius).times(1 + _CELL_SLACK)
            return centered_in(scene, Box.around(pair.object.center, reach)).where(others & (distance <= radius))

        rings = disc(inner).then(disc(outer).where(distance > inner)).then(rings.where(distance > outer))
    return (rings if last is None else rings.then(whole.where(last))).top(k, by=-distance, per_level=True)


def _slabs(scene: Scene) -> Expr:
    return constant(sum(scene.pair.layout.shapes_per_cell))


def _prior_at(scene: Scene, column: Expr, row: Expr) -> Expr:
    slab = scene.pair.slab
    return slab(FIRST) + (row * slab(COLUMNS) + column) * slab(STEP)


def _pairs(scene: Scene, search: Search) -> Pairs:
    pairs = Pairs(scene, search).where(~scene.removed)
    return pairs.where(scene.usable) if search.over == "objects" else pairs
