"""YOLOX, as Megvii and Pixeltable publish it: the whole loss, without the loop over images."""

import copy
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from detassign.backends import backend
from detassign.formulas.boxes import Box, Point
from detassign.formulas.expression import Value
from detassign.integrations.anchors import shared_grid
from detassign.integrations.hosts import check_version, import_host
from detassign.integrations.models import UnsupportedError, as_rule, require_stock
from detassign.integrations.pairing import check_pairing, sample_grid
from detassign.integrations.patches import Patch, lost_objects, set_epoch, unpatch
from detassign.losses.box_terms import GIoU, IoU
from detassign.losses.coders import Coder, Place
from detassign.losses.outputs import HeadOutputs, Losses
from detassign.losses.presets import criterion
from detassign.rules.base import Rule
from detassign.rules.presets import get
from detassign.structures.grid import Grid
from detassign.structures.objects import Objects

check_version(import_host("yolox", extra="yolox"), least="0.3", below="1")

from loguru import logger  # noqa: E402
from yolox.models import yolo_head  # noqa: E402

__all__ = ["follow", "lost_objects", "patch", "set_epoch", "unpatch"]

_HEAD_NAMES = ("YoloxHead", "YOLOXHead")
_BOX_TERMS = {"iou": IoU(power=2), "giou": GIoU()}
_LOSS_METHODS = (
    *("forward", "get_losses", "get_assignments", "get_l1_target", "get_output_and_grid"),
    *("get_geometry_constraint", "simota_matching", "get_in_boxes_info", "dynamic_k_matching"),
)


def patch[Model: nn.Module](model: Model, assigner: Rule | str | None = None) -> Model:
    """Changes a YOLOX model, or its head alone, in place, and returns it.

    Args:
        assigner: A rule or its name. By default the SimOTA of the installed release.

    Raises:
        UnsupportedError: If the head's loss is not the published one, or the rule cannot work with it.
    """
    _YOLOXPatch.apply(model, None if assigner is None else as_rule(assigner))
    return model


def follow(trainer: Any) -> Any:
    """Takes the epochs from YOLOX's trainer, which never calls `train()` or `eval()` between them. Returns it."""
    before, after = trainer.before_epoch, trainer.after_epoch

    def before_epoch() -> None:
        set_epoch(trainer.model, trainer.epoch)
        before()

    def after_epoch() -> None:
        Patch.of(trainer.model).end_epoch()
        after()

    trainer.before_epoch, trainer.after_epoch = before_epoch, after_epoch
    return trainer


@dataclass(frozen=True)
class _CenterAndSize(Coder):
    """The head decodes to these, in pixels, before it calls its loss."""

    needs_strides = False

    def box(self, code: Sequence[Value], place: Place) -> Box:
        x, y, width, height = code
        return Box.around(Point(x, y), Point(width / 2, height / 2))

    def code(self, box: Box, place: Place) -> Sequence[Value]:
        return [*box.center, *box.size]


