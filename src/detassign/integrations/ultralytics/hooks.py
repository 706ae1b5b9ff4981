"""Two of the host's methods are shadowed on the instance. Its objects, and so its schedules and settings, stay."""

import warnings
from copy import deepcopy
from dataclasses import dataclass, field
from typing import Any, ClassVar, Self

import torch
from torch import Tensor
from ultralytics.utils import LOGGER, RANK
from ultralytics.utils.loss import v8DetectionLoss
from ultralytics.utils.tal import make_anchors

from detassign.integrations.lost_objects import EpochCounts, LostObjects
from detassign.integrations.models import UnsupportedError
from detassign.integrations.patches import require_epoch
from detassign.integrations.ultralytics import support, trials
from detassign.integrations.ultralytics.head_loss import HeadLoss
from detassign.losses.positives import trained_on
from detassign.rules.base import Rule
from detassign.steps import faults
from detassign.structures.assignment import Assignment
from detassign.structures.objects import Objects
from detassign.text import without_addresses

OWN_RULE = "the rule of the model"


@dataclass(eq=False)
class PatchState:
    """What one call of `patch` chose and has counted. `rules` has one for each head; `None` is the host's own."""

    rules: tuple[Rule | None, Rule | None]
    epoch: int | None = None
    lost: LostObjects = field(default_factory=LostObjects)

    @property
    def changes_rule(self) -> bool:
        return self.rules != (None, None)

    def __str__(self) -> str:
        first, second = self.rules
        return without_addresses(f"{first or OWN_RULE}" + (f", one_to_one={second}" if second else ""))

    def end_epoch(self) -> EpochCounts | None:
        """Logs the count, and raises for wrong labels that a GPU has met."""
        faults.check()
        if counts := self.lost.end_epoch(self.epoch):
            LOGGER.info(f"{counts}{'' if RANK == -1 else ' (this rank only)'}")
        return counts

    def check(self, model: Any) -> None:
        """Raises unless `model` can be served, and changes nothing."""
        support.check_model(model)
        CriterionFactory.check_vacant(model)
        criterion = getattr(model, "criterion", None)
        self._check_criterion(_stock_criterion(model) if criterion is None else criterion)

    def hook(self, model: Any, criterion: Any) -> Any:
        """In place, since a criterion that was resumed holds the progress of its schedule."""
        heads = support.heads_of(criterion)
        hooks = [_hook_class(head).on(head) for head in heads]
        if not all(hook and hook.patch is self and hook.model is model for hook in hooks):
            self._check_criterion(criterion)
            for number, head in enumerate(heads):
                kind = _hook_class(head)
                setattr(head, kind.method, kind(head, self, model, number))
        return criterion

    def _check_criterion(self, criterion: Any) -> None:
        heads = support.heads_of(criterion)
        for head, rule, one_to_one in zip(heads, self.rules, (False, True), strict=False):
            support.check_head(head)
            _hook_class(head).check_vacant(head)
            trials.compare_with_host(head)
            if rule is not None:
                trials.try_rule(head, rule, one_to_one)
        if len(heads) == 1 and self.rules[1] is not None:
            raise UnsupportedError("one_to_one is for models with a one-to-one head, such as YOLOv10 and YOLO26")


def _stock_criterion(model: Any) -> Any:
    with support.hyperparameters(model):
        return type(model).init_criterion(model)


def patch_on(model: Any) -> PatchState | None:
    head = support.heads_of(getattr(model, "criterion", None))[0]
    shadow = _hook_class(head).on(head) or CriterionFactory.on(model)
    return None if shadow is None else shadow.patch


def unhook(model: Any) -> None:
    CriterionFactory.remove_from(model)
    if getattr(model, "criterion", None) is not None:
        for head in support.heads_of(model.criterion):
            _hook_class(head).remove_from(head)


