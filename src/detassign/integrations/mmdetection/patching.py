"""Finds the heads of a built model, and gives each its rule."""

from typing import Any

from mmdet.models import dense_heads, losses, roi_heads
from mmdet.models.dense_heads.base_dense_head import BaseDenseHead
from mmdet.models.dense_heads.base_mask_head import BaseMaskHead
from mmdet.models.task_modules.prior_generators import MlvlPointGenerator
from mmdet.registry import HOOKS
from mmengine.hooks import Hook
from mmengine.logging import print_log
from torch import nn

from detassign.integrations.mmdetection.assigners import DetassignAssigner, runner_epoch
from detassign.integrations.mmdetection.heads import (
    AnchorBatches,
    DETRRegions,
    FCOSTargets,
    PAABatches,
    PatchedAssigner,
    YOLOXBatches,
)
from detassign.integrations.mmdetection.translation import Choice
from detassign.integrations.models import UnsupportedError, as_rule, is_stock
from detassign.integrations.pairing import as_priors, check_pairing, sample_grid, without_sampler
from detassign.integrations.patches import Patch
from detassign.rules.atss import ATSS
from detassign.rules.base import Rule
from detassign.rules.fcos import FCOS
from detassign.rules.hungarian import Hungarian
from detassign.rules.max_iou import MaxIoU
from detassign.rules.paa import PAA
from detassign.rules.presets import get
from detassign.rules.uniform_matching import UniformMatching
from detassign.structures.priors import Priors

# A head is served if it trains as one of these does, which includes RetinaHead and others that only change layers.
_ANCHOR_HEADS = ("AnchorHead", "RPNHead", "SSDHead", "ATSSHead", "GFLHead", "TOODHead", "RTMDetHead", "PAAHead")
_DENSE_HEADS = (*_ANCHOR_HEADS, "YOLOXHead", "FCOSHead", "YOLOFHead")
_TRAINING = ("loss", "loss_by_feat", "get_anchors", "get_targets", "_get_targets_single", "paa_reassign")
_ROI_HEADS = (roi_heads.StandardRoIHead, roi_heads.CascadeRoIHead)


def patch[Model: nn.Module](
    model: Model, assigner: Rule | str | None = None, *, roi_assigner: Rule | str | None = None
) -> Model:
    """Changes a detector, or one head, in place, and returns it. Samplers and losses stay the model's own.

    Args:
        assigner: A rule or its name, for the dense head. By default, the rule of the head's own assigner.
        roi_assigner: The same for every stage of the RoI head.

    Raises:
        UnsupportedError: If a head, or a head with this rule, cannot be served. The model is then left as it was.
    """
    _DetectorPatch.apply(model, *(None if given is None else as_rule(given) for given in (assigner, roi_assigner)))
    return model


class DetassignHook(Hook):  # type: ignore[misc]
    """`patch` from a config: `custom_hooks = [dict(type="DetassignHook", assigner="atss")]`.

    A rule is a name, or `dict(method=name, **parameters)`.
    """

    def __init__(self, assigner: Any = None, roi_assigner: Any = None) -> None:
        self.rules = [_configured(given) for given in (assigner, roi_assigner)]

    def before_train(self, runner: Any) -> None:
        patch(runner.model, self.rules[0], roi_assigner=self.rules[1])

    def after_train_epoch(self, runner: Any) -> None:
        Patch.of(runner.model).end_epoch()


HOOKS.register_module(module=DetassignHook)


def _configured(given: Any) -> Rule | None:
    if isinstance(given, dict):
        if "method" not in given:
            raise ValueError(f"the hook's rule is {dict(given)}; expected a name, or dict(method=name, **parameters)")
        return get(given["method"], **{name: value for name, value in given.items() if name != "method"})
    return None if given is None else as_rule(given)