class _Loss:
    """The two ways into a head's loss, for one rule."""

    def __init__(self, head: Any, rule: Rule, box_loss: str) -> None:
        self.head, self.rule = head, rule
        self._raw = criterion("yolox", rule, box_term=_BOX_TERMS[box_loss])
        self._with_l1 = criterion("yolox", rule, box_term=_BOX_TERMS[box_loss], l1_weight=1.0)
        self._decoded = criterion("yolox", rule, box_term=_BOX_TERMS[box_loss], coder=_CenterAndSize())

    def of_features(self, features: Sequence[Tensor], labels: Tensor, epoch: int | None) -> Losses:
        """The stock `forward` decodes in place in one large tensor, whose backward pass costs more than the loss."""
        head, levels = self.head, []
        for level, feature in enumerate(features[: len(head.strides)]):
            stem = head.stems[level](feature)
            classes = head.cls_preds[level](head.cls_convs[level](stem))
            shared = head.reg_convs[level](stem)
            levels.append((classes, head.reg_preds[level](shared), head.obj_preds[level](shared)))
        logits, boxes, objectness = (
            torch.cat([level.flatten(2) for level in maps], 2).transpose(1, 2) for maps in zip(*levels, strict=True)
        )
        grid = self._grid([(classes.shape[2], classes.shape[3]) for classes, _, _ in levels])
        chosen = self._with_l1 if head.use_l1 else self._raw
        losses: Losses = chosen(grid, _objects(labels), HeadOutputs(logits, boxes, objectness.squeeze(2)), epoch=epoch)
        return losses

    def of_decoded(
        self, x_shifts: list[Tensor], labels: Tensor, outputs: Tensor, raw: list[Tensor], epoch: int | None
    ) -> Losses:
        """For a caller of `get_losses`. With `use_l1`, the raw box outputs serve every term."""
        widths = [int(shifts[0, -1]) + 1 for shifts in x_shifts]
        grid = self._grid([(shifts.shape[1] // width, width) for shifts, width in zip(x_shifts, widths, strict=True)])
        boxes, objectness, logits = torch.split(outputs, [4, 1, outputs.shape[2] - 5], 2)
        chosen, boxes = (self._with_l1, torch.cat(raw, 1)) if self.head.use_l1 else (self._decoded, boxes)
        losses: Losses = chosen(grid, _objects(labels), HeadOutputs(logits, boxes, objectness.squeeze(2)), epoch=epoch)
        return losses

    def _grid(self, cells: list[tuple[int, int]]) -> Grid:
        strides = tuple(self.head.strides[: len(cells)])
        return shared_grid(tuple(count * strides[0] for count in cells[0]), strides, None, 0.5, tuple(cells))


def _objects(labels: Tensor) -> Objects:
    """From `[B, G, 5]` rows of class, centre and size, padded with zeros."""
    if labels.ndim != 3 or labels.shape[2] < 5:
        raise ValueError(f"labels has shape {list(labels.shape)}; expected [B, G, 5]: class, centre and size")
    rows = labels[..., :5].float()
    center, half = rows[..., 1:3], rows[..., 3:] / 2
    return Objects.from_padded(torch.cat([center - half, center + half], 2), rows[..., 0].long(), (rows != 0).any(2))


class _YOLOXPatch(Patch):
    epoch_remedy = f"wrap YOLOX's trainer in follow(trainer); in a loop of your own, {Patch.epoch_remedy}"

    def __init__(self, model: nn.Module, rule: Rule | None) -> None:
        super().__init__(model)
        self.head: Any = getattr(model, "head", model)
        stock = next(getattr(yolo_head, name) for name in _HEAD_NAMES if hasattr(yolo_head, name))
        require_stock(self.head, stock, *_LOSS_METHODS)
        box_loss = getattr(self.head.iou_loss, "loss_type", None)
        if box_loss not in _BOX_TERMS:
            raise UnsupportedError(f"the head's iou_loss has the type {box_loss!r}; expected 'iou' or 'giou'")
        own_rule = get("simota" if hasattr(stock, "get_in_boxes_info") else "yolox")
        _check_same_loss(_Loss(copy.deepcopy(self.head), own_rule, box_loss))
        if rule is not None:
            check_pairing(rule, "YOLOX", sample_grid(len(self.head.strides), anchors=False), predicts=True)
        self.loss = _Loss(self.head, rule or own_rule, box_loss)
        self.replace(self.head, "forward", self.forward)
        self.replace(self.head, "get_losses", self.get_losses)

    def forward(self, xin: Sequence[Tensor], labels: Tensor | None = None, imgs: Tensor | None = None) -> Any:
        if not self.head.training:
            return type(self.head).forward(self.head, xin, labels, imgs)
        if labels is None:
            raise ValueError("in training mode the head needs labels")
        return self._result(self.loss.of_features(xin, labels, self.epoch_for(self.loss.rule)))

    def get_losses(
        self,
        imgs: Tensor | None,
        x_shifts: list[Tensor],
        y_shifts: list[Tensor],
        expanded_strides: list[Tensor],
        labels: Tensor,
        outputs: Tensor,
        origin_preds: list[Tensor],
        dtype: torch.dtype,
    ) -> tuple[Tensor | float, ...]:
        return self._result(
            self.loss.of_decoded(x_shifts, labels, outputs, origin_preds, self.epoch_for(self.loss.rule))
        )

    def _result(self, losses: Losses) -> tuple[Tensor | float, ...]:
        assignment, terms = losses.assignment, losses.terms
        if torch.is_grad_enabled():
            self.count(assignment)
        assert assignment.objects.valid is not None
        per_object = assignment.positive.sum().clamp(min=1) / assignment.objects.valid.sum().clamp(min=1)
        l1 = terms["l1"] if self.head.use_l1 else 0.0
        return losses.total, terms["box"], terms["objectness"], terms["class"], l1, per_object

    def show(self, line: str) -> None:
        logger.info(line)


def _check_same_loss(loss: _Loss) -> None:
    """YOLOX is often copied and edited, which no version number shows. So a copy of the head tries both losses."""
    head = loss.head.cpu().float().train()
    head.use_l1, head.grids = True, [torch.zeros(1, device="cpu")] * len(head.grids)
    random, size = torch.Generator().manual_seed(0), 3 * max(32, *head.strides)
    with (
        torch.device("cpu"),
        torch.autocast("cpu", enabled=False),
        torch.no_grad(),
        backend("reference"),
        warnings.catch_warnings(),
    ):
        warnings.simplefilter("ignore")  # The host's, about deprecated calls.
        labels = torch.tensor([[[0, 30.3, 33.1, 31, 27], [head.num_classes - 1, 49.2, 45.7, 58, 66]]])
        try:
            features = [
                torch.randn(1, stem.conv.in_channels, size // stride, size // stride, generator=random)
                for stem, stride in zip(head.stems, head.strides, strict=False)
            ]
            own, ours = head(features, labels, torch.zeros(1, 3, size, size)), loss.of_features(features, labels, None)
        except (AttributeError, TypeError, ValueError, RuntimeError, IndexError) as error:
            raise UnsupportedError(f"the head is not the published one: a trial of it raised {error!r}") from error
    if len(own) != 6 or not torch.isclose(own[0], ours.total, rtol=1e-4):
        raise UnsupportedError(
            f"the head's loss is not the published one, and the patch would replace it: on a trial scene it gives "
            f"{float(own[0]):.4f}, not {float(ours.total):.4f}"
        )