class _Shadow:
    """Stands for `owner.<method>`. A deep copy keeps it. A pickle has the host's method, so it loads without us."""

    method: ClassVar[str]

    def __init__(self, owner: Any, patch: PatchState) -> None:
        self.owner, self.patch = owner, patch

    @classmethod
    def on(cls, owner: Any) -> Self | None:
        found = getattr(owner, "__dict__", {}).get(cls.method)
        return found if isinstance(found, cls) else None

    @classmethod
    def check_vacant(cls, owner: Any) -> None:
        """After unpickling, the instance holds its own class's method."""
        method = getattr(owner, cls.method)
        if not (cls.on(owner) or getattr(method, "__func__", None) is getattr(type(owner), cls.method)):
            raise UnsupportedError(f"cannot patch this model: {type(owner).__name__}.{cls.method} has been replaced")

    @classmethod
    def remove_from(cls, owner: Any) -> None:
        if cls.on(owner):
            delattr(owner, cls.method)

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        copy = memo[id(self)] = object.__new__(type(self))
        vars(copy).update(deepcopy(vars(self), memo))
        return copy

    def __reduce__(self) -> tuple[Any, ...]:
        if self.patch.changes_rule:
            warnings.warn("detassign is left out of a saved model: patch it again to train it further", stacklevel=1)
        return getattr, (self.owner, self.method)


class CriterionFactory(_Shadow):
    """The criterion is still made at the first loss, with the device, `args` and class weights of that time."""

    method = "init_criterion"

    def __call__(self) -> Any:
        return self.patch.hook(self.owner, _stock_criterion(self.owner))


class _HeadHook(_Shadow):
    """Computes the loss of one head, with the settings that the host's object has at that step."""

    def __init__(self, owner: Any, patch: PatchState, model: Any, number: int) -> None:
        super().__init__(owner, patch)
        self.model, self._number = model, number
        self._loss = HeadLoss(self._rule(), tuple(owner.stride.tolist()), owner.reg_max, support.blur_of(owner))

    def _terms(self, preds: dict[str, Any], batch: dict[str, Any]) -> tuple[Tensor, Assignment]:
        head = self.owner
        support.check_head(head)  # Its parts and settings are public, and callbacks change them.
        rule, blur = self._rule(), support.blur_of(head)
        if (rule, blur) != (self._loss.rule, self._loss.blur):
            self._loss = HeadLoss(rule, self._loss.strides, head.reg_max, blur)
        epoch = require_epoch(rule, self.patch.epoch)
        terms, assignment = self._loss(preds, batch, head.hyp, head.class_weights, epoch)
        if self._number == 0 and self.model.training:
            self._count(assignment)
        return terms, assignment

    def _count(self, assignment: Assignment) -> None:
        self.patch.lost.add(assignment)

    def _items(self, terms: Tensor) -> dict[str, Tensor]:
        return dict(zip(self.owner.loss_names, terms.detach(), strict=False))

    def _rule(self) -> Rule:
        return self.patch.rules[self._number] or support.own_rule(self.owner)


class _RotatedHook(_HeadHook):
    """The OBB loss assigns within the method that makes its total."""

    method = "loss"

    def __call__(self, preds: dict[str, Any], batch: dict[str, Any]) -> tuple[Tensor, dict[str, Tensor]]:
        terms, assignment = self._terms(preds, batch)
        return terms * assignment.objects.batch_size, self._items(terms)

    def _count(self, assignment: Assignment) -> None:
        """Objects that were too thin are padding to the rule, and lost to the user."""
        given = assignment.objects
        super()._count(
            Assignment(assignment.matched, Objects(given.boxes, given.labels, given.image, given.batch_size))
        )


class _UprightHook(_HeadHook):
    """The detect, segment and pose losses get their detection terms, and their assignment, from this one method."""

    method = "get_assigned_targets_and_loss"

    def __call__(self, preds: dict[str, Any], batch: dict[str, Any]) -> tuple[Any, Tensor, dict[str, Tensor]]:
        terms, assignment = self._terms(preds, batch)
        targets = None if type(self.owner) is v8DetectionLoss else self._targets(assignment, preds["feats"])
        return targets, terms, self._items(terms)

    def _targets(self, assignment: Assignment, levels: list[Tensor]) -> tuple[Tensor, ...]:
        """What the mask and keypoint terms read. They count objects within an image, and need them sorted by image."""
        image = assignment.objects.image.contiguous()
        within = torch.arange(len(image), device=image.device) - torch.searchsorted(image, image)
        points, strides = make_anchors(levels, self._loss.strides, 0.5)  # type: ignore[no-untyped-call]
        positive = assignment.positive & trained_on(assignment)
        return positive, assignment.gather(within), assignment.boxes(), points, strides


def _hook_class(head: Any) -> type[_HeadHook]:
    return _RotatedHook if support.is_rotated(head) else _UprightHook
