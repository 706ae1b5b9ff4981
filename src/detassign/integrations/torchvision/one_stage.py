"""RetinaNet, FCOS and SSD: the whole loss is replaced by a criterion with the model's settings."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torchvision.models.detection import _utils, fcos, retinanet, ssd
from torchvision.models.detection.anchor_utils import AnchorGenerator

from detassign.formulas.boxes import Box, hull, iou, squared_distance
from detassign.formulas.expression import Value
from detassign.integrations.anchors import shared_grid
from detassign.integrations.models import UnsupportedError, require_stock
from detassign.integrations.pairing import as_priors, check_pairing, sample_grid
from detassign.integrations.torchvision.detector import Anchors, DetectorPatch, Targets, matcher_rule, read_objects
from detassign.losses.box_terms import L1, CIoU, GIoU, OverlapTerm, SmoothL1
from detassign.losses.coders import Deltas, Distances
from detassign.losses.criterion import Criterion
from detassign.losses.outputs import HeadOutputs
from detassign.losses.presets import criterion
from detassign.rules.anchor_rule import AnchorRule
from detassign.rules.atss import ATSS
from detassign.rules.base import Rule
from detassign.rules.fcos import FCOS
from detassign.rules.max_iou import MaxIoU
from detassign.rules.presets import get
from detassign.steps.faults import LabelError
from detassign.structures.grid import Grid
from detassign.structures.objects import Objects
from detassign.structures.priors import Priors

_TERM_NAMES = {"class": "classification", "box": "bbox_regression", "centerness": "bbox_ctrness"}
_HIDDEN_BOXES = "detassign_boxes"


@dataclass(frozen=True)
class _DIoU(OverlapTerm):
    def formula(self, predicted: Sequence[Value], target: Sequence[Value]) -> Value:
        a, b = Box(*predicted), Box(*target)
        both = hull(a, b)
        return 1 - iou(a, b) + squared_distance(a.center, b.center) / (both.width**2 + both.height**2 + 1e-7)


_BOX_TERMS = {"l1": L1(), "smooth_l1": SmoothL1(), "giou": GIoU(), "diou": _DIoU(), "ciou": CIoU()}


class OneStagePatch(DetectorPatch):
    criterion: Criterion
    _head_losses: tuple[object, ...] = ()  # The methods of the head and its parts that the criterion stands for.

    def __init__(self, model: Any, stock: type, rule: Rule | None) -> None:
        require_stock(model, stock, "compute_loss")
        super().__init__(model, model.anchor_generator)
        if rule is not None:
            grid = sample_grid(len(self.generator.num_anchors_per_location()), anchors=True)
            priors = grid if type(self.generator) is AnchorGenerator else as_priors(grid)
            check_pairing(rule, stock.__name__, priors, predicts=True)

    def check_parts(self) -> None:
        """The head may be inside wrappers by now, such as FSDP's, whose classes have no `compute_loss`."""
        super().check_parts()
        if not self._head_losses:
            return
        for part in self.model.get_submodule("head").modules():
            if getattr(type(part), "compute_loss", None) not in (None, *self._head_losses):
                raise UnsupportedError(f"{type(part).__name__} has its own compute_loss, which the patch would bypass")

    def _priors(self, anchors: list[Tensor]) -> Grid | Priors:
        if isinstance(anchors, Anchors):
            return anchors.priors
        if not isinstance(self.criterion.assigner, MaxIoU):
            raise ValueError("the rule needs the anchors' levels: pass the list that model.anchor_generator returned")
        return Priors(torch.stack(anchors))

    def _losses(self, priors: Grid | Priors, objects: Objects, outputs: HeadOutputs) -> dict[str, Tensor]:
        losses = self.criterion(priors, objects, outputs, epoch=self.epoch_for(self.criterion.assigner))
        self.count(losses.assignment)
        return {_TERM_NAMES[name]: value for name, value in losses.terms.items()}


def _deltas(coder: Any) -> Deltas:
    require_stock(coder, _utils.BoxCoder, "encode_single", "decode_single")
    x, y, width, height = map(float, coder.weights)
    return Deltas((x, y, width, height))


class RetinaNetPatch(OneStagePatch):
    _head_losses = tuple(
        kind.compute_loss
        for kind in (retinanet.RetinaNetHead, retinanet.RetinaNetClassificationHead, retinanet.RetinaNetRegressionHead)
    )

    def __init__(self, model: Any, rule: Rule | None) -> None:
        super().__init__(model, retinanet.RetinaNet, rule)
        require_stock(model.head, retinanet.RetinaNetHead, "compute_loss")
        require_stock(model.head.classification_head, retinanet.RetinaNetClassificationHead, "compute_loss")
        boxes = model.head.regression_head
        require_stock(boxes, retinanet.RetinaNetRegressionHead, "compute_loss")
        if boxes._loss_type not in _BOX_TERMS:
            raise UnsupportedError(f"the box loss is {boxes._loss_type!r}; expected one of {', '.join(_BOX_TERMS)}")
        self.criterion = criterion(
            "retinanet_torchvision",
            rule or matcher_rule(model.proposal_matcher),
            coder=_deltas(boxes.box_coder),
            box_term=_BOX_TERMS[boxes._loss_type],
        )
        self.replace(model, "compute_loss", self.compute_loss)

    def compute_loss(
        self, targets: Targets, head_outputs: dict[str, Tensor], anchors: list[Tensor]
    ) -> dict[str, Tensor]:
        objects = read_objects(targets, [target["labels"] for target in targets])
        outputs = HeadOutputs(head_outputs["cls_logits"], head_outputs["bbox_regression"])
        return self._losses(self._priors(anchors), objects, outputs)


