"""The kernels that list pairs. They know a scan only as a row of numbers: its kind, and its routines."""

from functools import partial
from typing import Any, NamedTuple

import numba
import numpy as np
from numba.extending import register_jitable

from detassign.backends.numba import box_tree
from detassign.backends.numba.abi import (
    BLOCK,
    CAPACITY,
    LANES,
    call,
    float32s,
    int32s,
    int64s,
    lowest_bit,
    take_next,
    write_run,
)
from detassign.backends.numba.caching import compile_cached
from detassign.backends.plan import SIZES

# The kinds of scan, and the columns of the table of scans.
SLOTS, CELLS, OVERLAPS, SWEEP, SWEEP_ALL = range(5)
KIND, OVER_REGIONS, SLOT_COUNT, LIST, FOLD, INDEX = range(6)
# The kinds of scratch, and the columns of the table of scratch buffers.
PER = {"object": 0, "prior": 1, "image": 2}
POSITION, ROW_BYTES, ROWS_PER = range(3)

_IMAGES, _OBJECTS, _PRIORS = map(SIZES.index, ("images", "objects", "priors"))
_SLOT, _PRIOR = CAPACITY, 2 * CAPACITY  # Where these columns of a table of pairs start.
_SEEDS, _ROWS, _PAIRS, _BOXES, _END = 0, 3, 11, 14, 19  # Each table's first column.


class _Work(NamedTuple):
    """One thread's image, and the addresses of its frames and tables."""

    frames: int
    image: int
    seeds: int
    rows: int
    pairs: int
    boxes: int


class _Index(NamedTuple):
    tree: Any
    listed: Any  # The priors in the tree.
    state: Any  # Rows for where each layer starts, and for a descent's node and its pending bits on each.


def _run_images(
    frame: Any,
    picks: Any,
    scans: Any,
    scratch: Any,
    shared: Any,
    object_image: Any,
    region_image: Any,
    visits: Any,
    indexes: bool,
) -> None:
    """Takes images until none is left. `shared` has the counter of images taken, then the objects' scratch."""
    frame = frame.copy()
    images, priors = frame[_IMAGES], frame[_PRIORS]
    own = _place_scratch(frame, scratch, shared.ctypes.data + 64)
    frames = frame[picks]
    order, starts = _by_image(object_image, images, visits)
    region_order, region_starts = _by_image(region_image, images, visits[:0])
    tables = np.zeros((_END, CAPACITY), np.int32)
    seeds, rows, pairs, boxes = [_address(tables[first]) for first in (_SEEDS, _ROWS, _PAIRS, _BOXES)]
    most = priors if indexes else 0
    index = _Index(box_tree.empty(most), np.empty(most, np.int32), np.empty((3, box_tree.MOST_LAYERS), np.int64))
    while True:
        image = take_next(shared.ctypes.data)
        if image >= images:
            return
        own[:] = 0
        work = _Work(_address(frames), image, seeds, rows, pairs, boxes)
        objects = order[starts[image] : starts[image + 1]]
        regions = region_order[region_starts[image] : region_starts[image + 1]]
        held = (0, 0, 0)
        for scan in scans:
            if scan[KIND] >= SWEEP:
                _sweep(work, scan, priors)
            else:
                held = _scan_objects(work, scan, regions if scan[OVER_REGIONS] else objects, priors, index, held)
        _keep_alive(frames, own, tables)


@register_jitable
def _address(array: Any) -> Any:
    return np.int64(array.ctypes.data)


@register_jitable
def _keep_alive(*arrays: Any) -> None:
    """Numba frees an array after its last use by name, and does not count a use of its address."""


