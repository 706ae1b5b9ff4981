"""YOLOv1 to YOLOv4. Positives are found for the whole batch at once, and the ignore test has a matrix an image."""

from typing import ClassVar

import torch
from torch import Tensor

import detassign as da
from benchmarks import baselines
from benchmarks.baselines.overlap import iou, iou_matrix
from benchmarks.inputs import Inputs
from benchmarks.peers.base import Peer


class Darknet(Peer):
    """A result is a dict that holds `matched`, with objects numbered over the batch."""

    name = baselines.NAME

    def __init__(self, inputs: Inputs) -> None:
        self.workload, priors = inputs.workload, inputs.priors
        self.predicted = inputs.outputs["boxes"].float()
        self.logits = inputs.outputs.get("logits")

        # One entry for each shape of each level.
        first, slabs = 0, []
        for rows, columns, shapes in priors.levels:
            slabs += [(first + shape, shapes, columns, rows) for shape in range(shapes)]
            first += rows * columns * shapes
        table = self.workload.image.new_tensor(slabs)
        self.first, self.step, self.cells = table[:, 0], table[:, 1], table[:, 2:]
        self.strides, self.shapes = priors.strides[self.first], priors.sizes[self.first]

    def homes(self, boxes: Tensor) -> Tensor:
        """`[N,shapes]`: each shape's prior in the cell that holds the object's centre."""
        centers = (boxes[:, None, :2] + boxes[:, None, 2:]) / 2
        column, row = (centers / self.strides).long().clamp(min=0).minimum(self.cells - 1).unbind(2)
        return self.first + (row * self.cells[:, 0] + column) * self.step

    def background(self) -> Tensor:
        return torch.full(self.predicted.shape[:2], da.BACKGROUND, device=self.predicted.device)

    def quality(self, matched: Tensor) -> Tensor:
        positive = (matched >= 0).nonzero(as_tuple=True)
        values = iou(self.workload.boxes[matched[positive]].T, self.predicted[positive].T)
        return values.new_zeros(matched.shape).index_put_(positive, values)

    def indices(self, result: dict[str, Tensor]) -> Tensor:
        matched = result["matched"]
        return torch.where(matched >= 0, matched - self.workload.firsts()[:, None], matched)

    def pairs(self, result: dict[str, Tensor]) -> Tensor | None:
        return result.get("pairs")


class YOLOv1(Darknet):
    least_side = 0.005  # of the image's

    def __call__(self) -> dict[str, Tensor]:
        boxes, image, matched = self.workload.boxes, self.workload.image, self.background()
        extent = boxes.new_tensor(self.workload.size[::-1])
        (kept,) = ((boxes[:, 2:] - boxes[:, :2]) / extent >= self.least_side).all(dim=1).nonzero(as_tuple=True)
        homes = self.homes(boxes[kept])

        cell = image[kept] * matched.shape[1] + homes[:, 0]
        earliest = kept.new_empty(matched.numel()).scatter_reduce_(0, cell, kept, "amin", include_self=False)
        stays = earliest[cell] == kept
        owner, homes = kept[stays], homes[stays]

        truth, predicted = boxes[owner, None], self.predicted[image[owner, None], homes]
        best, by_overlap = iou(truth.movedim(2, 0), predicted.movedim(2, 0)).max(dim=1)
        low, high = ((predicted - truth) / extent.repeat(2)).split(2, dim=2)
        by_distance = (((low + high) / 2) ** 2 + (high - low) ** 2).sum(dim=2).argmin(dim=1)
        matched[image[owner], homes[:, 0] + torch.where(best > 0, by_overlap, by_distance)] = owner
        return {"matched": matched, "quality": self.quality(matched)}


class YOLOv3(Darknet):
    ignore_iou: ClassVar = 0.7

    def __init__(self, inputs: Inputs) -> None:
        super().__init__(inputs)
        self.images = self.workload.split(self.workload.boxes)

    def __call__(self) -> dict[str, Tensor]:
        boxes, matched = self.workload.boxes, self.background()
        for image, objects in enumerate(self.images):
            if len(objects):
                matched[image].masked_fill_(self.ignores(image, objects), da.IGNORED)

        sizes = boxes[:, None, 2:] - boxes[:, None, :2]
        shared = sizes.minimum(self.shapes).prod(dim=2)
        owner, shape = self.takes(shared / (sizes.prod(dim=2) + self.shapes.prod(dim=1) - shared)).nonzero().T
        prior = self.homes(boxes)[owner, shape]
        matched.view(-1).scatter_reduce_(0, self.workload.image[owner] * matched.shape[1] + prior, owner, "amax")
        return {"matched": matched, "pairs": torch.stack([owner, prior], dim=1)}

    def ignores(self, image: int, objects: Tensor) -> Tensor:
        return iou_matrix(objects, self.predicted[image]).amax(dim=0) > self.ignore_iou

    def takes(self, shape_iou: Tensor) -> Tensor:
        """`[N,shapes]` bool."""
        return torch.zeros_like(shape_iou, dtype=torch.bool).scatter_(1, shape_iou.argmax(dim=1, keepdim=True), True)


class YOLOv2(YOLOv3):
    ignore_iou: ClassVar = 0.6

    def __call__(self) -> dict[str, Tensor]:
        matched = super().__call__()["matched"]
        return {"matched": matched, "quality": self.quality(matched)}


class YOLOv4(YOLOv3):
    extra_iou, least_score = 0.213, 0.25

    def ignores(self, image: int, objects: Tensor) -> Tensor:
        return super().ignores(image, objects) & (self.logits[image].amax(dim=1).float().sigmoid() > self.least_score)

    def takes(self, shape_iou: Tensor) -> Tensor:
        return super().takes(shape_iou) | (shape_iou > self.extra_iou)
