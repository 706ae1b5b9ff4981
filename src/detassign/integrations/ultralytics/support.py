"""What can be served. Everything else is refused here, before training starts."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from types import SimpleNamespace
from typing import Any

import torch
from torch import nn
from ultralytics.nn.tasks import DetectionModel, RTDETRDetectionModel, YOLOEModel
from ultralytics.utils import DEFAULT_CFG_DICT
from ultralytics.utils import loss as losses
from ultralytics.utils.tal import TaskAlignedAssigner
from ultralytics.utils.torch_utils import unwrap_model

from detassign.backends import backend
from detassign.integrations.models import UnsupportedError
from detassign.integrations.ultralytics.head_loss import HeadLoss
from detassign.integrations.ultralytics.versions import TESTED, check_host
from detassign.rules.base import Rule
from detassign.rules.task_aligned import TaskAligned

# The host's losses for one head, and whether each goes on to read the assignment. A subclass may differ anywhere.
READS_ASSIGNMENT = {losses.v8DetectionLoss: False, losses.v8SegmentationLoss: True, losses.v8PoseLoss: True}
_REFUSED = {
    losses.v8OBBLoss: "OBB models have rotated boxes, and detassign's are axis-aligned",
    losses.SegmentLoss26: "YOLO26 segment models assign by the overlap of masks, which detassign does not measure",
    losses.PoseLoss26: "YOLO26 pose models assign by the similarity of keypoints, which detassign does not measure",
}
_TRIAL_SIZE = 128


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
        raise UnsupportedError(f"cannot patch {type(model).__name__}: only detect, segment and pose models are served")


def heads_of(criterion: Any) -> list[Any]:
    """The host's loss for each head, the one-to-many head first."""
    two = type(criterion) in (losses.E2ELoss, losses.E2EDetectLoss)
    return [criterion.one2many, criterion.one2one] if two else [criterion]


def check_head(head: Any) -> None:
    kind = type(head)
    if kind not in READS_ASSIGNMENT:
        reason = _REFUSED.get(kind, f"its loss is {kind.__name__}, which detassign does not reproduce")
        raise UnsupportedError(f"cannot patch this model: {reason}")
    bce, box = head.bce, head.bbox_loss
    plain = {
        "assigner": type(head.assigner) is TaskAlignedAssigner and head.assigner.eps == 1e-9,
        "bce": type(bce) is nn.BCEWithLogitsLoss and bce.weight is None and bce.pos_weight is None,
        "bbox_loss": type(box) is losses.BboxLoss and type(box.dfl_loss) in (losses.DFLoss, type(None)),
        "bbox_decode": "bbox_decode" not in vars(head),
        "preprocess": "preprocess" not in vars(head),
    }
    for part in (part for part, stock in plain.items() if not stock):
        raise UnsupportedError(f"cannot patch this model: criterion.{part} is not the stock one, and would go unused")


def own_rule(head: Any) -> Rule:
    """The host's rule, with the settings that its assigner has now."""
    own = head.assigner
    return _task_aligned(own.topk, own.topk2, own.alpha, own.beta, own.stride_val)


@lru_cache(maxsize=32)
def _task_aligned(topk: int, final_topk: int, alpha: float, beta: float, least_side: float) -> Rule:
    final = None if final_topk == topk else final_topk
    return TaskAligned(topk, alpha, beta, final, enlarge_below=least_side, enlarge_to=least_side)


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


def try_out(head: Any, rule: Rule | None) -> None:
    """Runs a small batch, so that a rule which does not suit the head, or a host that has changed, fails now."""
    tested = check_host() == TESTED
    if rule is None and tested:
        return
    strides = tuple(head.stride.tolist())
    with torch.no_grad(), backend("reference"), torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(0)
        if not tested:
            _compare_with_host(head, strides)
        if rule is None:
            return
        preds, batch = _trial_batch(head, strides, torch.device("cpu"))
        try:
            for epoch in (0, None):
                HeadLoss(rule, strides, head.reg_max)(preds, batch, SimpleNamespace(**DEFAULT_CFG_DICT), epoch=epoch)
        except ValueError as error:
            raise UnsupportedError(f"the head, of one point a cell, cannot use this rule: {error}") from None


def _compare_with_host(head: Any, strides: tuple[float, ...]) -> None:
    """The host has changed its rule within a minor version before."""
    preds, batch = _trial_batch(head, strides, head.device)
    ours, _ = HeadLoss(own_rule(head), strides, head.reg_max)(preds, batch, head.hyp, head.class_weights)
    _, theirs, items = type(head).get_assigned_targets_and_loss(head, preds, batch)
    if not (isinstance(items, dict) and ours.shape == theirs.shape and ours.allclose(theirs, rtol=1e-3)):
        raise RuntimeError(
            f"the loss of ultralytics {check_host()} differs from the one that detassign reproduces: "
            f"pip install ultralytics=={TESTED}"
        )


def _trial_batch(head: Any, strides: tuple[float, ...], device: torch.device) -> tuple[dict[str, Any], dict[str, Any]]:
    """A large, a small and a thin object. Each has an image to itself, so that no tie can matter."""
    boxes = torch.tensor([[0.52, 0.47, 0.55, 0.4], [0.3, 0.62, 0.08, 0.09], [0.41, 0.5, 0.04, 0.3]])
    sides = [max(round(_TRIAL_SIZE / stride), 1) for stride in strides]
    shape = len(boxes), sum(side**2 for side in sides)
    raw = torch.rand(shape[0], 4 * head.reg_max, shape[1]) + 0.5
    # Falling logits make short distances, which overlap the small objects.
    raw -= torch.arange(head.reg_max).repeat(4)[:, None] * 0.7
    preds = {
        "boxes": raw.to(device),
        "scores": torch.randn(shape[0], head.nc, shape[1]).to(device),
        "feats": [torch.empty(shape[0], 0, side, side, device=device) for side in sides],
    }
    return preds, {"bboxes": boxes, "cls": torch.zeros(len(boxes), 1), "batch_idx": torch.arange(len(boxes)).float()}
