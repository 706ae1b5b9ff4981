# mypy: disable-error-code="no-untyped-def"
"""Device functions that list pairs and keep the top k.

`listing(args, outer, inner, live)` evaluates a scan's source, and `folding(args, outer, inner, other, live)` its tests
and writes. The indices are object, slot and prior; in a sweep they are image, prior and object.
"""

import triton
import triton.language as tl


@triton.jit
def anywhere(mask):
    return tl.max(mask.to(tl.int32), 0) > 0


# For each load and store, Triton's compiler searches all the arithmetic around it, unless the pointer is a loop's
# variable. That took a minute for one kernel. These loops run once, and LLVM removes them afterwards.


@triton.jit
def load(pointer, mask, other):
    value, left = tl.zeros(mask.shape, pointer.dtype.element_ty), tl.full([], 1, tl.int32)
    while left > 0:
        value, pointer, left = tl.load(pointer, mask=mask, other=other), pointer + 1, left - 1
    return value


@triton.jit
def store(pointer, value, mask):
    left = tl.full([], 1, tl.int32)
    while left > 0:
        tl.store(pointer, value, mask=mask)
        pointer, left = pointer + 1, left - 1


@triton.jit
def sweep(listing: tl.constexpr, folding: tl.constexpr, args, priors, BLOCK: tl.constexpr):
    """Each program has a block of one image's priors."""
    blocks = (priors + (BLOCK - 1)) // BLOCK
    prior = tl.program_id(0) % blocks * BLOCK + tl.arange(0, BLOCK)
    image = tl.program_id(0) // blocks + tl.zeros_like(prior)
    live, owner = listing(args, image, prior, prior < priors)
    if anywhere(live):
        folding(args, image, prior, owner, live)


@triton.jit
def scan_objects(
    expand: tl.constexpr, listing: tl.constexpr, folding: tl.constexpr, args, objects, group, slots, BLOCK: tl.constexpr
):
    """Each program has `group` objects, the same in every scan, so it alone writes their rows."""
    first = tl.program_id(0) * group
    total = tl.minimum(group, objects - first) * slots
    start = total * 0
    while start < total:
        seed = start + tl.arange(0, BLOCK)
        expand(listing, folding, args, first + seed // slots, seed % slots, seed < total, BLOCK)
        start += BLOCK
    tl.debug_barrier()  # The next scan may read what this one wrote.


@triton.jit
def slots(listing: tl.constexpr, folding: tl.constexpr, args, owner, slot, in_range, BLOCK: tl.constexpr):
    live, prior = listing(args, owner, slot, in_range)
    if anywhere(live):
        folding(args, owner, slot, prior, live)


@triton.jit
def cells(listing: tl.constexpr, folding: tl.constexpr, args, owner, slot, in_range, BLOCK: tl.constexpr):
    """Lays the rectangles end to end, so that small ones share a block."""
    active, first, columns, rows, column_step, row_step = listing(args, owner, slot, in_range)
    counts = tl.where(active, columns * rows, 0).to(tl.int64)
    ends = tl.cumsum(counts, 0)
    total = tl.sum(counts, 0)
    start = total * 0
    while start < total:
        flat = start + tl.arange(0, BLOCK)
        live = flat < total
        seed = _count_at_most(ends, flat, BLOCK)
        cell = (flat - tl.gather(ends - counts, seed, 0)).to(tl.int32)
        width = tl.where(live, tl.gather(columns, seed, 0), 1)
        prior = tl.gather(first, seed, 0) + cell // width * tl.gather(row_step, seed, 0)
        prior += cell % width * tl.gather(column_step, seed, 0)
        folding(args, tl.gather(owner, seed, 0), tl.gather(slot, seed, 0), prior, live)
        start += BLOCK


@triton.jit
def _count_at_most(ascending, value, BLOCK: tl.constexpr):
    """A binary search, whose result is less than `BLOCK`."""
    count = tl.zeros([BLOCK], tl.int32)
    step = tl.full([], BLOCK // 2, tl.int32)
    while step > 0:
        count += tl.where(tl.gather(ascending, count + (step - 1), 0) <= value, step, 0)
        step = step // 2
    return count


@triton.jit
def keep_top(row, key, live, K: tl.constexpr):
    """Merges each live key into the `K` falling keys at `row`.

    At each place the larger key stays and the smaller moves on, so the row ends the same whichever lane comes first.
    """
    live = live & (key > tl.load(row + (K - 1), mask=live, other=0))
    for place in range(K):
        key = tl.minimum(key, tl.atomic_max(row + place, key, mask=live, sem="relaxed"))
        live = live & (key > 0)


@triton.jit
def push(length, item, live):
    """Appends each live item to the list that follows its `length`."""
    tl.store(length + 1 + tl.atomic_add(length, 1, mask=live, sem="relaxed"), item, mask=live)
