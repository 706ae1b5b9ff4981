"""On a CPU: threads take runs of priors, and pass their outputs to a routine in the order of memory."""

from functools import lru_cache, partial
from pathlib import Path
from typing import Any

import numba
import numpy as np
import torch
from numba.extending import register_jitable
from torch import Tensor

from detassign.backends.dense import Term
from detassign.backends.numba import routines
from detassign.backends.numba.abi import BLOCK, CAPACITY, call, float32s, take_next
from detassign.backends.numba.caching import compile_cached
from detassign.backends.numba.threads import share
from detassign.backends.plan import OBJECT, SIZES, SLOT
from detassign.formulas.expression import bitcast

_TILE = 2 * BLOCK
_TASK = 1 << 16  # Outputs that a thread takes at once.
_GIVEN, _RESULT, _FRAME = CAPACITY, 3 * CAPACITY, 4 * CAPACITY  # Places in a thread's table.
_TABLE = _FRAME + 2 * len(SIZES)


def takes(outputs: Tensor) -> bool:
    """Float32, with each image's outputs packed by class or by prior."""
    return outputs.dtype == torch.float32 and (outputs[:1].is_contiguous() or outputs[:1].mT.is_contiguous())


def sums(term: Term, outputs: Tensor, given: Tensor, into: Tensor) -> None:
    _launch(term, outputs, given, into, None)


def gradient(term: Term, outputs: Tensor, given: Tensor, scale: Tensor, into: Tensor) -> None:
    _launch(term, outputs, given, scale, into)


@lru_cache(maxsize=256)
def _routine(term: Term) -> int:
    """It finds its two inputs in the columns that hold a pair's object and slot."""
    return routines.mapping(term.traced(bitcast(OBJECT), bitcast(SLOT)))


def _launch(term: Term, outputs: Tensor, given: Tensor, per_prior: Tensor, slopes: Tensor | None) -> None:
    by_class = outputs[:1].mT.is_contiguous()
    written = (0, 0) if slopes is None else (slopes.data_ptr(), slopes.stride(0))
    places = np.array([outputs.data_ptr(), outputs.stride(0), *written, 0], np.int64)
    arguments = _routine(term), places, outputs.shape[2], by_class, given.detach().numpy(), per_prior.detach().numpy()

    def job(_: object = (outputs, slopes)) -> None:  # It holds the tensors, as in `program`.
        _run(*arguments)

    share(min(torch.get_num_threads(), 1 + outputs.numel() // (4 * _TASK)), job)


def _take_tasks(routine: int, places: Any, classes: int, by_class: bool, given: Any, per_prior: Any) -> None:
    """`per_prior` receives the sums, or holds the scales if `places` has an address for slopes."""
    images, priors = given.shape
    run = 8 * _TILE if by_class else max(_TASK // classes, 1)
    runs, summing = (priors + run - 1) // run, places[2] == 0
    table, own_given, own = np.zeros(_TABLE, np.float32), np.empty(run, np.float32), np.empty(run, np.float32)
    while True:
        task = take_next(places.ctypes.data + 32)
        if task >= images * runs:
            return
        image, first = task // runs, task % runs * run
        count = min(run, priors - first)
        for prior in range(count):
            own_given[prior] = given[image, first + prior]
            own[prior] = 0 if summing else per_prior[image, first + prior]
        start = first if by_class else first * classes
        source = places[0] + 4 * (image * places[1] + start)
        target = 0 if summing else places[2] + 4 * (image * places[3] + start)
        if by_class:
            _by_class(routine, table, source, target, count, classes, priors, own_given, own)
        else:
            _by_prior(routine, table, source, target, count, classes, own_given, own)
        for prior in range(count if summing else 0):
            per_prior[image, first + prior] = own[prior]


@register_jitable
def _evaluate(routine: int, table: Any, source: int, count: int) -> None:
    address = np.int64(table.ctypes.data)
    inputs, outputs = float32s(address), float32s(source)
    for lane in range(count):
        inputs[lane] = outputs[lane]
    call(routine, address + 4 * _FRAME, 0, 0, count, address, address + 4 * _RESULT)


@register_jitable
def _column(array: Any, start: int) -> Any:
    return float32s(np.int64(array.ctypes.data) + 4 * start)


@register_jitable
def _scaled(slope: Any, scale: Any) -> Any:
    return np.float32(0) if scale == 0 else slope * scale


@register_jitable
def _by_class(
    routine: int, table: Any, source: int, target: int, count: int, classes: int, priors: int, given: Any, own: Any
) -> None:
    second, result = _column(table, _GIVEN), _column(table, _RESULT)
    for channel in range(classes):
        for first in range(0, count, _TILE):
            lanes, offset = min(_TILE, count - first), 4 * (channel * priors + first)
            shared, totals, slopes = _column(given, first), _column(own, first), float32s(target + offset)
            for lane in range(lanes):
                second[lane] = shared[lane]
            _evaluate(routine, table, source + offset, lanes)
            if target:
                for lane in range(lanes):
                    slopes[lane] = _scaled(result[lane], totals[lane])
            else:
                for lane in range(lanes):
                    totals[lane] += result[lane]


@register_jitable(fastmath={"reassoc"})
def _by_prior(
    routine: int, table: Any, source: int, target: int, count: int, classes: int, given: Any, own: Any
) -> None:
    """A tile is several whole priors, or a part of one."""
    step = max(_TILE // classes, 1)
    for first in range(0, count, step):
        rows = min(step, count - first)
        for channel in range(0, classes, _TILE):
            width, offset = min(_TILE, classes - channel), 4 * (first * classes + channel)
            for row in range(rows):
                second, shared = _column(table, _GIVEN + row * width), given[first + row]
                for lane in range(width):
                    second[lane] = shared
            _evaluate(routine, table, source + offset, rows * width)
            for row in range(rows):
                result, value = _column(table, _RESULT + row * width), own[first + row]
                if target:
                    slopes = float32s(target + offset + 4 * row * width)
                    for lane in range(width):
                        slopes[lane] = _scaled(result[lane], value)
                else:
                    for lane in range(width):
                        value += result[lane]
                    own[first + row] = value


_SIGNATURE = "void(int64, int64[::1], int64, boolean, float32[:, :], float32[:, :])"
_run = compile_cached(
    partial(numba.njit, _SIGNATURE, nogil=True, error_model="numpy"), _take_tasks, Path(__file__).read_text()
)
