"""Small batches, run before training, so that an unsuitable rule or a changed host fails at once."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from types import SimpleNamespace
from typing import Any

import torch
from ultralytics.utils import DEFAULT_CFG_DICT, tal
from ultralytics.utils import loss as losses

from detassign.backends import backend
from detassign.integrations.models import UnsupportedError
from detassign.integrations.ultralytics.head_loss import HeadLoss
from detassign.integrations.ultralytics.support import blur_of, is_rotated, own_rule
from detassign.integrations.ultralytics.versions import TESTED, check_host
from detassign.rules.base import Rule

_SIZE, _CLASSES, _STRIDES = 128, 2, (8.0, 16.0, 32.0)
_GAINS = SimpleNamespace(**DEFAULT_CFG_DICT)


def try_rule(head: Any, rule: Rule, one_to_one: bool) -> None:
    strides, rotated = tuple(head.stride.tolist()), is_rotated(head)
    with _isolated():
        preds, batch = _trial_batch(strides, head.reg_max, rotated)
        try:
            for epoch in (None,) if rule.core(0) is rule.core(None) else (0, None):
                _, last = HeadLoss(rule, strides, head.reg_max, blur_of(head))(preds, batch, _GAINS, epoch=epoch)
        except ValueError as error:
            kind = "rotated box" if rotated else "point"
            raise UnsupportedError(f"the head, of one {kind} a cell, cannot use this rule: {error}") from None
    if one_to_one and last.positive.sum(1).max() > 1:
        warnings.warn(
            f"detassign: the one-to-one head's {type(rule).__name__} gives an object several positives, so the model "
            "will learn duplicates that its inference, without NMS, keeps. yolo26_one2one is a rule that gives one",
            stacklevel=1,
        )


def compare_with_host(head: Any) -> None:
    """The version is no proof: the host has changed its rule within a minor one, and its users often edit its loss."""
    _compare(check_host(), is_rotated(head), head.reg_max, head.assigner.topk2 != head.assigner.topk, _host_code())


def _host_code() -> tuple[object, ...]:
    """Changes when a function, class or method of the host's loss is replaced, so that it is compared again."""
    members = [member for module in (losses, tal) for member in vars(module).values() if callable(member)]
    methods = [method for member in members if isinstance(member, type) for method in vars(member).values()]
    return (*members, *filter(callable, methods))


@lru_cache(maxsize=32)
def _compare(version: str, rotated: bool, bins: int, one_to_one: bool, code: tuple[object, ...]) -> None:
    """On a loss of its own, so that the model's device, type and settings cannot raise a false alarm."""
    differs = RuntimeError(
        f"the loss of the installed ultralytics {version} differs from the one that detassign reproduces, and its "
        f"changes would go unused. Undo any edits to it, or: pip install --force-reinstall ultralytics=={TESTED}"
    )
    with _isolated():
        preds, batch = _trial_batch(_STRIDES, bins, rotated)
        last_layer = SimpleNamespace(stride=torch.tensor(_STRIDES), nc=_CLASSES, reg_max=bins)
        model: Any = SimpleNamespace(args=_GAINS, model=[last_layer], parameters=lambda: iter([torch.empty(0)]))
        try:
            head = (losses.v8OBBLoss if rotated else losses.v8DetectionLoss)(model, tal_topk2=1 if one_to_one else None)
            # The items of the method that is replaced.
            items = (head.loss if rotated else head.get_assigned_targets_and_loss)(preds, batch)[-1]
            theirs = torch.stack(list(items.values()))
        except Exception as error:
            raise differs from error
        ours, _ = HeadLoss(own_rule(head), _STRIDES, bins, blur_of(head))(preds, batch, _GAINS)
    if ours.shape != theirs.shape or not ours.double().allclose(theirs.double(), rtol=1e-3):
        raise differs


@contextmanager
def _isolated() -> Iterator[None]:
    """A criterion is made at the first loss, which may run under autocast. Nothing is compiled, and no seed moves."""
    with (
        torch.no_grad(),
        torch.device("cpu"),
        torch.autocast("cpu", enabled=False),
        torch.random.fork_rng(devices=[]),
        backend("reference"),
    ):
        torch.default_generator.manual_seed(0)
        yield


def _trial_batch(strides: tuple[float, ...], bins: int, rotated: bool) -> tuple[dict[str, Any], dict[str, Any]]:
    """A large, a small and a thin object. Each has an image to itself, so that no tie can matter."""
    boxes = torch.tensor([[0.52, 0.47, 0.55, 0.4, 0.3], [0.3, 0.62, 0.08, 0.09, 1.1], [0.41, 0.5, 0.04, 0.3, -0.2]])
    sides = [max(round(_SIZE / stride), 1) for stride in strides]
    images, priors = len(boxes), sum(side**2 for side in sides)
    # Falling logits make short distances, which overlap the small objects.
    falling = torch.arange(bins).repeat(4)[:, None] * -0.7
    preds = {
        "boxes": torch.rand(images, 4 * bins, priors) + 0.5 + falling,
        "scores": torch.randn(images, _CLASSES, priors),
        "angle": torch.rand(images, 1, priors),
        "feats": [torch.empty(images, 0, side, side) for side in sides],
    }
    labels = {"cls": torch.zeros(images, 1), "batch_idx": torch.arange(images).float()}
    return preds, labels | {"bboxes": boxes if rotated else boxes[:, :4]}
