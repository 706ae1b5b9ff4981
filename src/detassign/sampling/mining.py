"""Hard example mining: train on the priors of highest loss.

Of equal losses the first is kept. A NaN loss counts as infinite, so it is kept, reaches the total, and makes a gradient
scaler skip the step.
"""

import torch
from torch import Tensor

from detassign.formulas.boxes import Box, iou
from detassign.sampling.quotas import check_assignment, check_quotas, multiple, quotas
from detassign.sampling.ranking import count, highest
from detassign.sampling.result import SampledAssignment
from detassign.structures.assignment import IGNORED, Assignment
from detassign.structures.checks import FLOATS, check_count, check_number, check_tensor
from detassign.structures.grid import Grid
from detassign.structures.priors import Priors

_POOL_GROWTH = 4


def mine_hard_negatives(assignment: Assignment, loss: Tensor, negatives_per_positive: float = 3) -> SampledAssignment:
    """Keeps every positive, and in each image that many background priors of highest `[B, A]` loss for each.

    Liu et al., SSD, 2016. An image without positives keeps nothing. If the background runs short, all of it is kept;
    torchvision then counts positives twice.

    >>> import detassign as da
    >>> objects = da.Objects.from_list([torch.tensor([[0.0, 0, 10, 10]])], [torch.tensor([0])])
    >>> assignment = da.Assignment(torch.tensor([[0, -1, -1, -2, -1]], dtype=torch.int32), objects)
    >>> mine_hard_negatives(assignment, torch.tensor([[0.1, 0.5, 0.2, 9, 0.7]]), 2).sampled.tolist()
    [[True, True, False, False, True]]
    """
    loss = _checked(assignment, loss)
    check_number("negatives_per_positive", negatives_per_positive)
    positive, background = assignment.positive, assignment.background
    quota = multiple(count(positive), negatives_per_positive, at_most=count(background))
    return SampledAssignment(assignment, positive | highest(loss, background, quota))


def ohem_split(
    assignment: Assignment,
    loss: Tensor,
    size: int = 512,
    positive_fraction: float = 0.25,
    max_negatives_per_positive: float | None = None,
) -> SampledAssignment:
    """MMDetection's OHEM: the quotas of `sample_randomly`, each filled by the highest `[B, A]` classification loss."""
    loss = _checked(assignment, loss)
    check_quotas(size, positive_fraction, max_negatives_per_positive)
    positive, background = assignment.positive, assignment.background
    available = torch.stack([count(positive), count(background)])
    quota = quotas(available, size, positive_fraction, max_negatives_per_positive)
    kept = highest(loss, positive, quota[0], size) | highest(loss, background, quota[1], size)
    return SampledAssignment(assignment, kept)


def ohem_joint(
    assignment: Assignment, loss: Tensor, priors: Grid | Priors, size: int = 128, nms_iou: float | None = 0.7
) -> SampledAssignment:
    """The authors' OHEM: the `size` priors of highest `[B, A]` loss in the whole batch, whatever their targets.

    Shrivastava et al., 2016; `loss` is classification plus box loss. A prior is passed over if its IoU with a kept one
    of the same image and target class exceeds `nms_iou`. That step is sequential, so it waits for a GPU and breaks a
    compiled graph; `None` skips it. Memory is linear in the priors: no matrix of IoUs is built.
    """
    loss = _checked(assignment, loss).reshape(1, -1)
    check_count("size", size)
    boxes = None if nms_iou is None else _prior_boxes(priors, assignment)
    candidates = (assignment.matched != IGNORED).reshape(1, -1)
    if boxes is None or nms_iou is None:
        kept = highest(loss, candidates, count(candidates).clamp(max=size), size)
    else:
        check_number("nms_iou", nms_iou, high=1)
        kept = torch.zeros_like(candidates)
        kept[0, _hardest_survivors(assignment, loss, candidates, boxes, size, nms_iou)] = True
    return SampledAssignment(assignment, kept.view(assignment.matched.shape))


def _hardest_survivors(
    assignment: Assignment, loss: Tensor, candidates: Tensor, boxes: Tensor, size: int, nms_iou: float
) -> Tensor:
    """Their flat indices. An easy prior cannot suppress a harder one, so a pool of the hardest is usually enough."""
    available, pool = count(candidates), size
    labels = torch.cat([assignment.objects.labels.long(), available.new_full((1,), -1)])
    while True:
        pool *= _POOL_GROWTH
        index = highest(loss, candidates, available.clamp(max=pool), pool)[0].nonzero()[:, 0]
        keys = loss[0, index]
        index = index[keys.masked_fill(keys.isnan(), torch.inf).argsort(descending=True, stable=True)]
        image, prior = index // boxes.shape[1], index % boxes.shape[1]
        group = labels[assignment.matched[image, prior]] * len(boxes) + image  # Background takes the last label.
        survivors = _suppress(boxes[image, prior].float().cpu(), group.cpu(), size, nms_iou)
        if len(survivors) == size or len(index) < pool:
            return index[survivors]


def _suppress(boxes: Tensor, group: Tensor, size: int, nms_iou: float) -> list[int]:
    """The first `size` survivors of greedy NMS within each group, for boxes in order of priority."""
    every = Box(*boxes.T.contiguous())
    alive = torch.ones_like(group, dtype=torch.bool).numpy()
    survivors: list[int] = []
    while len(survivors) < size and alive.any():
        first = int(alive.argmax())
        survivors.append(first)
        overlaps = torch.as_tensor(iou(Box(*boxes[first]), every) > nms_iou)
        alive[(overlaps & (group == group[first])).numpy()] = False
        alive[first] = False
    return survivors


def _prior_boxes(priors: Grid | Priors, assignment: Assignment) -> Tensor:
    """`[B, A, 4]`."""
    if not isinstance(priors, Grid | Priors):
        raise TypeError(f"priors must be the Grid or Priors that were assigned, not {type(priors).__name__}")
    if not priors.layout.has_boxes:
        raise ValueError("the priors are points, which cannot overlap: pass nms_iou=None")
    boxes, shape = priors.boxes(assignment.matched.device).detach(), (*assignment.matched.shape, 4)
    check_tensor("the priors' boxes", boxes, shape[-boxes.ndim :], FLOATS)
    return boxes.expand(shape)


def _checked(assignment: Assignment, loss: Tensor) -> Tensor:
    check_assignment(assignment)
    check_tensor("loss", loss, assignment.matched.shape, FLOATS, assignment.matched)
    return loss.detach() if loss.dtype == torch.float64 else loss.detach().float()