class FCOSPatch(OneStagePatch):
    """Its anchors are squares of one stride, a unit of length. A rule that goes by their IoU gets larger ones."""

    _head_losses = (fcos.FCOSHead.compute_loss,)

    def __init__(self, model: Any, rule: Rule | None) -> None:
        super().__init__(model, fcos.FCOS, rule)
        require_stock(model.head, fcos.FCOSHead, "compute_loss")
        require_stock(model.head.box_coder, _utils.BoxLinearCoder, "encode", "decode")
        require_stock(self.generator, AnchorGenerator, "grid_anchors")
        sizes = [(cell[0, 2:] - cell[0, :2]).tolist() for cell in self.generator.cell_anchors]
        if any(width != height for width, height in sizes):
            raise UnsupportedError(f"FCOS's anchors have the sizes {sizes}; expected squares")
        self._sides = [width for width, _ in sizes]
        rule = rule or get("fcos_torchvision", center_radius=model.center_sampling_radius)
        by_iou = [core for core in (rule.core(None), rule.core(0)) if isinstance(core, AnchorRule)]
        self._scale = getattr(by_iou[0], "anchor_scale", ATSS.anchor_scale) if by_iou else 1.0
        # The head has applied a ReLU. Saying so lets the loss cope with positives outside their box.
        activation: Any = "none" if isinstance(rule, FCOS) else "relu"
        in_sizes = model.head.box_coder.normalize_by_size
        coder = Distances(activation, "anchor", 1 / self._scale) if in_sizes else Distances(activation, "pixel")
        self.criterion = criterion("fcos_torchvision", rule, coder=coder)
        self.replace(model, "compute_loss", self.compute_loss)

    def compute_loss(
        self, targets: Targets, head_outputs: dict[str, Tensor], anchors: list[Tensor], num_anchors_per_level: list[int]
    ) -> dict[str, Tensor]:
        objects = read_objects(targets, [target["labels"] for target in targets])
        logits, centerness = head_outputs["cls_logits"], head_outputs["bbox_ctrness"].squeeze(2)
        outputs = HeadOutputs(logits, head_outputs["bbox_regression"], centerness)
        return self._losses(self._scaled(anchors, num_anchors_per_level), objects, outputs)

    def _scaled(self, anchors: list[Tensor], counts: list[int]) -> Grid | Priors:
        grid = getattr(anchors, "priors", None)
        if isinstance(grid, Grid):
            shapes = tuple(((side * self._scale,) * 2,) for side in self._sides)
            cells = tuple((level.rows, level.columns) for level in grid.levels)
            return shared_grid(grid.size, grid.layout.strides, shapes, grid.offset, cells)
        low, high = torch.stack(anchors).float().chunk(2, -1)
        growth = (high - low) * ((self._scale - 1) / 2)
        return Priors(torch.cat([low - growth, high + growth], -1), counts, self._sides)


class SSDPatch(OneStagePatch):
    """Its `forward` builds the IoU matrix itself, unless an image has no boxes; so it is shown none."""

    def __init__(self, model: Any, rule: Rule | None) -> None:
        super().__init__(model, ssd.SSD, rule)
        require_stock(model, ssd.SSD, "forward")
        self.criterion = criterion(
            "ssd_torchvision",
            rule or matcher_rule(model.proposal_matcher),
            coder=_deltas(model.box_coder),
            negatives_per_positive=model.neg_to_pos_ratio,
        )
        self.replace(model, "compute_loss", self.compute_loss)

    def transformed(self, images: list[Tensor], targets: Targets | None = None) -> tuple[Any, Targets | None]:
        batch, resized = super().transformed(images, targets)
        if resized is not None and self.model.training:
            resized = [target | {"boxes": target["boxes"][:0], _HIDDEN_BOXES: target["boxes"]} for target in resized]
        return batch, resized

    def compute_loss(
        self, targets: Targets, head_outputs: dict[str, Tensor], anchors: list[Tensor], matched_idxs: object = None
    ) -> dict[str, Tensor]:
        targets = [target | {"boxes": target.get(_HIDDEN_BOXES, target["boxes"])} for target in targets]
        objects = read_objects(targets, [target["labels"] - 1 for target in targets])
        outputs = HeadOutputs(head_outputs["cls_logits"], head_outputs["bbox_regression"])
        try:
            terms = self._losses(self._priors(anchors), objects, outputs)
        except LabelError as error:
            if "label" in str(error):
                error.add_note("These are SSD's labels less 1: its label 0 is the background, which no box may have.")
            raise
        return dict(reversed(terms.items()))  # SSD has the box term first.
