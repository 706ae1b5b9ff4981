"""Objects' sizes and anchors' shapes, as the functions of this package take and return them."""

import math
from collections.abc import Sequence
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray
from torch import Tensor

from detassign.structures.checks import check_number

Array = NDArray[np.floating[Any]]
Shapes = list[list[tuple[float, float]]]  # For each level, each anchor's (width, height): the `shapes` of a `Grid`.
ShapesLike = Sequence[Sequence[Sequence[float]]] | Tensor

_MOST_POINTS = 2**14
_FINEST_BIN = 0.005  # In the logarithm of a side.


def object_sizes(boxes: ArrayLike, image_sizes: ArrayLike | None = None, training_size: float | None = None) -> Array:
    """`[N, 2]`: the (width, height) of `[N, 4]` boxes x1, y1, x2, y2, in the pixels that a detector will see.

    With `image_sizes`, the `[N, 2]` (height, width) of each box's image or one pair for all, each image is first scaled
    so that its longer side is `training_size`, by default 640.

    >>> object_sizes([[0, 0, 100, 40]], image_sizes=(720, 1280)).tolist()
    [[50.0, 20.0]]
    """
    corners = as_array("boxes", boxes)
    if corners.ndim != 2 or corners.shape[1] != 4:
        raise ValueError(f"boxes has shape {list(corners.shape)}; expected [N, 4]")
    sizes = corners[:, 2:] - corners[:, :2]
    _check_sides("the size of box", sizes)
    if image_sizes is None:
        if training_size is not None:
            raise ValueError("training_size needs image_sizes, to scale from; without both, the boxes stay as they are")
        return sizes
    training_size = 640 if training_size is None else training_size
    check_number("training_size", training_size, above=0)
    images = as_array("image_sizes", image_sizes)
    if images.shape not in ((2,), sizes.shape):
        raise ValueError(f"image_sizes has shape {list(images.shape)}; expected [{len(sizes)}, 2] or [2]")
    _check_sides("image size", images.reshape(-1, 2), positive=True)
    scaled: Array = sizes * (training_size / images.max(-1, keepdims=True))
    return scaled


def as_array(name: str, values: Any) -> Array:
    try:
        return np.asarray(values.detach().cpu().double() if isinstance(values, Tensor) else values, dtype=np.float64)
    except (TypeError, ValueError) as error:
        raise ValueError(f"{name} must be an array of numbers: {error}") from None


def checked_sizes(sizes: ArrayLike) -> Array:
    values = as_array("sizes", sizes)
    if values.ndim != 2 or values.shape[1] != 2 or len(values) == 0:
        hint = "; object_sizes makes them from boxes" if values.shape[1:] == (4,) else ""
        raise ValueError(f"sizes has shape {list(values.shape)}; expected [N, 2], with at least one row{hint}")
    _check_sides("size", values)
    return values


def flatten(shapes: ShapesLike) -> tuple[Array, list[int]]:
    """All shapes as `[K, 2]`, and how many each level has."""
    levels = [as_array("each level of shapes", level) for level in shapes]
    if not levels or any(level.ndim != 2 or level.shape[1] != 2 or len(level) == 0 for level in levels):
        raise ValueError(f"shapes is {shapes!r}; expected for each level a list of (width, height)")
    flat = np.concatenate(levels)
    _check_sides("shape", flat, positive=True)
    return flat, [len(level) for level in levels]


def nest(flat: Array, per_level: Sequence[int]) -> Shapes:
    shapes = [(width, height) for width, height in flat.tolist()]
    return [shapes[end - count : end] for count, end in zip(per_level, accumulate(per_level), strict=True)]


def deal(flat: Array, per_level: Sequence[int]) -> Shapes:
    """The smallest shapes go to the first level."""
    return nest(flat[flat.prod(1).argsort(kind="stable")], per_level)


class Summary(NamedTuple):
    """Weighted sizes that stand for a data set, so that a search costs the same however large that is."""

    sides: Array  # [2, M] float32
    weights: Array  # [M] float64, adding up to 1


def summarise(sizes: Array) -> Summary:
    """Sizes with an area: as they are if few differ, else the mean of each bin of a logarithmic grid."""
    width = _FINEST_BIN
    # One complex number for each row makes this a one-dimensional search, which is much faster.
    keys, member = np.unique(sizes[:, 0] + 1j * sizes[:, 1], return_inverse=True)
    points, counts = np.stack([keys.real, keys.imag], 1), np.bincount(member)
    means, weights = points, counts.astype(np.float64)
    logarithms = np.log(points) - np.log(points.min(0))
    while len(means) > _MOST_POINTS:
        column, row = (logarithms / width).astype(np.int64).T
        cell = column * (row.max() + 1) + row
        if cell.max() > 16 * len(cell):  # Too sparse to count in place.
            cell = np.unique(cell, return_inverse=True)[1]
        totals = np.bincount(cell, counts)
        filled = totals > 0
        weights = totals[filled].astype(np.float64)
        means = np.stack([np.bincount(cell, counts * side)[filled] / weights for side in points.T], 1)
        width *= max(1.1, math.sqrt(len(means) / _MOST_POINTS))
    return Summary(np.ascontiguousarray(means.T, dtype=np.float32), weights / weights.sum())


def _check_sides(name: str, sides: Array, positive: bool = False) -> None:
    good = np.isfinite(sides) & (sides > 0 if positive else sides >= 0)
    if not good.all():
        row = int(good.all(1).argmin())
        expected = "above 0" if positive else "of 0 or more"
        raise ValueError(f"{name} {row} is {tuple(sides[row].tolist())}; expected finite sides {expected}")
