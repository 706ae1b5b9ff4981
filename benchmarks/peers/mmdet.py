"""MMDetection's assigners and sampler, with the settings of its own configs."""

import sys
from typing import Any, ClassVar
from unittest import mock

import torch
from torch import Tensor

from benchmarks.inputs import Inputs
from benchmarks.peers.base import ImageByImage
from benchmarks.workloads import Workload


def mock_extension() -> None:
    """mmcv-lite lacks the compiled extension, which mmdet imports but no assigner calls."""
    sys.modules.setdefault("mmcv._ext", mock.MagicMock())


def _focal_loss_in_pytorch(logits: Tensor, labels: Tensor, *args: Any, **keywords: Any) -> Tensor:
    from mmdet.models.losses.focal_loss import py_sigmoid_focal_loss

    return py_sigmoid_focal_loss(
        logits, torch.nn.functional.one_hot(labels, logits.shape[1] + 1)[:, :-1], *args, **keywords
    )


def build(registry: str, config: dict[str, Any]) -> Any:
    mock_extension()
    import mmdet.registry
    from mmdet.models.losses import focal_loss
    from mmengine import ConfigDict, DefaultScope

    # On a GPU its focal loss would call the stand-in, and give nonsense.
    focal_loss.sigmoid_focal_loss = _focal_loss_in_pytorch
    with DefaultScope.overwrite_default_scope("mmdet"):
        return getattr(mmdet.registry, registry).build(ConfigDict(config))


def instances(workload: Workload) -> list[Any]:
    """Each image's objects."""
    from mmengine.structures import InstanceData

    images = zip(workload.split(workload.boxes), workload.split(workload.labels), strict=True)
    return [InstanceData(bboxes=boxes, labels=labels) for boxes, labels in images]


class MMDetection(ImageByImage):
    """What the adapters of its assigners and of its heads share."""

    name = "MMDetection"

    def __init__(self, inputs: Inputs) -> None:
        from mmengine.structures import InstanceData

        super().__init__(inputs)
        self.instances = InstanceData
        self.objects = instances(inputs.workload)


class Assigner(MMDetection):
    """`assign` on each image, then `sample` if the sampling is random.

    A subclass gives the configs, and whatever its head passes beyond anchors.
    """

    config: ClassVar[dict[str, Any]]
    sample: ClassVar[dict[str, Any] | None] = None

    def __init__(self, inputs: Inputs) -> None:
        super().__init__(inputs)
        self.assigner = build("TASK_UTILS", self.config)
        # Generated proposals already hold the objects.
        sampler = {"type": "RandomSampler", "add_gt_as_proposals": False}
        self.sampler = self.sample and build("TASK_UTILS", sampler | self.sample)
        self.priors = [self.instances(**self.fields(inputs, image)) for image in range(len(self.objects))]
        self.extra = self.keywords(inputs)

    def fields(self, inputs: Inputs, image: int) -> dict[str, Tensor]:
        """The fields of one image's `pred_instances`."""
        boxes = inputs.priors.boxes
        return {"priors": boxes[image] if boxes.ndim == 3 else boxes}

    def keywords(self, inputs: Inputs) -> dict[str, Any]:
        """Further arguments of `assign`."""
        return {}

    def assign(self, image: int) -> Any:
        priors, objects = self.priors[image], self.objects[image]
        result = self.assigner.assign(pred_instances=priors, gt_instances=objects, **self.extra)
        if self.sampler:
            self.sampler.sample(result, priors, objects)
        return result

    def indices(self, result: list[Any]) -> Tensor:
        # Objects count from 1, with 0 for background and -1 for ignored.
        return torch.stack([image.gt_inds for image in result]) - 1


def _max_iou(positive: float, negative: float | tuple[float, float], **more: Any) -> dict[str, Any]:
    return {"type": "MaxIoUAssigner", "pos_iou_thr": positive, "neg_iou_thr": negative, **more}


class RetinaNet(Assigner):
    config: ClassVar = _max_iou(0.5, 0.4, min_pos_iou=0)


class SSD(Assigner):
    config: ClassVar = _max_iou(0.5, 0.5, min_pos_iou=0, gt_max_assign_all=False)


class RPN(Assigner):
    config: ClassVar = _max_iou(0.7, 0.3, min_pos_iou=0.3)
    sample: ClassVar = {"num": 256, "pos_fraction": 0.5}


class RoI(Assigner):
    config: ClassVar = _max_iou(0.5, 0.5, match_low_quality=False)
    sample: ClassVar = {"num": 512, "pos_fraction": 0.25}


class FastRCNN(Assigner):
    """With the paper's settings. MMDetection's own Fast R-CNN config has those of `RoI`."""

    config: ClassVar = _max_iou(0.5, (0.1, 0.5), match_low_quality=False)
    sample: ClassVar = {"num": 64, "pos_fraction": 0.25}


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


class TOOD(Assigner):
    """The assigner alone. Its head goes on to normalise the soft targets, which is not timed."""

    config: ClassVar = {"type": "TaskAlignedAssigner", "topk": 13}

    def fields(self, inputs: Inputs, image: int) -> dict[str, Tensor]:
        logits, boxes = (inputs.outputs[key][image].float() for key in ("logits", "boxes"))
        return {"priors": inputs.priors.boxes, "bboxes": boxes, "scores": logits.sigmoid()}


class RTMDet(Assigner):
    config: ClassVar = {"type": "DynamicSoftLabelAssigner", "topk": 13}

    def fields(self, inputs: Inputs, image: int) -> dict[str, Tensor]:
        logits, boxes = (inputs.outputs[key][image].float() for key in ("logits", "boxes"))
        priors = torch.cat([inputs.priors.centers, inputs.priors.strides], dim=1)
        return {"priors": priors, "bboxes": boxes, "scores": logits}


class YOLOF(Assigner):
    config: ClassVar = {"type": "UniformAssigner", "pos_ignore_thr": 0.15, "neg_ignore_thr": 0.7}

    def fields(self, inputs: Inputs, image: int) -> dict[str, Tensor]:
        return {"priors": inputs.priors.boxes, "decoder_priors": inputs.outputs["boxes"][image].float()}


class Hungarian(Assigner):
    """With Deformable DETR's costs."""

    config: ClassVar = {
        "type": "HungarianAssigner",
        "match_costs": [
            {"type": "FocalLossCost", "weight": 2.0},
            {"type": "BBoxL1Cost", "weight": 5.0, "box_format": "xywh"},
            {"type": "IoUCost", "iou_mode": "giou", "weight": 2.0},
        ],
    }

    def fields(self, inputs: Inputs, image: int) -> dict[str, Tensor]:
        return {"scores": inputs.outputs["logits"][image].float(), "bboxes": inputs.outputs["boxes"][image].float()}

    def keywords(self, inputs: Inputs) -> dict[str, Any]:
        return {"img_meta": {"img_shape": inputs.workload.size}}
