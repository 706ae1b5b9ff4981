"""What can be served. Everything else is refused here, before training starts."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from types import SimpleNamespace
from typing import Any

from torch import nn
from ultralytics.nn.tasks import DetectionModel, RTDETRDetectionModel, YOLOEModel
from ultralytics.utils import DEFAULT_CFG_DICT
from ultralytics.utils import loss as losses
from ultralytics.utils.tal import RotatedTaskAlignedAssigner, TaskAlignedAssigner
from ultralytics.utils.torch_utils import unwrap_model

from detassign.integrations.models import UnsupportedError
from detassign.rules.base import Rule
from detassign.rules.task_aligned import TaskAligned

# The host's losses for one head. A subclass may differ anywhere.
_SERVED = (losses.v8DetectionLoss, losses.v8SegmentationLoss, losses.v8PoseLoss, losses.v8OBBLoss)
_REFUSED = {
    losses.SegmentLoss26: "YOLO26 segment models assign by the overlap of masks, which detassign does not measure",
    losses.PoseLoss26: "YOLO26 pose models assign by the similarity of keypoints, which detassign does not measure",
}


def detector_in(model: Any) -> Any:
    """The model that owns the criterion, inside any DDP, compile and distillation wrappers."""
    model = unwrap_model(model)
    return unwrap_model(getattr(model, "student_model", model))


def check_model(model: Any) -> None:
    if isinstance(model, RTDETRDetectionModel):
        raise UnsupportedError("cannot patch RT-DETR models: their loss matches queries, and not the points of a grid")
    if isinstance(model, YOLOEModel):
        raise UnsupportedError(
            "cannot patch YOLOE models: they choose their loss by the kind of prompt, at the first step"
        )
    if not isinstance(model, DetectionModel):
        raise UnsupportedError(
            f"cannot patch {type(model).__name__}: only detect, OBB, segment and pose models are served"
        )


def heads_of(criterion: Any) -> list[Any]:
    """The host's loss for each head, the one-to-many head first."""
    two = type(criterion) in (losses.E2ELoss, losses.E2EDetectLoss)
    return [criterion.one2many, criterion.one2one] if two else [criterion]


def is_rotated(head: Any) -> bool:
    return type(head) is losses.v8OBBLoss


def check_head(head: Any) -> None:
    kind = type(head)
    if kind not in _SERVED:
        reason = _REFUSED.get(kind, f"its loss is {kind.__name__}, which detassign does not reproduce")
        raise UnsupportedError(f"cannot patch this model: {reason}")
    rotated, bce, box = is_rotated(head), head.bce, head.bbox_loss
    assigner = RotatedTaskAlignedAssigner if rotated else TaskAlignedAssigner
    plain = {
        "assigner": _is_plain(head.assigner, assigner) and head.assigner.eps == 1e-9,
        "bce": _is_plain(bce, nn.BCEWithLogitsLoss)
        and bce.weight is None
        and bce.pos_weight is None
        and bce.reduction == "none",
        "bbox_loss": _is_plain(box, losses.RotatedBboxLoss if rotated else losses.BboxLoss)
        and (box.dfl_loss is None or _is_plain(box.dfl_loss, losses.DFLoss)),
        **{method: method not in vars(head) for method in ("bbox_decode", "preprocess", "calculate_angle_loss")},
    }
    for part in (part for part, stock in plain.items() if not stock):
        raise UnsupportedError(f"cannot patch this model: criterion.{part} is not the stock one, and would go unused")


def _is_plain(part: Any, kind: type) -> bool:
    """Whether it is of exactly this class, and no method has been replaced on the instance."""
    return type(part) is kind and not any(map(callable, vars(part).values()))


def blur_of(head: Any) -> float | None:
    """What the host's box term adds to the variances of rotated boxes."""
    return float(head.bbox_loss.floor) if is_rotated(head) else None


def own_rule(head: Any) -> Rule:
    """The host's rule, with the settings that its assigner has now."""
    own = head.assigner
    return _task_aligned(own.topk, own.topk2, own.alpha, own.beta, own.stride_val, is_rotated(head))


@lru_cache(maxsize=32)
def _task_aligned(topk: int, final_topk: int, alpha: float, beta: float, least_side: float, rotated: bool) -> Rule:
    final = None if final_topk == topk else final_topk
    return TaskAligned(
        topk,
        alpha,
        beta,
        final,
        enlarge_below=least_side,
        enlarge_to=least_side,
        overlap="probiou" if rotated else "ciou",
    )


@contextmanager
def hyperparameters(model: Any) -> Iterator[None]:
    """The host makes a criterion from `model.args`, which outside a trainer is missing, or a dict."""
    args = getattr(model, "args", None)
    if not (args is None or isinstance(args, dict)):
        yield
        return
    model.args = SimpleNamespace(**DEFAULT_CFG_DICT | (args or {}))
    try:
        yield
    finally:
        if args is None:
            del model.args
        else:
            model.args = args
