"""YOLOX's model and loss."""

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence

import detassign as da
from benchmarks import layouts
from benchmarks.hosts.base import Host, Loss, blank_features, blank_images
from benchmarks.workloads import Workload, centers_and_sizes


class YOLOXTiny(Host):
    """The head's `forward`, which joins and decodes the levels and calls `get_losses`.

    It is given all the objects, where its loader would keep 120 an image.
    """

    name, layout, adapter = "YOLOX", layouts.Maps(), "yolox"

    def build(self, workload: Workload) -> nn.Module:
        from yolox.config import YoloxTiny

        config = YoloxTiny()
        config.num_classes = workload.classes
        return config.get_model()

    def targets(self, workload: Workload) -> Tensor:
        rows = torch.cat([workload.labels[:, None], centers_and_sizes(workload.boxes)], dim=1)
        return pad_sequence(workload.split(rows), batch_first=True)

    def loss(self, workload: Workload, grid: da.Grid, outputs: layouts.Stored) -> Loss:
        """This takes the layers out of the head for good."""
        head = self.model.head
        head.stems = head.cls_convs = head.reg_convs = nn.ModuleList(nn.Identity() for _ in grid.levels)
        head.cls_preds, head.reg_preds, head.obj_preds = (nn.ModuleList(map(_Constant, maps)) for maps in outputs)
        arguments = blank_features(grid, outputs.logits[0]), self.targets(workload), blank_images(workload)
        return lambda: head(*arguments)[0]

    def forward(self, workload: Workload, images: Tensor) -> Loss:
        targets = self.targets(workload)
        return lambda: self.model(images, targets)["total_loss"]


class _Constant(nn.Module):
    def __init__(self, output: Tensor) -> None:
        super().__init__()
        self.output = output

    def forward(self, _: Tensor) -> Tensor:
        return self.output
