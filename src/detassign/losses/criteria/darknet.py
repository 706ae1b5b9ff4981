"""YOLOv1 to v4. Darknet writes gradients directly: these are the plain sums over the batch that have them."""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy, one_hot, softplus

from detassign.losses.box_terms import BoxTerm
from detassign.losses.class_terms import BCE
from detassign.losses.coders import AnchorOffsets, CellOffsets
from detassign.losses.criterion import Criterion
from detassign.losses.outputs import HeadOutputs
from detassign.losses.positives import trained_on
from detassign.losses.reading import take
from detassign.losses.step import Step
from detassign.losses.sums import objectness_loss
from detassign.rules.best_shape import BestShape
from detassign.rules.yolov1 import YOLOv1
from detassign.structures.checks import widened
from detassign.structures.grid import Grid
from detassign.structures.objects import Objects
from detassign.structures.priors import Priors

_BCE = BCE()
_IN_HOME_CELL = "its boxes are centred within their prior's own cell"


@dataclass(eq=False, kw_only=True)
class _SquaredObjectness(Criterion):
    box_weight: float = 1.0
    object_weight: float = 1.0
    background_weight: float = 1.0
    class_weight: float = 1.0

    _scanned = ("objectness",)
    _has_objectness = True

    def _objectness(self, step: Step, confidence: Tensor) -> Tensor:
        assignment, outputs = step.assignment, step.objectness.detach()
        weight = torch.where(assignment.positive, self.object_weight, self.background_weight)
        errors = (confidence - assignment.quality).square() + (outputs - outputs)  # An infinity becomes NaN.
        return torch.where(trained_on(assignment), weight * errors, 0).sum() / 2


