import math

import torch
from torch import Tensor

import detassign as da
from tests.support.oracles.common import Image, ignore_centred, iou, lowest, margins
from tests.support.scenes import centres, corners, sides

EPS = 1e-7


def ciou(rows: Tensor, columns: Tensor) -> Tensor:
    def angle(boxes):
        return (sides(boxes)[:, 0] / (sides(boxes)[:, 1] + EPS)).atan()

    overlap = iou(rows, columns)
    enclosing = torch.maximum(rows[:, None, 2:], columns[:, 2:]) - torch.minimum(rows[:, None, :2], columns[:, :2])
    distance = (centres(rows)[:, None] - centres(columns)).square().sum(-1) / (enclosing.square().sum(-1) + EPS)
    v = 4 / math.pi**2 * (angle(rows)[:, None] - angle(columns)).square()
    return overlap - distance - v * v / (1 - overlap + v + EPS)


def task_aligned(rule: da.TaskAligned, image: Image) -> tuple[Tensor, Tensor]:
    matched, quality = image.blank(image.present)
    if not len(image.boxes):
        return ignore_centred(matched, image), quality

    below, to = (image.layout.strides[1] if side is None else side for side in (rule.enlarge_below, rule.enlarge_to))
    small = (sides(image.boxes) < below).repeat(1, 2)
    reach = torch.where(small, corners(centres(image.boxes), torch.tensor(float(to))), image.boxes)
    candidate = (margins(reach, centres(image.priors)).amin(-1) > 1e-9) & image.present

    # Rounding keeps equal values equal, whichever vector lane computed them.
    u = ciou(image.boxes.double(), image.predicted.double()).clamp(min=0)
    t = (image.scores.T[image.labels] ** rule.alpha * u**rule.beta).float()
    u = u.float()

    claims = torch.zeros_like(candidate)
    for row, values, own in zip(claims, t, candidate, strict=True):
        row[lowest(-values, own & (values > 0), rule.topk)] = True
    owner = torch.where(claims.sum(0) > 1, u.where(candidate, -1).argmax(0), claims.int().argmax(0))

    cut = rule.final_topk not in (None, rule.topk)
    for index in range(len(image.boxes)):
        held = lowest(-t[index], claims.any(0) & (owner == index), rule.final_topk if cut else len(owner))
        if len(held):
            matched[held] = index
            quality[held] = t[index, held] * u[index, held].max() / (t[index, held].max() + 1e-9)
    return ignore_centred(matched, image), quality