class _DetectorPatch(Patch):
    def __init__(self, model: nn.Module, rule: Rule | None, roi_rule: Rule | None) -> None:
        super().__init__(model)
        second = [part for part in model.modules() if isinstance(part, roi_heads.BaseRoIHead)]
        dense = [
            part
            for part in model.modules()
            if isinstance(part, BaseDenseHead | BaseMaskHead) or "assigner" in vars(part)
        ]
        if not dense and (rule is not None or not second):
            raise UnsupportedError(f"{type(model).__name__} has no dense head to assign for")
        if not second and roi_rule is not None:
            raise UnsupportedError(f"{type(model).__name__} has no RoI head for roi_assigner")
        for head in dense:
            self._patch_dense(head, rule)
        for head in second:
            self._patch_roi(head, roi_rule)

    def _patch_dense(self, head: Any, rule: Rule | None) -> None:
        name = type(head).__name__
        if is_stock(head, dense_heads.DETRHead, "get_targets", "_get_targets_single"):
            self._patch_detr(head, rule)
            return
        kind = next((kind for kind in _DENSE_HEADS if is_stock(head, getattr(dense_heads, kind), *_TRAINING)), None)
        if kind is None:
            served = ", ".join((*_DENSE_HEADS, "DETRHead"))
            raise UnsupportedError(f"{name} makes its targets in its own way; patch serves {served}")
        if chosen := rule or _named_in_config(head, kind):
            _check_dense(head, kind, chosen)
        if kind == "FCOSHead":
            radius = head.center_sample_radius if head.center_sampling else None
            FCOSTargets(head, self, Choice(rule or FCOS(radius, head.regress_ranges), reads_regions=rule is not None))
        elif kind == "YOLOFHead":
            self._swap(head, "assigner", rule)
        elif kind == "PAAHead":
            assigner = self._swap(head, "assigner", rule)
            if rule is None and not isinstance(assigner.choice.rule, PAA):
                assigner.choice = assigner.choice._replace(rule=_paa(head, assigner.choice.rule))
            PAABatches(head, self, [assigner])
        elif kind == "TOODHead":
            first, later = self._swap(head, "assigner", None), self._swap(head, "alignment_assigner", rule)
            AnchorBatches(head, self, [first, later])
        else:
            (YOLOXBatches if kind == "YOLOXHead" else AnchorBatches)(head, self, [self._swap(head, "assigner", rule)])

    def _patch_detr(self, head: Any, rule: Rule | None) -> None:
        if rule is not None and not isinstance(rule, Hungarian):
            raise UnsupportedError(f"{type(head).__name__} has queries and no priors, so it needs a Hungarian rule")
        assigner = self._swap(head, "assigner", rule)
        assigner.counts = False  # Each decoder layer would count the objects again.
        if head.loss_cls.use_sigmoid and getattr(assigner.choice.rule, "class_cost", None) == "probability":
            raise UnsupportedError("a softmax class cost needs a background column, which a sigmoid head lacks")
        if assigner.choice.reads_regions:
            DETRRegions(head, self, assigner)

    def _swap(self, head: Any, attribute: str, rule: Rule | None) -> PatchedAssigner:
        assigner = PatchedAssigner(_source(head, getattr(head, attribute, None), rule), self)
        self.replace(head, attribute, assigner)
        return assigner

    def _patch_roi(self, head: Any, rule: Rule | None) -> None:
        if not any(is_stock(head, kind, "loss") for kind in _ROI_HEADS):
            names = " and ".join(kind.__name__ for kind in _ROI_HEADS)
            raise UnsupportedError(f"{type(head).__name__} has a loss of its own; patch serves {names}")
        if rule is not None:
            check_pairing(rule, type(head).__name__, Priors(sample_grid(1, anchors=True).boxes()), predicts=False)
        stock = getattr(head, "bbox_assigner", None)
        stages = stock if isinstance(stock, list) and stock else [stock or None]
        made = [PatchedAssigner(_source(head, stage, rule), self, on_proposals=True) for stage in stages]
        self.replace(head, "bbox_assigner", made if isinstance(stock, list) else made[0])

    def epoch_for(self, rule: Rule) -> int | None:
        epoch = runner_epoch(rule)
        if epoch is not None:
            self.set_epoch(epoch)
        return super().epoch_for(rule)

    def show(self, line: str) -> None:
        print_log(line, logger="current")


def _source(head: Any, stock: Any, rule: Rule | None) -> DetassignAssigner:
    if stock is None:
        raise UnsupportedError(f"{type(head).__name__} was built without a train_cfg, so it cannot be trained")
    if rule is not None:
        return DetassignAssigner(rule)
    return stock if isinstance(stock, DetassignAssigner) else DetassignAssigner.like(stock)


def _named_in_config(head: Any, kind: str) -> Rule | None:
    assigner = getattr(head, "alignment_assigner" if kind == "TOODHead" else "assigner", None)
    return assigner.choice.rule if isinstance(assigner, DetassignAssigner) and not assigner.follows_stock else None


def _paa(head: Any, candidates: Rule) -> Rule:
    """Its settings are spread over the head, its losses and its assigner."""
    focal, box = head.loss_cls, head.loss_bbox
    published = type(focal) is losses.FocalLoss and focal.loss_weight == 1 and type(box) is losses.GIoULoss
    if published and head.covariance_type == "diag" and isinstance(candidates, MaxIoU):
        threshold, iof, over = candidates.positive_iou, candidates.crowd_iof, candidates.crowd_over
        if candidates == MaxIoU(threshold, threshold, crowd_iof=iof, crowd_over=over):
            return PAA(threshold, head.topk, box.loss_weight, focal.alpha, focal.gamma, crowd_iof=iof, crowd_over=over)
    raise UnsupportedError(
        "detassign's PAA needs a FocalLoss of weight 1, a GIoULoss, diagonal covariances, and a MaxIoUAssigner with "
        "one threshold and min_pos_iou=0"
    )


def _check_dense(head: Any, kind: str, rule: Rule) -> None:
    generator, name = head.prior_generator, type(head).__name__
    points = isinstance(generator, MlvlPointGenerator)
    grid = sample_grid(generator.num_levels, anchors=not points)
    predicts = kind in ("TOODHead", "RTMDetHead", "YOLOXHead", "PAAHead")
    # YOLOF's head passes on its boxes, and not its classes.
    check_pairing(rule, name, grid, predicts or (kind == "YOLOFHead" and isinstance(rule, UniformMatching)))
    if kind in (*_ANCHOR_HEADS, "YOLOFHead"):  # Padding and borders can leave no grid.
        check_pairing(rule, name, as_priors(grid), predicts=True)
    core = without_sampler(rule)
    inside = isinstance(core, FCOS) or (isinstance(core, ATSS) and core.rivals == "claimants")
    if kind in ("ATSSHead", "FCOSHead") and not inside:
        raise UnsupportedError(
            f"{name} cannot be trained with {type(core).__name__}: its centerness needs positives inside their object"
        )
