import torch
from torch import Tensor

import detassign as da
from tests.support.oracles import rotated
from tests.support.oracles.common import (
    Image,
    best_k,
    inside,
    margins,
    of_owner,
    predicted_ciou,
    predicted_iou,
    settled,
    unpadded,
    winners,
)
from tests.support.scenes import centres, corners, sides


def alignment(rule: da.TaskAligned | da.TOOD, image: Image, u: Tensor) -> tuple[Tensor, Tensor]:
    """And the overlap. Rounding keeps equal values equal, whichever vector lane computed them."""
    return (image.scores.T[image.labels] ** rule.alpha * u**rule.beta).float(), u.float()


def soft_targets(matched: Tensor, t: Tensor, u: Tensor, eps: float) -> Tensor:
    held = matched == torch.arange(len(t))[:, None]
    return of_owner(t * (u * held).amax(1, keepdim=True) / ((t * held).amax(1, keepdim=True) + eps), matched)


def task_aligned(rule: da.TaskAligned, image: Image) -> tuple[Tensor, Tensor]:
    below, to = (image.layout.strides[1] if side is None else side for side in (rule.enlarge_below, rule.enlarge_to))
    reach, points = image.boxes, centres(image.priors)
    if rule.overlap == "probiou":
        candidate = rotated.contains(reach, reach[:, 2:4].masked_fill(reach[:, 2:4] < below, to), points)
        overlap = rotated.probiou(reach, image.predicted)
    else:
        if below:
            reach = torch.where(
                (sides(reach) < below).repeat(1, 2), corners(centres(reach), torch.tensor(float(to))), reach
            )
        candidate = margins(reach, points).amin(-1) > 1e-9
        overlap = predicted_ciou(image) if rule.overlap == "ciou" else predicted_iou(image)
    candidate &= image.present

    t, u = alignment(rule, image, overlap)
    held = settled(best_k(t, candidate & (t > 0), rule.topk), by=u if rule.rivals == "all" else u.where(candidate, -1))
    if rule.final_topk not in (None, rule.topk):
        held = best_k(t, held, rule.final_topk)
    matched = winners(image, held)
    return matched, soft_targets(matched, t, u, 1e-9)


def tood(rule: da.TOOD, image: Image) -> tuple[Tensor, Tensor]:
    image = unpadded(rule, image)
    t, u = alignment(rule, image, predicted_iou(image))
    within = inside(image, 0.01)
    kept = best_k(t, within if rule.inside_first else image.present, rule.topk) & (t > 0) & within
    matched = winners(image, kept, by=u)
    return matched, soft_targets(matched, t, u, 1e-7)