@dataclass(eq=False, kw_only=True)
class YOLOv1Loss(_SquaredObjectness):
    """Half the squared errors of outputs that are all linear. `logits` has the class scores: `[B, cells, C]`."""

    coder: CellOffsets
    box_weight: float = 5.0
    background_weight: float = 0.5

    _rules = (YOLOv1,), "a cell has one set of class scores, so it can learn one object"

    def scores(self, outputs: HeadOutputs) -> Tensor:
        assert outputs.objectness is not None
        return widened(self._class_outputs(outputs)) * widened(outputs.objectness)[..., None]

    def _class_outputs(self, outputs: HeadOutputs) -> Tensor:
        assert outputs.logits is not None
        return outputs.logits.repeat_interleave(outputs.regression.shape[1] // outputs.logits.shape[1], 1)

    def _rows(self, name: str, priors: Grid | Priors, objects: Objects) -> tuple[int, int]:
        cells = self.coder.size_scale
        if not isinstance(priors, Grid) or [level[:2] for level in priors.levels] != [(cells, cells)]:
            raise ValueError(f"{self.coder} is for a Grid of one level, with size_scale cells along each side")
        return objects.batch_size, int(cells) ** 2 if name == "logits" else priors.count

    def _listed_terms(self, step: Step) -> dict[str, Tensor]:
        positives = step.positives
        code = torch.stack(list(self.coder.code(step.target_box, step.place)), 1)
        cell = positives.prior // step.priors.layout.shapes_per_cell[0]
        scores = take(step.logits, positives.places._replace(axes=(positives.image, cell)))
        return {
            "box": step.total((step.regression - code).square().sum(1)) * (self.box_weight / 2),
            "objectness": self._objectness(step, widened(step.objectness)),
            "class": step.total((scores - one_hot(positives.label, scores.shape[1])).square().sum(1))
            * (self.class_weight / 2),
        }


@dataclass(eq=False, kw_only=True)
class YOLOv2Loss(_SquaredObjectness):
    """Half the squared errors of box and objectness, and a softmax over the classes.

    Attributes:
        warmup_epochs: Before this `epoch`, which may be a fraction, every other prior is drawn to its anchor. Darknet
            does so for 12,800 images, which is this share of COCO.
    """

    coder: AnchorOffsets
    object_weight: float = 5.0
    warmup_epochs: float = 0.11
    warmup_weight: float = 0.01

    _rules = (BestShape,), _IN_HOME_CELL

    def scores(self, outputs: HeadOutputs) -> Tensor:
        assert outputs.logits is not None
        assert outputs.objectness is not None
        return widened(outputs.logits).softmax(2) * widened(outputs.objectness).sigmoid()[..., None]

    def _listed_terms(self, step: Step) -> dict[str, Tensor]:
        positives = step.positives
        errors = (_activated(step.regression) - _activated_code(self.coder, step)).square().sum(1)
        box = step.total(errors * _size_weight(step)) * (self.box_weight / 2)
        if step.epoch is not None and step.epoch < self.warmup_epochs:
            everywhere = widened(step.outputs.regression)
            drift = (everywhere[..., :2].sigmoid() - 0.5).square() + everywhere[..., 2:].square()
            box = box + torch.where(step.assignment.positive, 0, drift.sum(2)).sum() * (self.warmup_weight / 2)
        classes = cross_entropy(positives.of_priors(step.logits), positives.label, reduction="none")
        return {
            "box": box,
            "objectness": self._objectness(step, widened(step.objectness).sigmoid()),
            "class": step.total(classes) * self.class_weight,
        }


@dataclass(eq=False, kw_only=True)
class YOLOv3Loss(Criterion):
    """Cross-entropies of objectness, classes and the centre, and half the squared error of the size.

    A prior that objects share learns the classes of all of them, and the box of the last.

    Attributes:
        box_term: Replaces the box's loss. A shared prior then learns all its boxes, over their number of classes
            (YOLOv4). Its gradient is the true one, not darknet's approximation.
    """

    coder: AnchorOffsets
    box_term: BoxTerm | None = None
    box_weight: float = 1.0
    objectness_weight: float = 1.0
    class_weight: float = 1.0

    _rules = (BestShape,), _IN_HOME_CELL
    _on_pairs, _scanned = True, ("objectness",)
    _has_objectness = True

    def _listed_terms(self, step: Step) -> dict[str, Tensor]:
        positives, assignment, shown = step.positives, step.assignment, step.shown()
        flat = positives.image * step.priors.count + positives.prior
        new_class = _is_first(torch.where(positives.owner >= 0, flat * step.logits.shape[2] + positives.label, -1))
        rows = positives.of_priors(step.logits)
        # A logit's cross-entropy against 1 is that against 0, less the logit.
        classes = softplus(rows).sum(1) * shown - rows.gather(1, positives.label[:, None])[:, 0] * new_class

        if self.box_term is None:
            (center, size), (wanted_center, wanted_size) = (
                x.chunk(2, 1) for x in (step.regression, _activated_code(self.coder, step))
            )
            box = (_BCE(center, wanted_center) + (size - wanted_size).square() / 2).sum(1) * _size_weight(step) * shown
        else:
            kinds = flat.new_zeros(assignment.matched.numel()).index_add_(
                0, flat, (new_class & (positives.owner >= 0)).long()
            )
            box = step.box_losses(self.box_term) / kinds[flat].clamp(min=1)
        objectness = torch.where(trained_on(assignment), objectness_loss(step.objectness, assignment.positive), 0)
        return {
            "box": step.total(box) * self.box_weight,
            "objectness": objectness.sum() * self.objectness_weight,
            "class": step.total(classes) * self.class_weight,
        }


def _activated(outputs: Tensor) -> Tensor:
    return torch.cat([outputs[:, :2].sigmoid(), outputs[:, 2:]], 1)


def _activated_code(coder: AnchorOffsets, step: Step) -> Tensor:
    """A centre beyond the image's edge is outside its cell, and a cross-entropy to it would have no minimum."""
    x, y, *size = coder.activated_code(step.target_box, step.place)
    return torch.stack([x.clamp(0, 1), y.clamp(0, 1), *size], 1)


def _size_weight(step: Step) -> Tensor:
    """From 2 for a tiny object to 1 for one that fills the image, or more than fills it."""
    assert step.priors.size is not None
    weight: Tensor = (2 - step.target_box.area / (step.priors.size[0] * step.priors.size[1])).clamp(min=1)
    return weight


def _is_first(keys: Tensor) -> Tensor:
    ordered, order = keys.sort(stable=True)
    return torch.zeros_like(keys, dtype=torch.bool).scatter(0, order, ordered.diff(prepend=ordered[:1] - 1) != 0)