@register_jitable
def _place_scratch(frame: Any, scratch: Any, shared: int) -> Any:
    """Writes each buffer's address into the frame, and returns the memory that is this thread's own."""
    rows = (max(frame[_OBJECTS], 1), frame[_PRIORS] + LANES, 1)
    used = np.zeros(2, np.int64)
    for buffer in scratch:
        is_own = int(buffer[ROWS_PER] > 0)
        frame[buffer[POSITION]] = used[is_own]
        used[is_own] += (buffer[ROW_BYTES] * rows[buffer[ROWS_PER]] + 63) // 64 * 64
    own = np.empty(used[1], np.uint8)
    for buffer in scratch:
        frame[buffer[POSITION]] += _address(own) if buffer[ROWS_PER] > 0 else np.int64(shared)
    return own


@register_jitable
def _by_image(image_of: Any, images: int, visits: Any) -> Any:
    """A counting sort: the rows by image, then in the order of any `visits`; and where each image's start."""
    starts = np.zeros(images + 2, np.int64)
    for image in image_of:
        starts[min(max(image, 0), images - 1) + 2] += 1
    for image in range(images):
        starts[image + 2] += starts[image + 1]
    order = np.empty(len(image_of), np.int32)
    for turn in range(len(image_of)):
        row = visits[turn] if len(visits) else turn
        place = min(max(image_of[row], 0), images - 1) + 1
        order[starts[place]] = row
        starts[place] += 1
    return order, starts


@register_jitable
def _call(work: _Work, routine: int, start: int, count: int, pairs: int, out: int) -> Any:
    frame = work.frames + 8 * routine
    return call(int64s(frame - 8)[0], frame, work.image, start, count, pairs, out)


@register_jitable
def _fold(work: _Work, routine: int, filled: int, least: int = BLOCK) -> int:
    """Folds the waiting pairs if there are enough of them, and returns how many still wait."""
    if filled < least:
        return filled
    _call(work, routine, 0, filled, work.pairs, 0)
    return 0


@register_jitable
def _sweep(work: _Work, scan: Any, priors: int) -> None:
    filled = 0
    for start in range(0, priors, BLOCK):
        count = min(BLOCK, priors - start)
        if scan[KIND] == SWEEP_ALL:
            _call(work, scan[FOLD], start, count, 0, 0)
        else:
            filled += _call(work, scan[LIST], start, count, 0, work.pairs + 4 * filled)
            filled = _fold(work, scan[FOLD], filled, BLOCK)
    _fold(work, scan[FOLD], filled, 1)


@register_jitable
def _scan_objects(work: _Work, scan: Any, objects: Any, priors: int, index: _Index, held: Any) -> Any:
    """The index is filled on demand. `held` is the routine that last did so, and the numbers of boxes and layers."""
    seeds, slots, fold = int32s(work.seeds), scan[SLOT_COUNT], scan[FOLD]
    filled = position = slot = 0
    while position < len(objects):
        count = 0
        while count < BLOCK and position < len(objects):
            run, owner = min(slots - slot, BLOCK - count), objects[position]
            for step in range(run):
                seeds[count + step], seeds[_SLOT + count + step] = owner, slot + step
            count, slot = count + run, slot + run
            if slot == slots:
                position, slot = position + 1, 0
        out = work.pairs + 4 * filled if scan[KIND] == SLOTS else work.rows
        rows = _call(work, scan[LIST], 0, count, work.seeds, out)
        if scan[KIND] == SLOTS:
            filled = _fold(work, fold, filled + rows, BLOCK)
        elif scan[KIND] == CELLS:
            filled = _list_cells(work, fold, rows, filled)
        elif rows:
            if held[0] != scan[INDEX]:
                held = _fill_index(work, index, scan[INDEX], priors)
            filled = _list_overlaps(work, fold, rows, filled, index, held[1], held[2])
    _fold(work, fold, filled, 1)
    return held


