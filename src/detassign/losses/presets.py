"""Each preset's published loss."""

import dataclasses
from functools import partial
from typing import Any

from detassign.losses.box_terms import L1, CIoU, GIoU, LogIoU, SmoothL1
from detassign.losses.class_terms import Focal, PenaltyReducedFocal, QualityFocal, Varifocal
from detassign.losses.coders import (
    AnchorOffsets,
    CellOffsets,
    Corners,
    Deltas,
    DistanceBins,
    Distances,
    Rotated,
    Shares,
)
from detassign.losses.criteria.bags import AutoAssignLoss, FreeAnchorLoss
from detassign.losses.criteria.centernet import CenterNetLoss
from detassign.losses.criteria.darknet import YOLOv1Loss, YOLOv2Loss, YOLOv3Loss
from detassign.losses.criteria.guided_anchoring import GuidedAnchoringLoss
from detassign.losses.criteria.objectness import YOLOv5Loss, YOLOXLoss
from detassign.losses.criteria.one_stage import OneStageLoss
from detassign.losses.criteria.sampled import SampledLoss
from detassign.losses.criteria.set_prediction import SetPredictionLoss
from detassign.losses.criteria.task_aligned import RotatedTaskAlignedLoss, TaskAlignedLoss
from detassign.losses.criteria.yolof import YOLOFLoss
from detassign.losses.criterion import Criterion
from detassign.rules.base import Rule
from detassign.rules.presets import find_preset, get
from detassign.sampling.uniform import Sampled

_SCALED_DELTAS = Deltas((10.0, 10.0, 5.0, 5.0))

_RPN = partial(SampledLoss, coder=Deltas(), background=None)
_RCNN = partial(SampledLoss, coder=_SCALED_DELTAS)
_SSD = partial(_RCNN, negatives_per_positive=3.0)
_RETINANET = partial(OneStageLoss, coder=Deltas(), box_term=L1(), normaliser="positives_floored")
_CENTERNESS = partial(OneStageLoss, branch="centerness", box_weighting="centerness", average_over_ranks=True)
_CENTERNET = partial(CenterNetLoss, coder=CellOffsets("linear"))
_YOLOX = partial(YOLOXLoss, coder=CellOffsets("log"))
_YOLOV5 = partial(YOLOv5Loss, coder=AnchorOffsets((2.0,), "squared_sigmoid"))
_YOLOV7 = partial(_YOLOV5, objectness_weight=0.7, class_weight=0.3)
_YOLOV8 = partial(TaskAlignedLoss, coder=DistanceBins(16))
_YOLO26 = partial(TaskAlignedLoss, coder=Distances())
_QUALITY_FOCAL = partial(
    OneStageLoss,
    class_term=QualityFocal(),
    normaliser="quality",
    box_weighting="quality",
    box_weight=2.0,
    average_over_ranks=True,
)

