"""Stand-in outputs of a detector halfway through training."""

import torch
from torch import Tensor

from detassign.structures.grid import Grid
from detassign.structures.objects import Objects
from detassign.structures.predictions import Predictions
from detassign.structures.priors import Priors

_TYPICAL_SIDE = 6  # in strides, of the objects that a level learns best
_BACKGROUND_LOGIT, _BEST_LOGIT = -5.0, 1.5


def stand_in_predictions(priors: Grid | Priors, objects: Objects, classes: int, seed: int = 0) -> Predictions:
    """Logits, boxes and objectness for one image with at least one object.

    Each prior follows the object that it is most familiar with. The more familiar, the higher its score for that class
    and the closer its box. Priors far from every object predict background, and a box around themselves.
    """
    generator = torch.Generator().manual_seed(seed)

    def noise(*shape: int) -> Tensor:
        return torch.randn(len(priors), *shape, generator=generator)

    centers, strides = _centers_and_strides(priors)
    familiarity, followed = _familiarity(centers, strides, objects.boxes).max(1)

    rise = (_BEST_LOGIT - _BACKGROUND_LOGIT) * familiarity
    logits = _BACKGROUND_LOGIT + 0.4 * noise(classes)
    logits[torch.arange(len(priors)), objects.labels[followed]] += rise
    objectness = _BACKGROUND_LOGIT + 0.4 * noise() + rise

    target = objects.boxes[followed].view(-1, 2, 2)
    error = target.diff(dim=1) * (0.22 - 0.18 * familiarity)[:, None, None] + 0.15 * strides[:, None]
    learnt = (target + error * noise(2, 2)).sort(1).values.flatten(1)
    unlearnt = torch.cat([centers - 1.5 * strides, centers + 1.5 * strides], 1)
    boxes = torch.where(familiarity[:, None] > 0.05, learnt, unlearnt)
    return Predictions(logits[None], boxes[None], objectness[None])


def _centers_and_strides(priors: Grid | Priors) -> tuple[Tensor, Tensor]:
    """A proposal has no stride, so it gets that of a level which suits its size."""
    if isinstance(priors, Grid):
        return priors.centers(), priors.strides()
    low, high = priors.boxes().reshape(-1, 4).chunk(2, 1)
    return (low + high) / 2, ((high - low) / _TYPICAL_SIDE).clamp(min=1)


def _familiarity(centers: Tensor, strides: Tensor, boxes: Tensor) -> Tensor:
    """`[A, N]`: 1 at an object's centre on the level that suits its size, fading with distance and on other levels."""
    middles, sizes = (boxes[:, :2] + boxes[:, 2:]) / 2, boxes[:, 2:] - boxes[:, :2]
    distance = ((centers[:, None] - middles) / (sizes / 2 + strides[:, None])).square().sum(2)
    stride = strides.mean(1, keepdim=True)
    best_stride = (sizes.prod(1).sqrt() / _TYPICAL_SIDE).clamp(stride.min(), stride.max())
    return torch.exp(-distance - (stride / best_stride).log2().square() / 3)
