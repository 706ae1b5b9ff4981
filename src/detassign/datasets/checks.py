"""The checks of boxes that all formats share, on whole columns."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from detassign.datasets.findings import Kind, Source

Array = NDArray[Any]
Flaws = Iterator[tuple[int, Kind, str]]  # A row, and what is wrong with it.

MAX_COORDINATE = 1e9

_OVERHANG = 0.5  # Pixels. Less than this comes from rounding normalised coordinates.
_THINNEST = 1e-6  # Pixels. A rotated line's width is not exactly 0 after the arithmetic.
_MIXER = np.uint64(0x9E3779B97F4A7C15)


def unusable(boxes: Array) -> Flaws:
    for row in np.flatnonzero(~(np.abs(boxes) <= MAX_COORDINATE).all(1)).tolist():
        yield row, "not_a_number", f"the box {_shown(boxes[row])} is not made of finite pixel positions"


def swapped(boxes: Array, oriented: Array | None) -> Flaws:
    negative = (boxes[:, 2:] < boxes[:, :2]).any(1)
    if oriented is not None:
        negative |= (oriented[:, 2:4] < 0).any(1)
    for row in np.flatnonzero(negative).tolist():
        yield row, "swapped_corners", f"the box {_shown(boxes[row])} has a negative side; its corners are put in order"


def doubtful(boxes: Array, oriented: Array | None, sizes: Array) -> Flaws:
    """Rows without an area or beyond their image; `sizes` is each row's (height, width), or zeros."""
    flat = (boxes[:, 2:] == boxes[:, :2]).any(1)
    if oriented is not None:
        flat |= (oriented[:, 2:4] < _THINNEST).any(1)
    for row in np.flatnonzero(flat).tolist():
        yield row, "no_area", f"the box {_shown(boxes[row])} has no area"
    extent = sizes[:, ::-1]
    overhangs = ((boxes[:, :2] < -_OVERHANG) | (boxes[:, 2:] - _OVERHANG > extent)).any(1)
    wholly = ((boxes[:, 2:] <= 0) | (boxes[:, :2] >= extent)).any(1) & (overhangs | ~flat)
    for row in np.flatnonzero((sizes[:, 0] > 0) & (overhangs | wholly)).tolist():
        box, image = f"the box {_shown(boxes[row])}", f"the image of {sizes[row, 1]}x{sizes[row, 0]}"
        if wholly[row]:
            yield row, "outside_image", f"{box} is outside {image}"
        else:
            yield row, "partly_outside", f"{box} is partly outside {image}"


def repeated(shapes: Array, image: Array, labels: Array, source: Callable[[int], Source]) -> Flaws:
    """Rows whose float32 shape is that of an earlier row of the same image."""
    # Sorting one hash is many times faster than sorting by every column; the few rows that share one are compared.
    keys = image.astype(np.uint64)
    for column in (shapes + np.float32(0)).view(np.uint32).T:  # Adding 0 turns -0 into 0.
        keys = (keys * _MIXER) ^ column
    ordered = np.sort(keys)
    shared = ordered[1:][ordered[1:] == ordered[:-1]]
    seen: dict[tuple[float, ...], dict[int, int]] = {}
    for row in np.flatnonzero(np.isin(keys, shared)).tolist():
        by_label = seen.setdefault((int(image[row]), *shapes[row].tolist()), {})
        label = int(labels[row])
        if by_label:
            earlier = source(by_label.get(label, next(iter(by_label.values()))))
            remark = "" if label in by_label else ", under another class"
            yield row, "duplicate", f"the same box as {earlier.unit} {earlier.number}{remark}"
        by_label.setdefault(label, row)


def _shown(box: Array) -> str:
    return "({:g}, {:g}, {:g}, {:g})".format(*box.tolist())
