"""The container that every reader returns."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import torch
from torch import Tensor

from detassign.datasets.findings import DatasetError, Finding, Source


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Dataset:
    """`I` images and their `N` boxes, sorted by image and then as in the file. Any rule accepts every row.

    Attributes:
        boxes: `[N, 4]` float32: x1, y1, x2, y2 in pixels, not clipped. For a polygon or a rotated box, its envelope.
        oriented: `[N, 5]` float32: cx, cy, w, h, angle, with `w` along (cos, sin); None if nothing is rotated.
        labels: `[N]` int64: indexes `class_names`.
        image: `[N]` int64: each box's image.
        crowd: `[N]` bool: COCO's `iscrowd`.
        difficult: `[N]` bool: VOC's and DOTA's `difficult`.
        ignored: `[N]` bool: COCO's `ignore`, and VisDrone's objects with a score of 0.
        places: `[N]` int64: each box's line, object number or id; `source` spells it out.
        ignore_boxes: `[M, 4]` float32: regions that are not objects, and so not in `boxes`.
        ignore_image: `[M]` int64: each region's image.
        image_names: COCO's `file_name`; in the other formats, the annotation file's name without its extension.
        image_paths: Each image's file, or None if it was not found.
        image_sizes: `[I, 2]` int64: (height, width), or zeros where unknown.
        annotation_files: The file that describes each image.
        splits: The images of each split. An image may be in several, or in none.
        findings: What is wrong with rows and files, those that were left out included.
    """

    path: Path
    format: str
    boxes: Tensor
    oriented: Tensor | None
    labels: Tensor
    image: Tensor
    crowd: Tensor
    difficult: Tensor
    ignored: Tensor
    places: Tensor
    ignore_boxes: Tensor
    ignore_image: Tensor
    class_names: tuple[str, ...]
    image_names: tuple[str, ...]
    image_paths: tuple[Path | None, ...]
    image_sizes: Tensor
    annotation_files: tuple[Path, ...]
    splits: dict[str, Tensor]
    findings: tuple[Finding, ...]

    def __len__(self) -> int:
        return len(self.image_names)

    def __repr__(self) -> str:
        return (
            f"Dataset({self.format}: {len(self)} images, {len(self.boxes)} boxes, {len(self.class_names)} classes, "
            f"{len(self.findings)} findings)"
        )

    def rows(self, image: int) -> slice:
        """The rows of one image."""
        index = range(len(self))[image]
        start, stop = torch.searchsorted(self.image, torch.tensor([index, index + 1])).tolist()
        return slice(start, stop)

    def source(self, row: int) -> Source:
        """Where a row was read from."""
        return source_of(self.format, self.annotation_files[int(self.image[row])], int(self.places[row]))

    def require_sizes(self) -> Tensor:
        """`image_sizes`, or a `DatasetError` that says how to supply those that are unknown."""
        unknown = (self.image_sizes[:, 0] == 0).nonzero()[:, 0]
        if len(unknown):
            raise unknown_sizes(self.path, len(unknown), self.image_names[int(unknown[0])], self.findings)
        return self.image_sizes


def source_of(format: str, file: Path, place: int) -> Source:
    if place < 0:  # A COCO annotation without a whole number for an id goes by its position, from 1.
        return Source(file, "annotation", -place)
    return Source(file, {"coco": "id", "voc": "object"}.get(format, "line"), place)


def unknown_sizes(path: Path, count: int, first: str, findings: Iterable[Finding]) -> DatasetError:
    cause = next((f" ({found})" for found in findings if found.kind == "unreadable_image"), "")
    return DatasetError(
        f"{path}: image sizes are needed, and unknown for {count} of the images, such as {first!r}: neither the "
        f"annotations nor a readable image give them{cause}. Pass image_sizes (--image-sizes): one size such as "
        "1920x1080, or a CSV file with the columns name, width and height"
    )
