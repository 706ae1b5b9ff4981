"""The labelled objects of a batch."""

from __future__ import annotations

from collections.abc import Sequence
from numbers import Integral

import torch
from torch import Tensor

from detassign.structures.checks import BOOLEAN, FLOATS, INTEGERS, box_width, check_tensor, whole_pair
from detassign.structures.layout import send

MAX_OBJECTS = 2**24 - 2  # An object's index must be exact in float32.
_COORDINATES = FLOATS + INTEGERS


class Objects:
    """All objects of a batch as one flat list, in any order. Their values are checked when a rule is called.

    Args:
        boxes: `[N, 4]`: x1, y1, x2, y2 in pixels. Or `[N, 5]`, rotated: centre x and y, width, height, and the angle of
            the width in radians.
        labels: `[N]`: each object's class, from 0.
        image: `[N]`: each object's image, from 0.
        batch_size: The number of images, those without objects included.
        valid: `[N]`. Rows that are not valid are padding: they may hold anything, and are not objects.
        ignore_boxes: `[M, 4]`: crowd regions, in which nothing is taught as background.
        ignore_image: `[M]`: each region's image.
        image_sizes: `[B, 2]`: each image's own (height, width), before padding at the bottom and right.
    """

    def __init__(
        self,
        boxes: Tensor,
        labels: Tensor,
        image: Tensor,
        batch_size: int,
        *,
        valid: Tensor | None = None,
        ignore_boxes: Tensor | None = None,
        ignore_image: Tensor | None = None,
        image_sizes: Tensor | Sequence[Sequence[int]] | None = None,
    ) -> None:
        if image_sizes is not None and not isinstance(image_sizes, Tensor):
            sizes = [whole_pair("an image size", size) for size in image_sizes]
            image_sizes = send(sizes, torch.int64, getattr(boxes, "device", torch.device("cpu")))
        self.boxes, self.labels, self.image, self.batch_size, self.valid = boxes, labels, image, batch_size, valid
        self.ignore_boxes, self.ignore_image, self.image_sizes = ignore_boxes, ignore_image, image_sizes
        self._check()

    def _check(self) -> None:
        boxes, batch_size = self.boxes, self.batch_size
        check_tensor("boxes", boxes, ("N", box_width(boxes)), _COORDINATES)
        count = boxes.shape[0]
        if count > MAX_OBJECTS:
            raise ValueError(f"there are {count} objects; the limit for one batch is {MAX_OBJECTS}")
        check_tensor("labels", self.labels, (count,), INTEGERS, boxes)
        check_tensor("image", self.image, (count,), INTEGERS, boxes)
        if not isinstance(batch_size, (int, torch.SymInt, Integral)) or batch_size < 1:
            raise ValueError(f"batch_size is {batch_size!r}; expected a whole number, at least 1")
        if self.valid is not None:
            check_tensor("valid", self.valid, (count,), BOOLEAN, boxes)
        if self.ignore_boxes is not None and self.ignore_image is not None:
            check_tensor("ignore_boxes", self.ignore_boxes, ("M", 4), _COORDINATES, boxes)
            check_tensor("ignore_image", self.ignore_image, (self.ignore_boxes.shape[0],), INTEGERS, boxes)
        elif self.ignore_boxes is not None or self.ignore_image is not None:
            raise ValueError("ignore_boxes and ignore_image must be given together")
        if self.image_sizes is not None:
            check_tensor("image_sizes", self.image_sizes, (batch_size, 2), _COORDINATES, boxes)

    @classmethod
    def from_list(
        cls,
        boxes: Sequence[Tensor],
        labels: Sequence[Tensor],
        *,
        ignore_boxes: Sequence[Tensor] | None = None,
        image_sizes: Tensor | Sequence[Sequence[int]] | None = None,
    ) -> Objects:
        """From one tensor for each image. Objects are numbered through the batch, in order."""
        if len(boxes) == 0:
            raise ValueError("boxes is empty; expected a tensor for each image, with no rows if it has no objects")
        for name, values in (("labels", labels), ("ignore_boxes", ignore_boxes)):
            if values is not None and len(values) != len(boxes):
                raise ValueError(f"{name} has {len(values)} images; expected {len(boxes)}, as boxes")
        flat, image = _join("boxes", boxes)
        for number, (own_boxes, own_labels) in enumerate(zip(boxes, labels, strict=True)):
            # torch.tensor([]) is float32, and a common way to say "none".
            dtypes = INTEGERS if own_boxes.shape[0] else _COORDINATES
            check_tensor(f"labels[{number}]", own_labels, (own_boxes.shape[0],), dtypes, flat)
        regions, region_image = (None, None) if ignore_boxes is None else _join("ignore_boxes", ignore_boxes)
        return cls(
            flat,
            torch.cat([own.long() for own in labels]),
            image,
            len(boxes),
            ignore_boxes=regions,
            ignore_image=region_image,
            image_sizes=image_sizes,
        )

    @classmethod
    def from_padded(
        cls,
        boxes: Tensor,
        labels: Tensor,
        valid: Tensor,
        *,
        ignore_boxes: Tensor | None = None,
        ignore_image: Tensor | None = None,
        image_sizes: Tensor | Sequence[Sequence[int]] | None = None,
    ) -> Objects:
        """From `[B, G, 4]` boxes with `[B, G]` labels and validity. Object `g` of image `b` is number `b * G + g`."""
        check_tensor("boxes", boxes, ("B", "G", box_width(boxes)), _COORDINATES)
        images, capacity = boxes.shape[:2]
        check_tensor("labels", labels, (images, capacity), INTEGERS, boxes)
        check_tensor("valid", valid, (images, capacity), BOOLEAN, boxes)
        return cls(
            boxes.flatten(0, 1),
            labels.flatten(),
            torch.arange(images, device=boxes.device)[:, None].expand(images, capacity).flatten(),
            images,
            valid=valid.flatten(),
            ignore_boxes=ignore_boxes,
            ignore_image=ignore_image,
            image_sizes=image_sizes,
        )

    @property
    def rotated(self) -> bool:
        return self.boxes.shape[1] == 5

    def sizes(self) -> Tensor:
        """`[N, 2]` float32: each object's width and height."""
        boxes = self.boxes.detach().float()
        return boxes[:, 2:4] if self.rotated else boxes[:, 2:] - boxes[:, :2]

    def __len__(self) -> int:
        return self.boxes.shape[0]

    def __repr__(self) -> str:
        return f"Objects({len(self)} in {self.batch_size} images, on {self.boxes.device})"


def _join(name: str, boxes: Sequence[Tensor]) -> tuple[Tensor, Tensor]:
    """The boxes of all images in one tensor, and the image of each."""
    width = max(map(box_width, boxes))
    rows = [own.view(0, width) if getattr(own, "shape", None) == (0,) else own for own in boxes]
    for number, own in enumerate(rows):
        check_tensor(f"{name}[{number}]", own, ("N", width), _COORDINATES, rows[0])
    numbers = torch.arange(len(rows), device=rows[0].device)
    return torch.cat(rows), torch.cat([number.expand(own.shape[0]) for number, own in zip(numbers, rows, strict=True)])
