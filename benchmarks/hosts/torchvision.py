"""torchvision's one-stage models, on ResNet-50."""

from typing import Any, ClassVar

from torch import Tensor, nn

import detassign as da
from benchmarks import layouts
from benchmarks.hosts.base import Host, Loss, blank_features, blank_images
from benchmarks.workloads import Workload


class Torchvision(Host):
    """`compute_loss`. The anchors are generated beforehand, and images are not resized."""

    name, layout, adapter = "torchvision", layouts.ChannelsLast(), "torchvision"
    builder: ClassVar[str]

    def build(self, workload: Workload) -> nn.Module:
        from torchvision.models import get_model

        sizes = {"min_size": min(workload.size), "max_size": max(workload.size)}
        return get_model(self.builder, weights_backbone=None, num_classes=workload.classes, **sizes)

    def targets(self, workload: Workload) -> list[dict[str, Tensor]]:
        images = zip(workload.split(workload.boxes), workload.split(workload.labels), strict=True)
        return [{"boxes": boxes, "labels": labels} for boxes, labels in images]

    def anchors(self, workload: Workload, grid: da.Grid) -> Any:
        from torchvision.models.detection.image_list import ImageList

        images = ImageList(blank_images(workload), [workload.size] * workload.batch_size)
        return self.model.anchor_generator(images, blank_features(grid, images.tensors))

    def forward(self, workload: Workload, images: Tensor) -> Loss:
        targets = self.targets(workload)
        return lambda: sum(self.model(list(images), targets).values())


class RetinaNet(Torchvision):
    builder = "retinanet_resnet50_fpn"

    def loss(self, workload: Workload, grid: da.Grid, outputs: layouts.Stored) -> Loss:
        (logits,), (deltas,), _ = outputs
        targets, anchors = self.targets(workload), self.anchors(workload, grid)
        predicted = {"cls_logits": logits, "bbox_regression": deltas}
        return lambda: sum(self.model.compute_loss(targets, predicted, anchors).values())


class FCOS(Torchvision):
    builder = "fcos_resnet50_fpn"

    def loss(self, workload: Workload, grid: da.Grid, outputs: layouts.Stored) -> Loss:
        (logits,), (distances,), (centerness,) = outputs
        targets, anchors = self.targets(workload), self.anchors(workload, grid)

        def total() -> Tensor:
            predicted = {"cls_logits": logits, "bbox_regression": distances.relu(), "bbox_ctrness": centerness}
            return sum(self.model.compute_loss(targets, predicted, anchors, list(grid.counts)).values())

        return total
