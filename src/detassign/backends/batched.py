"""Restates a plan for the backends that work on the whole batch at once, leaving them no `Overlaps` to implement."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import partial

import torch

from detassign.backends.plan import IMAGE, OBJECT, PRIOR, SLOT, ZERO, Cells, Overlaps, Plan, Scan, Scratch, Sweep, Write
from detassign.formulas import keys
from detassign.formulas.expression import Expr, cast, constant, substitute, variable
from detassign.formulas.ops import clamp, maximum, minimum

TILE_BITS = 6
TILE = 1 << TILE_BITS
_SIGNS = (-1, -1, 1, 1)  # A minimum is kept as the maximum of the negated values.


def batched(plan: Plan) -> Plan:
    """`plan` with each object's image looked up by a formula, and each `Overlaps` as a scan over tiles of priors."""
    scans = []
    for scan in _tiled(plan):
        if not isinstance(scan.source, Sweep):
            image = cast(clamp(plan.image_of[scan.over][OBJECT], 0, variable("images") - 1), torch.int32)
            scan = scan.rewritten(partial(substitute, replacements={IMAGE: image}))
        scans.append(scan)
    return replace(plan, scans=tuple(scans))


def rows(sizes: Mapping[str, int]) -> dict[str, int]:
    """How many rows each kind of scratch has for a whole batch. Even without objects there is one, for unused loads."""
    images, priors = sizes["images"], sizes["priors"]
    tiles = -(-priors // TILE)
    return {"object": max(sizes["objects"], 1), "prior": images * priors, "tile": images * tiles, "image": images}


def shape(scratch: Scratch, sizes: Mapping[str, int]) -> tuple[int, ...]:
    count, images = rows(sizes)[scratch.per], sizes["images"]
    return (count, scratch.width) if scratch.per == "object" else (images, count // images, scratch.width)


def _tiled(plan: Plan) -> Iterator[Scan]:
    indexes: dict[tuple[int, ...], Scratch] = {}
    for scan in plan.scans:
        source = scan.source
        if not isinstance(source, Overlaps):
            yield scan
            continue
        identity = tuple(map(id, (source.among, *source.box)))
        if identity not in indexes:
            indexes[identity] = Scratch(len(indexes), torch.int64, "tile", width=4)
            yield _measure_tiles(source, indexes[identity])
        meets = _meet(source.box, source.reach)
        cells, slot = _visit_tiles(source, indexes[identity])
        scan = replace(scan, screen=source.among & meets & scan.screen)
        yield replace(scan.rewritten(partial(substitute, replacements={SLOT: slot})), source=cells)


def _meet(a: tuple[Expr, ...], b: tuple[Expr, ...]) -> Expr:
    return (a[0] <= b[2]) & (a[1] <= b[3]) & (b[0] <= a[2]) & (b[1] <= a[3])


def _measure_tiles(source: Overlaps, bounds: Scratch) -> Scan:
    writes = tuple(
        Write.of("max", bounds[IMAGE, PRIOR >> TILE_BITS, side], keys.pack(corner * sign))
        for side, (corner, sign) in enumerate(zip(source.box, _SIGNS, strict=True))
    )
    x1, y1, x2, y2 = source.box
    return Scan(Sweep(source.among), writes, keep=(x1 == x1) & (y1 == y1) & (x2 == x2) & (y2 == y2))


def _visit_tiles(source: Overlaps, bounds: Scratch) -> tuple[Cells, Expr]:
    """A slot for each tile and each slot of `source`, and the formula that recovers the latter."""
    bits = (source.count.detail - 1).bit_length()
    tile, spare = SLOT >> bits, SLOT & ((1 << bits) - 1)
    slot = minimum(spare, source.count - 1) if bits else ZERO
    source = source.rewritten(partial(substitute, replacements={SLOT: slot}))
    stored = [bounds[IMAGE, tile, side] for side in range(4)]
    box = tuple(keys.value(key) * sign for key, sign in zip(stored, _SIGNS, strict=True))
    first = maximum(source.first, tile << TILE_BITS)
    columns = minimum(source.end, (tile + 1) << TILE_BITS) - first
    active = source.active & (spare < source.count) & (stored[0] != 0) & (columns > 0) & _meet(box, source.reach)
    tiles = (variable("priors") + (TILE - 1)) >> TILE_BITS
    one = constant(1)
    return Cells(tiles << bits, active, first, columns, one, one, one), slot
