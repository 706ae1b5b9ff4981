"""Inputs of an assignment as plain tensors, written out or drawn from a seed."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Self

import torch
from torch import Tensor

import detassign as da

CLASSES = 4


@dataclass(frozen=True)
class Layout:
    """The arguments of a `Grid`, with its geometry worked out independently of the library."""

    size: tuple[int, int]
    strides: Sequence
    shapes: Sequence | None = None
    offset: float = 0.5
    level_sizes: Sequence | None = None

    @cached_property
    def grid(self) -> da.Grid:
        return da.Grid(self.size, self.strides, shapes=self.shapes, offset=self.offset, level_sizes=self.level_sizes)

    @cached_property
    def _table(self) -> Tensor:
        rows = []
        for level, stride in enumerate(self.strides):
            sy, sx = stride if isinstance(stride, Sequence) else (stride, stride)
            covering = (math.ceil(self.size[0] / sy), math.ceil(self.size[1] / sx))
            ny, nx = self.level_sizes[level] if self.level_sizes else covering
            shapes = self.shapes[level] if self.shapes else [(0, 0)]
            rows += [(level, x, y, sx, sy, w, h) for y in range(ny) for x in range(nx) for w, h in shapes]
        return torch.tensor(rows, dtype=torch.float32)

    @property
    def level(self) -> Tensor:
        return self._table[:, 0].long()

    @property
    def cell(self) -> Tensor:
        """[A,2] column and row."""
        return self._table[:, 1:3]

    @property
    def cells(self) -> Tensor:
        """[A,2] how many columns and rows the prior's level has."""
        last = (self.level.bincount().cumsum(0) - 1)[self.level]
        return self.cell[last] + 1

    @property
    def shape(self) -> Tensor:
        """[A,2] width and height."""
        return self._table[:, 5:]

    @property
    def stride(self) -> Tensor:
        """[A,2] along x and y."""
        return self._table[:, 3:5]

    @property
    def boxes(self) -> Tensor:
        return corners((self.cell + self.offset) * self.stride, self.shape)


