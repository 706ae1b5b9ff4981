"""MMDetection's assigners, with the settings of its own configs."""

import sys
from typing import Any, ClassVar
from unittest import mock

import torch
from torch import Tensor

from benchmarks.inputs import Inputs
from benchmarks.peers.base import Peer


class Assigner(Peer):
    """`assign` on each image. A subclass gives the config, and whatever its head passes beyond anchors."""

    name = "MMDetection"
    config: ClassVar[dict[str, Any]]

    def __init__(self, inputs: Inputs) -> None:
        # mmcv-lite lacks the compiled extension, which mmdet imports but no assigner calls.
        sys.modules.setdefault("mmcv._ext", mock.MagicMock())
        from mmdet.registry import TASK_UTILS
        from mmengine import DefaultScope
        from mmengine.structures import InstanceData

        with DefaultScope.overwrite_default_scope("mmdet"):
            self.assigner = TASK_UTILS.build(self.config)
        workload = inputs.workload
        objects = zip(workload.split(workload.boxes), workload.split(workload.labels), strict=True)
        self.calls = [
            {
                "pred_instances": InstanceData(**self.fields(inputs, image)),
                "gt_instances": InstanceData(bboxes=boxes, labels=labels),
                **self.keywords(inputs),
            }
            for image, (boxes, labels) in enumerate(objects)
        ]

    def fields(self, inputs: Inputs, image: int) -> dict[str, Tensor]:
        """The fields of one image's `pred_instances`."""
        return {"priors": inputs.priors.boxes}

    def keywords(self, inputs: Inputs) -> dict[str, Any]:
        """Further arguments of `assign`."""
        return {}

    def __call__(self) -> list[Any]:
        return [self.assigner.assign(**arguments) for arguments in self.calls]

    def indices(self, result: list[Any]) -> Tensor:
        # Objects count from 1, with 0 for background and -1 for ignored.
        return torch.stack([image.gt_inds for image in result]) - 1


class RetinaNet(Assigner):
    config: ClassVar = {"type": "MaxIoUAssigner", "pos_iou_thr": 0.5, "neg_iou_thr": 0.4, "min_pos_iou": 0}


class ATSS(Assigner):
    config: ClassVar = {"type": "ATSSAssigner", "topk": 9}

    def keywords(self, inputs: Inputs) -> dict[str, Any]:
        return {"num_level_priors": inputs.priors.level_counts}


class SimOTA(Assigner):
    config: ClassVar = {"type": "SimOTAAssigner", "center_radius": 2.5}

    def fields(self, inputs: Inputs, image: int) -> dict[str, Tensor]:
        logits, boxes, objectness = (inputs.outputs[key][image].float() for key in ("logits", "boxes", "objectness"))
        return {
            "priors": torch.cat([inputs.priors.centers, inputs.priors.strides], dim=1),
            "bboxes": boxes,
            "scores": (logits.sigmoid() * objectness.sigmoid()[:, None]).sqrt(),
        }