CRITERIA: dict[str, partial[Any]] = {
    "fast_rcnn": partial(_RCNN, background="first"),
    "rpn": partial(_RPN, box_term=L1(), normaliser="sampled_floored"),
    "rpn_torchvision": partial(_RPN, box_term=SmoothL1(1 / 9)),
    "roi": partial(_RCNN, box_term=L1()),
    "roi_torchvision": partial(_RCNN, box_term=SmoothL1(1 / 9), background="first"),
    "ssd": partial(_SSD, normaliser="positives_floored"),
    "ssd_torchvision": partial(_SSD, normaliser="positives", background="first"),
    "retinanet": _RETINANET,
    "retinanet_torchvision": partial(_RETINANET, normaliser="per_image"),
    "fcos": partial(_CENTERNESS, coder=Distances("exp", "pixel"), box_term=LogIoU(), box_floor=1e-6),
    "fcos_center": partial(_CENTERNESS, coder=Distances("relu"), box_floor=1e-6),
    "fcos_torchvision": partial(OneStageLoss, coder=Distances("relu", "anchor"), branch="centerness"),
    "centernet": _CENTERNET,
    "centernet_original": partial(
        _CENTERNET, class_term=PenaltyReducedFocal(probability_limit=1e-4, log_eps=0), shared_cell="all"
    ),
    "atss": partial(_CENTERNESS, coder=_SCALED_DELTAS, box_weight=2.0, normaliser="positives_floored"),
    "fsaf": partial(
        OneStageLoss, coder=Distances("relu", scale=4), box_term=LogIoU(), normaliser="positives_or_priors"
    ),
    "guided_anchoring": partial(GuidedAnchoringLoss, assigner=Sampled(get("guided_anchoring")), coder=Corners()),
    "freeanchor": partial(FreeAnchorLoss, coder=_SCALED_DELTAS),
    "autoassign": partial(AutoAssignLoss, coder=Distances("relu"), average_over_ranks=True),
    "ota": partial(
        OneStageLoss, coder=Distances("relu"), box_weight=2.0, branch="iou", branch_weight=0.5, average_over_ranks=True
    ),
    "tood": partial(_QUALITY_FOCAL, coder=Distances("exp"), warmup_class_term=Focal()),
    "paa": partial(
        OneStageLoss,
        coder=_SCALED_DELTAS,
        normaliser="positives_or_images",
        box_weighting="quality",
        box_floor=1e-12,
        box_weight=1.3,
        branch="iou",
        branch_weight=0.5,
    ),
    "rtmdet": partial(_QUALITY_FOCAL, coder=Distances("exp")),
    "yolof": partial(YOLOFLoss, coder=Deltas(most_shift=32.0), average_over_ranks=True),
    "nwd": _RETINANET,
    "rfla": _RETINANET,
    "hungarian": partial(SetPredictionLoss, coder=Shares(), average_over_ranks=True),
    "yolov1": partial(YOLOv1Loss, coder=CellOffsets("root", size_scale=7)),
    "yolov2": partial(YOLOv2Loss, coder=AnchorOffsets()),
    "yolov3": partial(YOLOv3Loss, coder=AnchorOffsets()),
    "yolov4": partial(YOLOv3Loss, coder=AnchorOffsets((1.2, 1.1, 1.05)), box_term=CIoU(), box_weight=0.07),
    "yolov5": _YOLOV5,
    "simota": _YOLOX,
    "yolox": _YOLOX,
    "yolov6": partial(
        TaskAlignedLoss,
        coder=DistanceBins(17),
        class_term=Varifocal(),
        box_term=GIoU(),
        class_weight=1.0,
        box_weight=2.5,
        distance_weight=0.5,
        times_batch_size=False,
    ),
    "yolov7": _YOLOV7,
    "yolov7_aux": partial(
        _YOLOV7, assigner=get("yolov7", iou_topk=20), second_assigner=get("yolov7_aux"), head_weights=(1.0, 0.25)
    ),
    "yolov8": _YOLOV8,
    "yolov8_obb": partial(RotatedTaskAlignedLoss, coder=Rotated()),
    "yolov9": _YOLOV8,
    "yolov10": partial(_YOLOV8, second_assigner=get("yolov10_one2one")),
    "yolov10_one2one": _YOLOV8,
    "yolo11": _YOLOV8,
    "yolo26": partial(
        _YOLO26, second_assigner=get("yolo26_one2one"), head_weights=(0.8, 0.2), final_head_weights=(0.1, 0.9)
    ),
    "yolo26_one2one": _YOLO26,
}


def criterion(name: str, assigner: Rule | str | None = None, **overrides: Any) -> Criterion:
    """The loss of a published method, with any of its settings overridden.

    Args:
        name: One of `list_methods()`.
        assigner: Another rule to put under this loss, or its name. A pairing that cannot work is refused.

    >>> criterion("yolov8", assigner="atss", box_weight=5.0).box_weight
    5.0
    """
    find_preset(name)
    make = CRITERIA[name]
    settings = [field.name for field in dataclasses.fields(make.func)]  # type: ignore[arg-type]
    for setting in overrides.keys() - set(settings):
        raise TypeError(f"the criterion of {name} has no setting {setting!r}; it has {', '.join(settings)}")
    assigner = make.keywords.get("assigner", name) if assigner is None else assigner
    made: Criterion = make(assigner=get(assigner) if isinstance(assigner, str) else assigner, **overrides)
    return made
