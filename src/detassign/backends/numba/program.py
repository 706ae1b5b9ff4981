"""Turns a plan into the tables that the kernels follow, and calls them."""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from detassign.backends.numba import kernels, routines
from detassign.backends.numba.lanes import frame_key, frame_positions, frame_words
from detassign.backends.numba.threads import share
from detassign.backends.plan import (
    OBJECT,
    PRIOR,
    SIZES,
    SLOT,
    TRUE,
    ZERO,
    Buffer,
    Cells,
    Overlaps,
    Plan,
    Program,
    Scan,
    Slots,
    Sweep,
)
from detassign.formulas.expression import Expr, cast

# Work is counted in priors swept. Waking a thread costs about as much as `_WORK_PER_THREAD` of them.
_WORK_PER_OBJECT, _WORK_PER_THREAD = 1500, 120_000
# From this many objects an image, they are taken from top to bottom, so that their priors are still in the cache.
_CROWD = 2048
_NO_REGIONS = _AS_GIVEN = np.zeros(0, np.int64)


class _Frames:
    """A call lists its sizes, buffers and routines' `addresses` once. `picks` makes each routine's frame of them."""

    def __init__(self, buffers: list[Buffer]) -> None:
        self.positions = frame_positions(buffers)
        self._words = {frame_key(buffer): frame_words(buffer) for buffer in buffers}
        self._starts: dict[routines.Routine, int] = {}
        self.addresses: list[int] = []
        self.picks: list[int] = []

    def start(self, routine: routines.Routine) -> int:
        """Of its frame, which follows its address. The kernels know a routine by this number."""
        if routine not in self._starts:
            self.picks.append(len(SIZES) + sum(self._words.values()) + len(self.addresses))
            self.addresses.append(routine.address)
            self._starts[routine] = len(self.picks)
            self.picks += range(len(SIZES))
            for key in routine.buffers:
                self.picks += range(self.positions[key], self.positions[key] + self._words[key])
        return self._starts[routine]


def build(plan: Plan) -> Program:
    arguments, scratch = plan.arguments(), plan.scratch()
    frames = _Frames([*arguments, *scratch])
    scans, positions = np.array([_compile(scan, frames) for scan in plan.scans], np.int64), frames.positions
    picks = np.array(frames.picks, np.int64)
    layout = np.array(
        [(positions[s], s.dtype.itemsize * s.width, kernels.PER[s.per]) for s in scratch], np.int64
    ).reshape(-1, 3)
    object_bytes = sum(s.dtype.itemsize * s.width for s in scratch if s.per == "object")
    image_of = [arguments.index(argument) for argument in plan.image_of.values()]
    places = None if plan.places is None else arguments.index(plan.places)
    indexes = any(isinstance(scan.source, Overlaps) for scan in plan.scans)
    fixed = [0] * len(scratch) + frames.addresses

    def run(tensors: list[Tensor], sizes: tuple[int, ...]) -> None:
        words = list(sizes)
        for tensor in tensors:
            words.append(tensor.data_ptr())
            words += tensor.stride()
        frame = np.array(words + fixed, np.int64)
        images, objects, _, priors = sizes[:4]
        shared = np.zeros(64 * (len(scratch) + 1) + object_bytes * max(objects, 1), np.uint8)
        object_image, region_image, *_ = *(tensors[n].long().numpy() for n in image_of), _NO_REGIONS
        visits = _AS_GIVEN
        if places is not None and objects > _CROWD * images:
            visits = tensors[places].detach()[:, 1].float().numpy().argsort()

        # The job holds the tensors, which a helper may still be using if the caller is interrupted.
        def job(_: list[Tensor] = tensors) -> None:
            kernels.run_images(frame, picks, scans, layout, shared, object_image, region_image, visits, indexes)

        work = objects * _WORK_PER_OBJECT + images * priors
        share(min(torch.get_num_threads(), images, 1 + work // _WORK_PER_THREAD), job)

    return run


def _compile(scan: Scan, frames: _Frames) -> list[int]:
    """The row of `scan` in the kernels' table."""
    source, index = scan.source, 0
    if isinstance(source, Sweep):
        if source.active is TRUE and scan.screen is TRUE and source.object is ZERO:
            return [kernels.SWEEP_ALL, 0, 0, 0, frames.start(routines.folding(scan, consecutive=True)), 0]
        listing = frames.start(routines.listing(source.active, _integers(source.object, ZERO, PRIOR), consecutive=True))
        return [kernels.SWEEP, 0, 0, listing, frames.start(routines.folding(scan, consecutive=False)), 0]
    if isinstance(source, Slots):
        kind, columns = kernels.SLOTS, _integers(source.prior)
    elif isinstance(source, Cells):
        kind = kernels.CELLS
        columns = _integers(source.first, source.columns, source.rows, source.column_step, source.row_step)
    else:
        kind, columns = kernels.OVERLAPS, _integers(source.first, source.end) + _floats(*source.reach)
        index = frames.start(routines.listing(source.among, [PRIOR, *_floats(*source.box)], consecutive=True))
        # Scans of the same boxes share one index, and `among` may have changed since it was built.
        scan = replace(scan, screen=source.among & scan.screen)
    listing = frames.start(routines.listing(source.active, [OBJECT, SLOT, *columns], consecutive=False))
    folding = frames.start(routines.folding(scan, consecutive=False))
    return [kind, scan.over == "regions", source.count.detail, listing, folding, index]


def _integers(*exprs: Expr) -> list[Expr]:
    return [cast(expr, torch.int32) for expr in exprs]


def _floats(*exprs: Expr) -> list[Expr]:
    return [cast(expr, torch.float32) for expr in exprs]