@dataclass(frozen=True)
class Scene:
    """One batch. The priors are `grid`, unless `prior_boxes` lists them; only oracles and lists need `layout`."""

    grid: da.Grid | None
    boxes: Tensor
    labels: Tensor
    image: Tensor
    batch_size: int
    layout: Layout | None = None
    valid: Tensor | None = None
    ignore_boxes: Tensor | None = None
    ignore_image: Tensor | None = None
    image_sizes: Tensor | None = None
    prior_boxes: Tensor | None = None
    prior_valid: Tensor | None = None
    logits: Tensor | None = None
    scores: Tensor | None = None
    predicted_boxes: Tensor | None = None
    objectness: Tensor | None = None
    background_column: int | None = None

    def priors(self) -> da.Grid | da.Priors:
        if self.prior_boxes is None:
            return self.grid
        if self.layout is None:
            return da.Priors(self.prior_boxes, valid=self.prior_valid, image_size=self.grid.size if self.grid else None)
        return da.Priors(
            self.prior_boxes,
            level_sizes=self.layout.level.bincount().tolist(),
            strides=self.layout.strides,
            valid=self.prior_valid,
            image_size=self.layout.size,
        )

    def objects(self) -> da.Objects:
        return da.Objects(
            self.boxes,
            self.labels,
            self.image,
            batch_size=self.batch_size,
            valid=self.valid,
            ignore_boxes=self.ignore_boxes,
            ignore_image=self.ignore_image,
            image_sizes=self.image_sizes,
        )

    def predictions(self) -> da.Predictions | None:
        if self.predicted_boxes is None:
            return None
        return da.Predictions(
            logits=self.logits,
            scores=self.scores,
            boxes=self.predicted_boxes,
            objectness=self.objectness,
            background_column=self.background_column,
        )

    def tensors(self) -> dict[str, Tensor]:
        values = {field.name: getattr(self, field.name) for field in fields(self)}
        return {name: value for name, value in values.items() if isinstance(value, Tensor)}

    def replace(self, **changes) -> Self:
        return replace(self, **changes)

    def map(self, change: Callable[[Tensor], Tensor]) -> Self:
        return self.replace(**{name: change(value) for name, value in self.tensors().items()})

    def edit(self, name: str, index, value) -> Self:
        """A copy in which `name[index]` is `value`."""
        tensor = getattr(self, name).clone()
        tensor[index] = torch.as_tensor(value, dtype=tensor.dtype)
        return self.replace(**{name: tensor})

    def listed(self) -> Self:
        """The same scene with its priors given as `Priors`."""
        return self.replace(prior_boxes=self.layout.boxes)

    def take(self, objects: Tensor) -> Self:
        """Only these objects, in this order."""
        names = {"boxes", "labels", "image", "valid"} & self.tensors().keys()
        return self.replace(**{name: getattr(self, name)[objects] for name in names})

    def append(self, boxes, image, labels=None) -> Self:
        return self.replace(
            boxes=torch.cat([self.boxes, as_boxes(boxes)]),
            labels=torch.cat([self.labels, torch.tensor(labels or [0] * len(image))]),
            image=torch.cat([self.image, torch.tensor(image)]),
        )

    def with_regions(self, boxes, image) -> Self:
        return self.replace(ignore_boxes=as_boxes(boxes), ignore_image=torch.tensor(image, dtype=torch.int64))

    def alone(self, image: int) -> Self:
        """One image as a batch of its own."""
        scene = self.take(self.image == image)
        per_image = {"image_sizes", "prior_valid", "logits", "scores", "predicted_boxes", "objectness"}
        if self.prior_boxes is not None and self.prior_boxes.ndim == 3:
            per_image.add("prior_boxes")
        changes = {name: value[image : image + 1] for name, value in self.tensors().items() if name in per_image}
        if self.ignore_boxes is not None:
            own = self.ignore_image == image
            changes |= {"ignore_boxes": self.ignore_boxes[own], "ignore_image": self.ignore_image[own] - image}
        return scene.replace(batch_size=1, image=scene.image - image, **changes)


def as_boxes(values) -> Tensor:
    return torch.as_tensor(values, dtype=torch.float32).reshape(-1, 4)


def corners(centre: Tensor, size: Tensor) -> Tensor:
    return torch.cat([centre - size / 2, centre + size / 2], -1)


def centres(boxes: Tensor) -> Tensor:
    return (boxes[..., :2] + boxes[..., 2:]) / 2


def sides(boxes: Tensor) -> Tensor:
    return boxes[..., 2:] - boxes[..., :2]


def seeded(seed: int) -> torch.Generator:
    return torch.Generator().manual_seed(seed)


def one_image(where: Layout | da.Grid | Sequence, boxes, labels=None) -> Scene:
    """These objects on a layout, a grid or a list of prior boxes."""
    boxes = as_boxes(boxes)
    image = torch.zeros(len(boxes), dtype=torch.int64)
    labels = image.clone() if labels is None else torch.tensor(labels)
    if isinstance(where, Layout):
        return Scene(where.grid, boxes, labels, image, 1, layout=where)
    if isinstance(where, da.Grid):
        return Scene(where, boxes, labels, image, 1)
    return Scene(None, boxes, labels, image, 1, prior_boxes=as_boxes(where))


KINDS = ("mixed", "integer", "aligned", "tiny", "thin", "huge", "edge", "crowded")