@register_jitable
def _list_cells(work: _Work, fold: int, count: int, filled: int) -> int:
    table = int32s(work.rows)
    for entry in range(count):
        owner, slot, first = table[entry], table[CAPACITY + entry], table[2 * CAPACITY + entry]
        columns, rows = table[3 * CAPACITY + entry], table[4 * CAPACITY + entry]
        column_step, row_step = table[5 * CAPACITY + entry], table[6 * CAPACITY + entry]
        for row in range(rows):
            # A whole vector is written each time, and the next one overwrites what was too much.
            for column in range(0, columns, LANES):
                write_run(
                    work.pairs + 4 * filled, owner, slot, first + row * row_step + column * column_step, column_step
                )
                filled = _fold(work, fold, filled + min(LANES, columns - column), BLOCK)
    return filled


@register_jitable
def _fill_index(work: _Work, index: _Index, routine: int, priors: int) -> Any:
    entries, row_bytes = 0, index.tree.strides[0]
    for start in range(0, priors, BLOCK):
        count = _call(work, routine, start, min(BLOCK, priors - start), 0, work.boxes)
        for column in range(5):
            row = _address(index.tree) + (column - 1) * row_bytes if column else _address(index.listed)
            source, target = int32s(work.boxes + 4 * column * CAPACITY), int32s(row + 4 * entries)
            for entry in range(count):
                target[entry] = source[entry]
        entries += count
    return routine, entries, box_tree.bound(index.tree, entries, index.state[0])


@register_jitable
def _list_overlaps(work: _Work, fold: int, count: int, filled: int, index: _Index, entries: int, layers: int) -> int:
    table, corners, pairs = int32s(work.rows), float32s(work.rows), int32s(work.pairs)
    tree, row_bytes, listed = _address(index.tree), index.tree.strides[0], int32s(_address(index.listed))
    starts, nodes, pending = index.state[0], index.state[1], index.state[2]
    for row in range(count):
        first = _count_below(listed, entries, table[2 * CAPACITY + row])
        last = _count_below(listed, entries, table[3 * CAPACITY + row]) - 1
        x1, y1 = corners[4 * CAPACITY + row], corners[5 * CAPACITY + row]
        reach = (x1, y1, corners[6 * CAPACITY + row], corners[7 * CAPACITY + row])
        layer, node = layers - 1 if first <= last else layers, 0
        while layer < layers:
            bits = box_tree.hits(
                tree + 4 * starts[layer], row_bytes, node, reach, first >> 4 * layer, last >> 4 * layer
            )
            while bits and layer == 1:
                leaf, bits = 16 * node + lowest_bit(bits), bits & (bits - 1)
                boxes = box_tree.hits(tree, row_bytes, leaf, reach, first, last)
                while boxes:
                    pairs[filled], pairs[_SLOT + filled] = table[row], table[CAPACITY + row]
                    pairs[_PRIOR + filled] = listed[16 * leaf + lowest_bit(boxes)]
                    filled, boxes = filled + 1, boxes & (boxes - 1)
                filled = _fold(work, fold, filled, BLOCK)
            # Up to the nearest node that has a child left, and down into that child.
            while not bits and layer + 1 < layers:
                layer += 1
                node, bits = nodes[layer], pending[layer]
            if not bits:
                break
            nodes[layer], pending[layer] = node, bits & (bits - 1)
            layer, node = layer - 1, 16 * node + lowest_bit(bits)
    return filled


@register_jitable
def _count_below(ascending: Any, count: int, value: int) -> int:
    if not count or value <= ascending[0] or value > ascending[count - 1]:  # Most searches span all priors.
        return 0 if not count or value <= ascending[0] else count
    low, high = 0, count
    while low < high:
        middle = (low + high) >> 1
        low, high = (middle + 1, high) if ascending[middle] < value else (low, middle)
    return low


_SIGNATURE = (
    "void(int64[::1], int64[::1], int64[:, ::1], int64[:, ::1], uint8[::1], int64[:], int64[:], int64[::1], boolean)"
)
run_images = compile_cached(partial(numba.njit, _SIGNATURE, nogil=True, error_model="numpy"), _run_images)
