"""The rule that gives the results of one of MMDetection's own assigners."""

from collections.abc import Callable
from typing import Any, NamedTuple

from mmdet.models.task_modules import assigners

from detassign.integrations.models import UnsupportedError
from detassign.rules.atss import ATSS
from detassign.rules.base import Rule
from detassign.rules.hungarian import Hungarian
from detassign.rules.max_iou import MaxIoU
from detassign.rules.simota import SimOTA
from detassign.rules.soft_label import DynamicSoftLabel
from detassign.rules.tood import TOOD
from detassign.rules.uniform_matching import UniformMatching


class Choice(NamedTuple):
    """A rule, and whether it is given the ignore regions. A stock assigner disregards them unless it is told not to."""

    rule: Rule
    reads_regions: bool = True


def translate(assigner: Any) -> Choice:
    name = type(assigner).__name__
    if name not in TRANSLATIONS or type(assigner) is not getattr(assigners, name):
        raise UnsupportedError(f"detassign has no rule for {name}; it has for {', '.join(TRANSLATIONS)}")
    overlaps = getattr(assigner, "iou_calculator", None)
    if overlaps is not None and type(overlaps) is not assigners.BboxOverlaps2D:
        raise UnsupportedError(f"{name} has the iou_calculator {type(overlaps).__name__}; expected BboxOverlaps2D")
    return Choice(TRANSLATIONS[name](assigner), getattr(assigner, "ignore_iof_thr", -1) > 0)


def _crowd_iof(assigner: Any) -> float | None:
    return assigner.ignore_iof_thr if assigner.ignore_iof_thr > 0 else None


def _max_iou(assigner: Any) -> Rule:
    if assigner.perm_repeat_gt_cfg is not None:
        raise UnsupportedError("detassign has no rule for a MaxIoUAssigner with perm_repeat_gt_cfg")
    negative = assigner.neg_iou_thr
    low, high = negative if isinstance(negative, tuple | list) else (0.0, negative)
    return MaxIoU(
        assigner.pos_iou_thr,
        high,
        low,
        "none" if not assigner.match_low_quality else "claim" if assigner.gt_max_assign_all else "claim_first",
        assigner.min_pos_iou,
        crowd_iof=_crowd_iof(assigner),
        crowd_over="prior" if assigner.ignore_wrt_candidates else "region",
    )


def _atss(assigner: Any) -> Rule:
    if assigner.alpha is not None:
        raise UnsupportedError("detassign has no rule for an ATSSAssigner with alpha (DDOD)")
    return ATSS(assigner.topk, quality="one", crowd_iof=_crowd_iof(assigner))


def _simota(assigner: Any) -> Rule:
    return SimOTA(
        "box_or_center",
        assigner.center_radius,
        iou_topk=assigner.candidate_topk,
        class_weight=assigner.cls_weight,
        iou_weight=assigner.iou_weight,
        log_eps=1e-7,
    )


def _task_aligned(assigner: Any) -> Rule:
    return TOOD(assigner.topk)  # The head passes alpha and beta with each call.


def _soft_label(assigner: Any) -> Rule:
    return DynamicSoftLabel(assigner.topk, assigner.iou_weight, assigner.soft_center_radius)


def _uniform(assigner: Any) -> Rule:
    return UniformMatching(assigner.match_times, assigner.pos_ignore_thr, assigner.neg_ignore_thr)


def _hungarian(assigner: Any) -> Rule:
    found: list[dict[str, Any]] = []
    for cost in assigner.match_costs:
        if type(cost) is assigners.ClassificationCost:
            found.append({"class_weight": cost.weight, "class_cost": "probability"})
        elif type(cost) is assigners.FocalLossCost and not cost.binary_input:
            found.append({"class_weight": cost.weight, "focal_alpha": cost.alpha, "focal_gamma": cost.gamma})
        elif type(cost) is assigners.BBoxL1Cost:
            found.append({"l1_weight": cost.weight, "l1_format": "cxcywh" if cost.box_format == "xywh" else "xyxy"})
        elif type(cost) is assigners.IoUCost and cost.iou_mode == "giou":
            found.append({"giou_weight": cost.weight})
        else:
            raise UnsupportedError(f"detassign has no rule for a HungarianAssigner with this {type(cost).__name__}")
    settings = {name: value for cost in found for name, value in cost.items()}
    if len(settings) < sum(map(len, found)):
        raise UnsupportedError("detassign has no rule for a HungarianAssigner with two costs of one kind")
    absent: dict[str, Any] = dict.fromkeys(("class_weight", "l1_weight", "giou_weight"), 0.0)
    return Hungarian(**absent | settings)


TRANSLATIONS: dict[str, Callable[[Any], Rule]] = {
    "MaxIoUAssigner": _max_iou,
    "ATSSAssigner": _atss,
    "SimOTAAssigner": _simota,
    "TaskAlignedAssigner": _task_aligned,
    "DynamicSoftLabelAssigner": _soft_label,
    "UniformAssigner": _uniform,
    "HungarianAssigner": _hungarian,
}
