"""Ultralytics' detection model and loss."""

from torch import Tensor, nn

import detassign as da
from benchmarks import layouts
from benchmarks.hosts.base import Host, Loss, blank_features, blank_images
from benchmarks.peers.ultralytics import offline
from benchmarks.workloads import Workload, centers_and_sizes


class YOLO11n(Host):
    """`model.loss`, which calls `v8DetectionLoss`."""

    name, layout, adapter = "Ultralytics", layouts.ChannelsFirst(), "ultralytics"

    def build(self, workload: Workload) -> nn.Module:
        with offline():
            from ultralytics.cfg import get_cfg
            from ultralytics.nn.tasks import DetectionModel

        model = DetectionModel("yolo11n.yaml", nc=workload.classes, verbose=False)
        model.args = get_cfg()
        return model

    def targets(self, workload: Workload) -> dict[str, Tensor]:
        boxes = centers_and_sizes(workload.boxes) / workload.boxes.new_tensor(workload.size[::-1] * 2)
        return {"batch_idx": workload.image.float(), "cls": workload.labels.float()[:, None], "bboxes": boxes}

    def loss(self, workload: Workload, grid: da.Grid, outputs: layouts.Stored) -> Loss:
        (scores,), (boxes,), _ = outputs
        batch = self.targets(workload) | {"img": blank_images(workload)}
        predicted = {"boxes": boxes, "scores": scores, "feats": blank_features(grid, scores)}
        return lambda: self.model.loss(batch, predicted)[0].sum()

    def forward(self, workload: Workload, images: Tensor) -> Loss:
        batch = self.targets(workload) | {"img": images}
        return lambda: self.model(batch)[0].sum()
