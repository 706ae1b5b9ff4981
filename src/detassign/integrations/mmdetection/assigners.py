"""The assigners that a config can name."""

import dataclasses
import warnings
from collections.abc import Sequence
from functools import cache, partial
from typing import Any

import torch
from mmdet.models.task_modules import assigners
from mmdet.registry import TASK_UTILS
from mmengine.logging import MessageHub
from torch import Tensor

from detassign.integrations.mmdetection.calls import Call, has_regions, read_objects
from detassign.integrations.mmdetection.results import Result
from detassign.integrations.mmdetection.translation import TRANSLATIONS, Choice, translate
from detassign.integrations.models import UnsupportedError, as_rule
from detassign.integrations.pairing import check_chooses_positives, check_pairing, sample_grid, without_sampler
from detassign.integrations.patches import require_epoch
from detassign.rules.base import Rule
from detassign.rules.hungarian import Hungarian
from detassign.rules.max_iou import MaxIoU
from detassign.rules.presets import get
from detassign.rules.soft_label import DynamicSoftLabel
from detassign.rules.tood import TOOD
from detassign.structures.assignment import Assignment


class DetassignAssigner(assigners.BaseAssigner):  # type: ignore[misc]
    """Any rule, for any head that calls an assigner: `dict(type="DetassignAssigner", method="atss", topk=13)`.

    Args:
        method: A rule, or its name and any of its parameters. The head's sampler is used, and not the rule's.
    """

    def __init__(self, method: Rule | str, **parameters: Any) -> None:
        if parameters and not isinstance(method, str):
            raise TypeError(f"parameters go with a rule's name; got {method!r} and {', '.join(parameters)}")
        self.choice = Choice(without_sampler(get(method, **parameters) if isinstance(method, str) else as_rule(method)))
        check_chooses_positives(self.choice.rule, "a head with an assigner")
        self.follows_stock = self.on_proposals = False
        self._warned = False

    @classmethod
    def like(cls, assigner: Any) -> "DetassignAssigner":
        """One that gives the results of a stock assigner."""
        choice = translate(assigner)
        made = cls(choice.rule)
        made.choice, made.follows_stock = choice, True
        return made

    def assign(self, *args: Any, **keywords: Any) -> Result:
        call = Call(args, keywords)
        if call.decoded is None:
            return Result(call, self._matched(call))
        assignment = self._one_image(call)
        result = Result(call, assignment.matched[0])
        result.list_pairs(assignment.pairs(), call.decoded)
        return result

    def _matched(self, call: Call) -> Tensor:
        return self._one_image(call).matched[0]

    def _one_image(self, call: Call) -> Assignment:
        rule = self.rule_for(call)
        regions = self.regions([call.regions])
        if call.from_yolox and has_regions(regions) and not self._warned:
            self._warned = True
            warnings.warn(
                "detassign: an assigner alone cannot keep ignore regions out of YOLOX's loss: add DetassignHook",
                stacklevel=1,
            )
        objects = read_objects([call.instances], regions)
        softmax = isinstance(rule, Hungarian) and rule.class_cost == "probability"
        priors = call.priors(with_levels=not (self.on_proposals or isinstance(rule.core(None), MaxIoU)))
        if call.has_points and not self.follows_stock:
            _check_on_points(rule, len(priors.counts))
        return rule(priors, objects, call.predictions(softmax), epoch=self._epoch())

    def rule_for(self, call: Call) -> Rule:
        rule = self.choice.rule
        if self.follows_stock and isinstance(rule, DynamicSoftLabel) and "masks" in call.instances:
            raise UnsupportedError("detassign has no rule for a DynamicSoftLabelAssigner that centres objects by masks")
        if self.follows_stock and isinstance(rule, TOOD) and call.exponents is not None:
            return dataclasses.replace(rule, alpha=call.exponents[0], beta=call.exponents[1])
        return rule

    def _epoch(self) -> int | None:
        rule = self.choice.rule
        with torch.enable_grad():  # YOLOX trains with its assigner under no_grad, which would pass for an evaluation.
            return require_epoch(rule, runner_epoch(rule), "train under a Runner, or use patch and set_epoch")

    def regions(self, given: Sequence[Any] | None) -> Sequence[Any] | None:
        return given if self.choice.reads_regions else None

    def __setattr__(self, name: str, value: object) -> None:
        if name == "pos_iou_thr":
            raise UnsupportedError("a rule's thresholds cannot be changed during training, as Dynamic R-CNN does")
        super().__setattr__(name, value)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.choice.rule})"


@cache
def _check_on_points(rule: Rule, levels: int) -> None:
    """As `Priors`, points are anchors of no size, among which a rule for anchors would find no positive."""
    check_pairing(rule, "a head of points", sample_grid(levels, anchors=False), predicts=True)


def runner_epoch(rule: Rule) -> int | None:
    hub = MessageHub.get_current_instance()
    if hub.get_info("max_epochs") == 1 and rule.core(0) is not rule.core(None):
        raise UnsupportedError(
            f"{type(rule).__name__} would never end its warm-up, since this run, like any by iterations, is one "
            "epoch: give it warmup_epochs=0"
        )
    epoch: int | None = hub.get_info("epoch")
    return epoch


def _like_stock(stock: str, **settings: Any) -> DetassignAssigner:
    return DetassignAssigner.like(getattr(assigners, stock)(**settings))


TASK_UTILS.register_module(module=DetassignAssigner)
for _stock in TRANSLATIONS:
    TASK_UTILS.register_module(f"Detassign{_stock}", module=partial(_like_stock, _stock))
