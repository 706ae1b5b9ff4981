"""MMDetection's dense heads, with the settings of its own configs."""

from functools import partial
from typing import Any, ClassVar

import torch
from torch import Tensor, nn

import detassign as da
from benchmarks import layouts
from benchmarks.hosts.base import Host, Loss
from benchmarks.peers import mmdet, mmdet_heads
from benchmarks.workloads import Workload

_FOCAL = {"type": "FocalLoss", "use_sigmoid": True}


def _training(assigner: dict[str, Any]) -> dict[str, Any]:
    return {"assigner": assigner, "sampler": {"type": "PseudoSampler"}, "allowed_border": -1, "pos_weight": -1}


class Head(Host):
    """`loss_by_feat`. Its focal loss is its PyTorch one on every device, as mmcv-lite lacks the GPU kernel."""

    name, layout = "MMDetection", layouts.Maps()
    config: ClassVar[dict[str, Any]]

    def build(self, workload: Workload) -> nn.Module:
        head = mmdet_heads.build_head(self.config | {"loss_cls": _FOCAL}, workload.classes)
        if workload.boxes.is_cuda:
            head.loss_cls.register_forward_pre_hook(partial(_one_hot_labels, workload.classes))
        return head

    def targets(self, workload: Workload) -> list[Any]:
        return mmdet.instances(workload)

    def activated(self, outputs: layouts.Stored) -> layouts.Stored:
        """What the head's `forward` does after its last layers."""
        return outputs

    def loss(self, workload: Workload, grid: da.Grid, outputs: layouts.Stored) -> Loss:
        targets = self.targets(workload)
        metas = [{"img_shape": workload.size, "pad_shape": workload.size}] * workload.batch_size

        def total() -> Tensor:
            terms = self.model.loss_by_feat(*filter(None, self.activated(outputs)), targets, metas)
            return sum(sum(term) if isinstance(term, list) else term for term in terms.values())

        return total


def _one_hot_labels(classes: int, _: nn.Module, arguments: tuple) -> tuple:
    logits, labels, *others = arguments
    return logits, labels[:, None] == torch.arange(classes, device=labels.device), *others


class ATSS(Head):
    config: ClassVar = {
        "type": "ATSSHead",
        "anchor_generator": mmdet_heads.anchors(octave_base_scale=8, scales_per_octave=1, ratios=[1.0]),
        "bbox_coder": {"type": "DeltaXYWHBBoxCoder", "target_stds": [0.1, 0.1, 0.2, 0.2]},
        "loss_bbox": {"type": "GIoULoss", "loss_weight": 2.0},
        "train_cfg": _training(mmdet.ATSS.config),
    }


class RetinaNet(Head):
    config: ClassVar = {
        "type": "RetinaHead",
        "loss_bbox": {"type": "L1Loss"},
        "train_cfg": _training(mmdet.RetinaNet.config),
    }


class FCOS(Head):
    config: ClassVar = mmdet_heads.FCOS.config

    def activated(self, outputs: layouts.Stored) -> layouts.Stored:
        return outputs._replace(regression=[level.exp() for level in outputs.regression])
