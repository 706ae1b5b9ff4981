"""The box, class, distance and angle terms of one head, computed by detassign from the host's outputs and batch."""

from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import softplus

from detassign.losses.box_terms import ProbIoU
from detassign.losses.coders import DistanceBins, Distances, Rotated
from detassign.losses.criteria.task_aligned import RotatedTaskAlignedLoss, TaskAlignedLoss
from detassign.losses.outputs import HeadOutputs
from detassign.losses.positives import trained_on
from detassign.rules.base import Rule
from detassign.rules.fsaf import LevelAssignment
from detassign.structures.assignment import Assignment
from detassign.structures.checks import widened
from detassign.structures.grid import Grid
from detassign.structures.layout import cached, send
from detassign.structures.objects import Objects

_LEAST_ROTATED_SIDE = 2  # In pixels. The host's OBB loss leaves out thinner objects.


@dataclass
class HeadLoss:
    """A call gives the terms in the host's order, before it multiplies them by the batch size, and the assignment.

    Attributes:
        blur: That of `ProbIoU` for a head with rotated boxes, and `None` for one with upright boxes.
    """

    rule: Rule
    strides: tuple[float, ...]
    bins: int
    blur: float | None
    _criterion: TaskAlignedLoss = field(init=False, repr=False)

    def __post_init__(self) -> None:
        sides = DistanceBins(self.bins) if self.bins > 1 else Distances()
        if self.blur is None:
            self._criterion = TaskAlignedLoss(assigner=self.rule, coder=sides, times_batch_size=False)
        else:
            self._criterion = RotatedTaskAlignedLoss(
                assigner=self.rule, coder=Rotated(sides), box_term=ProbIoU(self.blur), times_batch_size=False
            )

    def __call__(
        self,
        preds: dict[str, Any],
        batch: dict[str, Any],
        gains: Any,
        class_weights: Tensor | None = None,
        epoch: float | None = None,
    ) -> tuple[Tensor, Assignment]:
        logits, criterion = preds["scores"].transpose(1, 2), self._criterion
        grid = _grid(self.strides, tuple(level.shape[2:] for level in preds["feats"]))
        criterion.box_weight, criterion.class_weight, criterion.distance_weight = gains.box, gains.cls, gains.dfl
        if isinstance(criterion, RotatedTaskAlignedLoss):
            criterion.angle_weight = gains.angle
            objects, regression = _rotated_objects(batch, grid, logits), torch.cat([preds["boxes"], preds["angle"]], 1)
        else:
            objects, regression = _upright_objects(batch, grid, logits), preds["boxes"]
        _, terms, assignment, _ = criterion(grid, objects, HeadOutputs(logits, regression.transpose(1, 2)), epoch=epoch)
        if class_weights is not None:
            terms["class"] = _weighted_class_term(logits, assignment, class_weights) * gains.cls
        return torch.stack([terms[name] for name in ("box", "class", "distance", "angle") if name in terms]), assignment


@lru_cache(maxsize=64)
def _grid(strides: tuple[float, ...], level_sizes: tuple[tuple[int, int], ...]) -> Grid:
    """The size comes from the outputs: it changes with `multi_scale` and `rect`, and a batch need not hold images."""
    return Grid([round(cells * strides[0]) for cells in level_sizes[0]], strides, level_sizes=level_sizes)


def _scale(size: tuple[int, int], columns: int, device: torch.device) -> dict[str, Tensor]:
    return {"pixels": send([(*size[::-1] * 2, 1)[:columns]], torch.float32, device)}


def _read_labels(batch: dict[str, Any], columns: int, grid: Grid, device: torch.device) -> tuple[Tensor, ...]:
    """Boxes in pixels, labels and images. The host has all as floats, and centres and sizes as shares of the image."""
    shares, labels, image = (
        batch[key].to(device, non_blocking=device.type == "cuda") for key in ("bboxes", "cls", "batch_idx")
    )
    if shares.numel() != columns * labels.numel():
        raise ValueError(
            f"the batch has {labels.numel()} labels, and bboxes of shape {list(shares.shape)}; expected {columns} "
            f"numbers a box. The model needs a data set of {'rotated' if columns == 5 else 'upright'} boxes"
        )
    boxes = shares.reshape(-1, columns).float() * cached(_scale, grid.size, columns, device=device).ready()["pixels"]
    return boxes, labels.flatten().long(), image.flatten().long()


def _upright_objects(batch: dict[str, Any], grid: Grid, logits: Tensor) -> Objects:
    boxes, labels, image = _read_labels(batch, 4, grid, logits.device)
    center, size = boxes.chunk(2, 1)
    corners = torch.cat([center.sub(size, alpha=0.5), center.add(size, alpha=0.5)], 1)
    return Objects(corners, labels, image, len(logits))


def _rotated_objects(batch: dict[str, Any], grid: Grid, logits: Tensor) -> Objects:
    """Thin ones become padding, since removing them would wait for a GPU. A negative or NaN side stays, as a fault."""
    boxes, labels, image = _read_labels(batch, 5, grid, logits.device)
    shorter = boxes[:, 2:4].amin(1)
    return Objects(boxes, labels, image, len(logits), valid=~((shorter >= 0) & (shorter < _LEAST_ROTATED_SIDE)))


def _weighted_class_term(logits: Tensor, assignment: Assignment, weights: Tensor) -> Tensor:
    """The fused pass has no weight for each class. A target `q` takes `q * logit` off the background's loss."""
    logits, weights, trained = widened(logits), weights.flatten().expand(logits.shape[2]), trained_on(assignment)
    quality, labels = assignment.quality * trained, assignment.labels(fill=0)
    background = softplus(logits) * weights
    if isinstance(source := getattr(assignment, "source", assignment), LevelAssignment):
        background = background * ~source.ignored_classes
    own = logits.gather(2, labels[..., None])[..., 0] * weights[labels] * quality
    return ((background.sum(2) - own) * trained).sum() / quality.sum().clamp(min=1)