def random_boxes(kind: str, count: int, size: Sequence[int], generator: torch.Generator) -> Tensor:
    """Boxes that have an area and reach into an image of `size`."""

    def uniform(low, high):
        return low + (high - low) * torch.rand(count, 2, generator=generator)

    extent = torch.tensor([size[1], size[0]], dtype=torch.float32)
    centre = uniform(0.02, 0.98) * extent
    side = uniform(math.log(0.08), math.log(0.7)).exp() * extent
    match kind:
        case "mixed":
            return corners(centre, side)
        case "integer":
            return corners(centre, side + 2).round()
        case "aligned":  # Sides and centres fall on priors' centres and cells' borders, and one box comes twice.
            boxes = (corners(centre, side + 8) / 4).round() * 4
            boxes[-1] = boxes[0]
            return boxes
        case "tiny":
            return corners(centre, uniform(0.5, 9))
        case "thin":
            wide = torch.rand(count, 1, generator=generator) < 0.5
            return corners(centre, torch.where(torch.cat([wide, ~wide], 1), uniform(0.4, 1) * extent, uniform(1, 5)))
        case "huge":
            return corners(centre, uniform(0.8, 3) * extent)
        case "edge":
            border = (uniform(0, 1) < 0.5) * extent + uniform(-0.45, 0.45) * side
            return corners(torch.where(uniform(0, 1) < 0.7, border, centre), side)
        case "crowded":
            return corners(uniform(0.35, 0.65) * extent, uniform(0.1, 0.35) * extent)
    raise ValueError(f"unknown kind of box: {kind}")


def random_scene(
    where: Layout | da.Grid,
    size: Sequence[int],
    images: Sequence[tuple[str, int]],
    seed: int,
    *,
    trained: bool = True,
    padded: bool = False,
) -> Scene:
    """A batch with predictions; `images` gives each image's kind and number of objects."""
    generator = seeded(seed)
    sizes = torch.tensor(size).repeat(len(images), 1)
    if padded:
        sizes = (sizes * (0.55 + 0.6 * torch.rand(sizes.shape, generator=generator)).clamp(max=1)).long()
    boxes = [random_boxes(kind, n, own.tolist(), generator) for (kind, n), own in zip(images, sizes, strict=True)]
    image = torch.repeat_interleave(torch.tensor([count for _, count in images]))
    scene = one_image(where, torch.cat(boxes)).replace(
        labels=torch.randint(CLASSES, image.shape, generator=generator),
        image=image,
        batch_size=len(images),
        image_sizes=sizes if padded else None,
    )
    return with_predictions(scene, seed, trained=trained)


def with_predictions(scene: Scene, seed: int = 0, *, trained: bool = True) -> Scene:
    """Untrained priors predict a box about themselves; trained ones mostly predict the nearest object."""
    generator = seeded(seed + 1_000_000)
    points = centres(scene.grid.boxes())

    def noise(*shape):
        return torch.randn(scene.batch_size, len(points), *shape, generator=generator)

    boxes = corners(points + 3 * noise(2), 40 * (0.5 * noise(2)).exp())
    logits = noise(CLASSES) - 4
    objectness = noise() - 2
    shift, scale, follows = 0.12 * noise(2), (0.2 * noise(2)).exp(), noise() < 1
    for image in scene.image.unique().tolist() if trained else []:
        own = scene.take(scene.image == image)
        nearest = torch.cdist(points, centres(own.boxes)).argmin(1)
        target = own.boxes[nearest]
        guess = corners(centres(target) + shift[image] * sides(target), scale[image] * sides(target))
        boxes[image] = torch.where(follows[image, :, None], guess, boxes[image])
        logits[image, torch.arange(len(points)), own.labels[nearest]] += 4 * follows[image]
        objectness[image] += 2 * follows[image]
    return scene.replace(logits=logits, predicted_boxes=boxes, objectness=objectness)


def predicting(scene: Scene, boxes, score=0.5, classes: int = 2) -> Scene:
    """Every prior of one image predicts these boxes, or this one box, and this score for each class."""
    count = len(scene.grid)
    scores = torch.as_tensor(score).expand(1, count, classes)
    return scene.replace(predicted_boxes=as_boxes(boxes).expand(1, count, 4), scores=scores)


def with_random_regions(scene: Scene, seed: int) -> Scene:
    """Two crowd regions an image, in no order."""
    generator = seeded(seed + 2_000_000)
    image = torch.randperm(2 * scene.batch_size, generator=generator) % scene.batch_size
    extent = torch.tensor(scene.layout.size[::-1])
    centre, side = torch.rand(2, len(image), 2, generator=generator)
    return scene.replace(ignore_boxes=corners(centre * extent, (0.15 + 0.25 * side) * extent), ignore_image=image)
