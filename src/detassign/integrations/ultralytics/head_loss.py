"""The box, class and distance terms of one head, computed by detassign from the host's outputs and batch."""

from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import softplus

from detassign.losses.coders import DistanceBins, Distances
from detassign.losses.criteria.task_aligned import TaskAlignedLoss
from detassign.losses.outputs import HeadOutputs
from detassign.losses.positives import trained_on
from detassign.rules.base import Rule
from detassign.rules.fsaf import LevelAssignment
from detassign.structures.assignment import Assignment
from detassign.structures.checks import widened
from detassign.structures.grid import Grid
from detassign.structures.layout import cached, send
from detassign.structures.objects import Objects


@dataclass
class HeadLoss:
    """A call gives the terms in the host's order, before it multiplies them by the batch size, and the assignment."""

    rule: Rule
    strides: tuple[float, ...]
    bins: int
    _criterion: TaskAlignedLoss = field(init=False, repr=False)

    def __post_init__(self) -> None:
        coder = DistanceBins(self.bins) if self.bins > 1 else Distances()
        self._criterion = TaskAlignedLoss(assigner=self.rule, coder=coder, times_batch_size=False)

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
        outputs = HeadOutputs(logits, preds["boxes"].transpose(1, 2))
        _, terms, assignment, _ = criterion(grid, _objects(batch, grid, logits), outputs, epoch=epoch)
        if class_weights is not None:
            terms["class"] = _weighted_class_term(logits, assignment, class_weights) * gains.cls
        return torch.stack([terms["box"], terms["class"], terms["distance"]]), assignment


@lru_cache(maxsize=64)
def _grid(strides: tuple[float, ...], level_sizes: tuple[tuple[int, int], ...]) -> Grid:
    """The size comes from the outputs: it changes with `multi_scale` and `rect`, and a batch need not hold images."""
    return Grid([round(cells * strides[0]) for cells in level_sizes[0]], strides, level_sizes=level_sizes)


def _scale(size: tuple[int, int], device: torch.device) -> dict[str, Tensor]:
    return {"pixels": send([size[::-1] * 2], torch.float32, device)}


def _objects(batch: dict[str, Any], grid: Grid, logits: Tensor) -> Objects:
    """The host has float labels and indices, and centres and sizes as shares of the image."""
    device = logits.device
    shares, labels, image = (
        batch[key].to(device, non_blocking=device.type == "cuda") for key in ("bboxes", "cls", "batch_idx")
    )
    center, size = (shares.reshape(-1, 4).float() * cached(_scale, grid.size, device)["pixels"]).chunk(2, 1)
    boxes = torch.cat([center.sub(size, alpha=0.5), center.add(size, alpha=0.5)], 1)
    return Objects(boxes, labels.flatten().long(), image.flatten().long(), len(logits))


def _weighted_class_term(logits: Tensor, assignment: Assignment, weights: Tensor) -> Tensor:
    """The fused pass has no weight for each class. A target `q` takes `q * logit` off the background's loss."""
    logits, weights, trained = widened(logits), weights.flatten().expand(logits.shape[2]), trained_on(assignment)
    quality, labels = assignment.quality * trained, assignment.labels(fill=0)
    background = softplus(logits) * weights
    if isinstance(source := getattr(assignment, "source", assignment), LevelAssignment):
        background = background * ~source.ignored_classes
    own = logits.gather(2, labels[..., None])[..., 0] * weights[labels] * quality
    return ((background.sum(2) - own) * trained).sum() / quality.sum().clamp(min=1)
