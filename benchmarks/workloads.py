"""Batches of labelled boxes, read from a file or generated from summary statistics."""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

import detassign as da


@dataclass(frozen=True, eq=False)
class Workload:
    """One training batch, with its objects sorted by image."""

    size: tuple[int, int]  # (H, W)
    batch_size: int
    classes: int
    boxes: Tensor  # [N,4] xyxy pixels
    labels: Tensor  # [N]
    image: Tensor  # [N]
    dtype: torch.dtype = torch.float32  # of the predictions

    def to(self, device: str) -> "Workload":
        return replace(self, boxes=self.boxes.to(device), labels=self.labels.to(device), image=self.image.to(device))

    def first(self, images: int) -> "Workload":
        kept = self.image < images
        return replace(
            self, batch_size=images, boxes=self.boxes[kept], labels=self.labels[kept], image=self.image[kept]
        )

    def objects(self) -> da.Objects:
        return da.Objects(self.boxes, self.labels, self.image, batch_size=self.batch_size)

    def counts(self) -> Tensor:
        """The number of objects in each image."""
        return torch.bincount(self.image, minlength=self.batch_size)

    def firsts(self) -> Tensor:
        """The index of each image's first object."""
        counts = self.counts()
        return counts.cumsum(0) - counts

    def split(self, values: Tensor) -> tuple[Tensor, ...]:
        """Split one value per object into one tensor per image."""
        return values.split(self.counts().tolist())


def centers_and_sizes(boxes: Tensor) -> Tensor:
    low, high = boxes.split(2, dim=-1)
    return torch.cat([(low + high) / 2, high - low], dim=-1)


def turned(boxes: Tensor, angle: float = 0.4) -> Tensor:
    """`[...,5]` rotated boxes. One angle for all keeps generated predictions close to their objects."""
    return torch.nn.functional.pad(centers_and_sizes(boxes), (0, 1), value=angle)


QUANTILES = (0, 0.1, 0.25, 0.5, 0.75, 0.9, 0.99, 1)

# Objects gather round a few points an image. Their deviation, as a share of the image, is fitted so that they
# cover about as many cells as real ones do, which sets the size of SimOTA's pool.
CLUSTERS = 4
SPREAD = 0.06


@dataclass(frozen=True)
class Statistics:
    """What a generated workload keeps of a real one."""

    size: tuple[int, int]
    batch_size: int
    classes: int
    objects: int
    most: int  # objects in the most crowded image
    sides: tuple[float, ...]  # sqrt(w * h) in pixels, at QUANTILES
    aspect: tuple[float, float]  # mean and deviation of ln(w / h)
    dtype: torch.dtype = torch.float32


# Mosaics of COCO (small, coco, coco64), VisDrone (drone) and WIDER FACE (crowd).
STANDARD = {
    "small": Statistics((320, 320), 2, 80, 20, 11, (9, 18, 23, 52, 87, 120, 153, 157), (-0.06, 0.53)),
    "coco": Statistics((640, 640), 16, 80, 220, 41, (5, 12, 26, 50, 100, 185, 337, 404), (-0.16, 0.86)),
    "coco64": Statistics((640, 640), 64, 80, 1212, 71, (4, 11, 20, 47, 108, 195, 331, 441), (-0.14, 0.85)),
    "drone": Statistics((1280, 1280), 16, 10, 3031, 309, (3, 7, 10, 16, 27, 41, 88, 282), (-0.21, 0.6)),
    "crowd": Statistics((1280, 1280), 16, 1, 8987, 1019, (2.3, 4.4, 5.6, 7.6, 11, 16, 36, 77), (-0.19, 0.21)),
}

_COCO = STANDARD["coco"]

# Inputs that the kernels were not tuned on: `coco` with one thing changed, and one object that fills its image.
UNTUNED = {
    "wide": replace(_COCO, size=(384, 1248)),
    "tall": replace(_COCO, size=(1344, 800)),
    "huge": Statistics((1280, 1280), 1, 80, 1, 1, (1250,) * len(QUANTILES), (0, 0)),
    "classes1203": replace(_COCO, classes=1203),
    "fp16": replace(_COCO, dtype=torch.float16),
    "bf16": replace(_COCO, dtype=torch.bfloat16),
    "batch1": replace(_COCO, batch_size=1, objects=14, most=14),
    "batch128": replace(STANDARD["coco64"], batch_size=128, objects=2424),
}


def names(path: Path | None) -> list[str]:
    """The workloads that `load` knows, given this file or none."""
    if path is None:
        return [*STANDARD, *UNTUNED]
    with np.load(path) as file:
        stored = [key.removesuffix("/boxes") for key in file if key.endswith("/boxes")]
    return list(dict.fromkeys([*stored, *UNTUNED]))


def load(name: str, path: Path | None) -> Workload:
    """Read a workload from an npz file. The untuned ones, and all of them without a file, are generated.

    The file holds `<name>/boxes`, `<name>/labels`, `<name>/image` and `<name>/batch_size_classes`, the last being
    (images, side in pixels, classes).
    """
    if name in UNTUNED:
        return generate(UNTUNED[name])
    if path is None:
        return generate(STANDARD[name])
    with np.load(path) as file:
        batch_size, side, classes = file[f"{name}/batch_size_classes"].tolist()
        boxes, labels, image = (torch.from_numpy(file[f"{name}/{key}"]) for key in ("boxes", "labels", "image"))
    order = image.argsort(stable=True)
    return Workload((side, side), batch_size, classes, boxes[order].float(), labels[order].long(), image[order].long())


def generate(stats: Statistics, seed: int = 0) -> Workload:
    """Draw a workload with exactly the given counts, and boxes that lie inside their images."""
    rng = np.random.default_rng(seed)
    count = stats.objects
    extent = np.array(stats.size[::-1])
    image = _draw_images(stats, rng)

    # Evenly spaced quantiles keep the distribution even with 20 objects.
    side = np.exp(np.interp((rng.permutation(count) + 0.5) / count, QUANTILES, np.log(stats.sides)))
    stretch = np.exp(rng.normal(*stats.aspect, count) / 2)
    sizes = np.stack([side * stretch, side / stretch], axis=1).clip(2, extent)

    clusters = rng.random((stats.batch_size, CLUSTERS, 2))
    place = (clusters[image, rng.integers(CLUSTERS, size=count)] + rng.normal(0, SPREAD, (count, 2))) % 1
    corner = place * (extent - sizes)

    boxes = torch.from_numpy(np.concatenate([corner, corner + sizes], axis=1)).float()
    labels = torch.from_numpy(rng.integers(stats.classes, size=count))
    return Workload(stats.size, stats.batch_size, stats.classes, boxes, labels, torch.from_numpy(image), stats.dtype)


def tiny(like: Workload) -> Workload:
    """A small batch that needs the same kernels."""
    return generate(replace(STANDARD["small"], classes=like.classes, dtype=like.dtype))


def _draw_images(stats: Statistics, rng: np.random.Generator) -> np.ndarray:
    """Each object's image. Every image has `most` slots; the first fills them all, the others fill unevenly."""
    slots = np.arange(stats.batch_size).repeat(stats.most)
    appeal = rng.gamma(3, size=stats.batch_size)
    wait = rng.exponential(size=len(slots)) / appeal[slots] * (slots > 0)
    return np.sort(slots[wait.argsort()[: stats.objects]])
