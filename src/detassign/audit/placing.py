"""A data set as the network sees it: each image scaled, and set in the top left corner of its canvas."""

from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from detassign.datasets.dataset import Dataset
from detassign.structures.checks import check_count, check_number

Floats = NDArray[np.floating[Any]]
Integers = NDArray[np.integer[Any]]
Mask = NDArray[np.bool_]

SIZE_STEP = 32
_LARGEST_SIDE = 8192
_LONG_OVER_SHORT = 5 / 3  # The usual 1333 beside 800.


@dataclass(frozen=True)
class Scaling:
    """How images are resized.

    Attributes:
        imgsz: The length that `side` is scaled to.
        side: With `"long"` the canvas is a square. With `"short"` it is the image, rounded up to a multiple of 32.
        max_size: With `"short"`, the limit of the long side; by default 5/3 of `imgsz`.
        scale_range: Each image is scaled further by one uniform draw from this (low, high). Nothing is cropped.
    """

    imgsz: int = 640
    side: Literal["long", "short"] = "long"
    max_size: int | None = None
    scale_range: tuple[float, float] | None = None
    seed: int = 0

    def __post_init__(self) -> None:
        check_count("imgsz", self.imgsz, low=SIZE_STEP)
        check_count("seed", self.seed, low=0)
        if self.side not in ("long", "short"):
            raise ValueError(f"side is {self.side!r}; expected 'long' or 'short'")
        if self.max_size is not None:
            check_count("max_size", self.max_size, low=self.imgsz)
            if self.side == "long":
                raise ValueError("max_size limits the long side where the short one is scaled; give side='short' too")
        if self.scale_range is not None:
            if len(self.scale_range) != 2 or not 0 < self.scale_range[0] <= self.scale_range[1]:
                raise ValueError(f"scale_range is {self.scale_range!r}; expected (low, high) with 0 < low <= high")
            check_number("the end of scale_range", self.scale_range[1], above=0)
        if (longest := self.long_limit * self.growth) > _LARGEST_SIDE:
            raise ValueError(f"images would have a side of up to {longest:.0f} px; the limit is {_LARGEST_SIDE}")

    @property
    def long_limit(self) -> int:
        return self.imgsz if self.side == "long" else self.max_size or int(self.imgsz * _LONG_OVER_SHORT)

    @property
    def growth(self) -> float:
        """How much larger than its usual size a canvas must be."""
        return 1.0 if self.scale_range is None else max(self.scale_range[1], 1.0)


class Placed:
    """The `M` objects of a data set, sorted by image, and its ignore regions, in the network's pixels.

    Attributes:
        rows: `[M]`: each object's row of the data set. Crowd and ignored rows are regions instead.
        boxes: `[M, 4]`, cut to the image.
        given: What the rule is given: `boxes`, or the set's `[M, 5]` rotated boxes if `rotated`.
        sides: `[M, 2]`: their width and height.
        starts: `[I + 1]`: each image's first object. `region_starts` is the same for `regions`.
        image_sizes: `[I, 2]` (height, width), and `canvases` the same with padding, before any augmentation.
    """

    def __init__(self, dataset: Dataset, scaling: Scaling, rotated: bool = False) -> None:
        self.dataset, self.scaling = dataset, scaling
        original = dataset.require_sizes().numpy()
        self.image_sizes, self.canvases = _resized(original, scaling)
        limits = np.tile(self.image_sizes[:, ::-1], 2).astype(np.float32)
        factors = (limits / np.tile(original[:, ::-1], 2)).astype(np.float32)

        def place(boxes: Floats, image: Integers) -> tuple[Floats, Integers]:
            starts = image.searchsorted(np.arange(len(dataset) + 1))
            return np.clip(boxes * factors[image], 0, limits[image]), starts

        boxes, image = dataset.boxes.numpy(), dataset.image.numpy()
        is_region = (dataset.crowd | dataset.ignored).numpy()
        self.rows = np.flatnonzero(~is_region)
        self.image, self.labels = image[self.rows], dataset.labels.numpy()[self.rows]
        self.boxes, self.starts = place(boxes[self.rows], self.image)
        self.given = self.boxes
        self.sides: Floats = self.boxes[:, 2:] - self.boxes[:, :2]
        self.rotated = rotated and dataset.oriented is not None
        if rotated and dataset.oriented is not None:
            self.given = dataset.oriented.numpy()[self.rows]
            self.given[:, :2] *= factors[self.image, :2]
            # Both sides take one factor, to stay a rectangle. One outside the image shrinks to nothing.
            self.given[:, 2:4] *= (factors[self.image].mean(1) * self.sides.all(1))[:, None]
            self.sides = self.given[:, 2:4]

        regions = np.concatenate([boxes[is_region], dataset.ignore_boxes.numpy()])
        region_image = np.concatenate([image[is_region], dataset.ignore_image.numpy()])
        order = region_image.argsort(kind="stable")
        self.regions, self.region_starts = place(regions[order], region_image[order])

    def __len__(self) -> int:
        return len(self.rows)

    def occupied(self) -> Integers:
        """The images that have objects."""
        return np.flatnonzero(np.diff(self.starts))


def members(starts: Integers, groups: Integers) -> tuple[Integers, Integers]:
    """The rows of `groups`, which may repeat, and the position in `groups` that each belongs to."""
    counts = starts[groups + 1] - starts[groups]
    position = np.repeat(np.arange(len(groups)), counts)
    return np.arange(len(position)) + (starts[groups] - (counts.cumsum() - counts))[position], position


def padded(sizes: Any) -> Integers:
    rounded: Integers = np.ceil(np.divide(sizes, SIZE_STEP)).astype(np.int64) * SIZE_STEP
    return rounded


def _resized(original: Integers, scaling: Scaling) -> tuple[Integers, Integers]:
    def scaled(factor: Floats) -> Integers:
        sizes: Integers = np.maximum(np.rint(original * factor[:, None]), 1).astype(np.int64)
        return sizes

    factor = np.minimum(scaling.long_limit / original.max(1), scaling.imgsz / original.min(1))
    canvases = np.full_like(original, scaling.imgsz) if scaling.side == "long" else padded(scaled(factor))
    if scaling.scale_range is not None:
        factor = factor * np.random.default_rng(scaling.seed).uniform(*scaling.scale_range, len(original))
    return scaled(factor), canvases
