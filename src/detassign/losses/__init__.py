"""Losses computed from the sparse assignment: terms, box coders, and the criteria that combine them."""

from detassign.losses.box_terms import L1, BoxTerm, CIoU, GIoU, IoU, LogIoU, ProbIoU, SIoU, SmoothL1, distribution_focal
from detassign.losses.class_terms import BCE, ClassTerm, Focal, PenaltyReducedFocal, QualityFocal, Varifocal
from detassign.losses.coders import (
    AnchorOffsets,
    CellOffsets,
    Coder,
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
from detassign.losses.outputs import Channels
from detassign.losses.sums import centerness_targets, class_loss, objectness_loss, softmax_loss

__all__ = [
    "BCE",
    "L1",
    "AnchorOffsets",
    "AutoAssignLoss",
    "BoxTerm",
    "CIoU",
    "CellOffsets",
    "CenterNetLoss",
    "Channels",
    "ClassTerm",
    "Coder",
    "Corners",
    "Deltas",
    "DistanceBins",
    "Distances",
    "Focal",
    "FreeAnchorLoss",
    "GIoU",
    "GuidedAnchoringLoss",
    "IoU",
    "LogIoU",
    "OneStageLoss",
    "PenaltyReducedFocal",
    "ProbIoU",
    "QualityFocal",
    "Rotated",
    "RotatedTaskAlignedLoss",
    "SIoU",
    "SampledLoss",
    "SetPredictionLoss",
    "Shares",
    "SmoothL1",
    "TaskAlignedLoss",
    "Varifocal",
    "YOLOFLoss",
    "YOLOXLoss",
    "YOLOv1Loss",
    "YOLOv2Loss",
    "YOLOv3Loss",
    "YOLOv5Loss",
    "centerness_targets",
    "class_loss",
    "distribution_focal",
    "objectness_loss",
    "softmax_loss",
]
