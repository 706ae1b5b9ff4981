"""Where an object looks. On a grid that is a small window on each level; other priors are found through an index."""

import math
from typing import Literal

from detassign.backends.plan import SLOT, TRUE, ZERO, Cells, Overlaps, Slots
from detassign.formulas.boxes import Box, Point, depth, squared_distance
from detassign.formulas.expression import Expr, Value, constant, variable
from detassign.formulas.ops import floor, maximum, minimum, sqrt, to_index, where
from detassign.steps.pairs import Pairs, Ranked, Search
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
    columns, rows, step = right - left, bottom - top, pair.slab(STEP)
    cells = Cells(
        _slabs(scene),
        (columns > 0) & (rows > 0),
        _prior_at(scene, left, top),
        columns,
        rows,
        step,
        step * pair.slab(COLUMNS),
    )
    return _pairs(scene, Search(cells, SLOT, over=over))


def near_center(scene: Scene, radius: float) -> Pairs:
    """The priors less than `radius` strides from the object's centre on both axes."""
    return centered_in(scene, center_square(scene, radius))


def center_square(scene: Scene, radius: Value) -> Box:
    return Box.around(scene.pair.object.center, scene.pair.stride.times(radius))


def touching(scene: Scene, box: Box, reach: Box | None = None, over: Over = "objects") -> Pairs:
    """The priors whose `box`, such as their predicted one, meets `reach`. By default that is the object."""
    reach = scene.pair.object if reach is None else reach
    source = Overlaps(constant(1), TRUE, ZERO, variable("priors"), tuple(map(constant, reach)), TRUE, tuple(box))
    return _pairs(scene, Search(source, over=over))


def anchors_reaching(scene: Scene, box: Box, least_iou: Value = 0.0, over: Over = "objects") -> Pairs:
    """Every anchor that overlaps `box` with an IoU of `least_iou` or more, and some others."""
    pair = scene.pair
    if not pair.layout.regular:
        return touching(scene, pair.anchor, box, over)
    shape, size = pair.shape, box.size
    needed = (box.area + shape.x * shape.y) * (least_iou / (1 + least_iou) * _IOU_SLACK)
    widest, tallest = minimum(size.x, shape.x), minimum(size.y, shape.y)
    reach = Point(
        (size.x + shape.x) / 2 - needed / tallest + pair.stride.x * _CELL_SLACK,
        (size.y + shape.y) / 2 - needed / widest + pair.stride.y * _CELL_SLACK,
    )
    return centered_in(scene, Box.around(box.center, reach), over=over).where(needed <= widest * tallest)


def nearest_cell(scene: Scene) -> Pairs:
    """On a grid, the priors of the cell on each level whose centre is nearest to the object's."""
    pair = scene.pair
    center, shift = pair.object.center, 0.5 - pair.layout.offset
    column = to_index(center.x / pair.stride.x + shift, 0, pair.slab(COLUMNS) - 1)
    row = to_index(center.y / pair.stride.y + shift, 0, pair.slab(ROWS) - 1)
    return _pairs(scene, Search(Slots(_slabs(scene), TRUE, _prior_at(scene, column, row)), SLOT))


def nearest_per_level(scene: Scene, k: int, last: Expr | None = None) -> Ranked:
    """The `k` priors on each level whose centres are nearest to the object's. Those that are `last` rank behind all."""
    pair = scene.pair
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
