import torch
from torch import Tensor

import detassign as da
from tests.support.oracles.common import Image, ignore_centred, iou, lowest, margins
from tests.support.scenes import centres


def simota(rule: da.SimOTA, image: Image) -> tuple[Tensor, Tensor]:
    matched, quality = image.blank(image.present)
    if not len(image.boxes):
        return ignore_centred(matched, image), quality

    points = centres(image.priors)
    near = ((points - centres(image.boxes)[:, None]).abs() < rule.center_radius * image.layout.stride).all(-1)
    in_box = margins(image.boxes, points).amin(-1) > 0
    proposed, preferred = (near, near) if rule.candidates == "center" else (near | in_box, near & in_box)
    pool = proposed.any(0) & image.present

    overlap = iou(image.boxes.double(), image.predicted.double())
    p = image.scores if image.objectness is None else (image.scores * image.objectness[:, None]).sqrt()
    own_class = (image.labels[:, None] == torch.arange(p.shape[1]))[:, None]
    class_cost = -torch.where(own_class, p, 1 - p).log().clamp(min=-100).sum(-1)
    cost = rule.class_weight * class_cost - rule.iou_weight * (overlap + rule.log_eps).log()
    # Rounding first keeps equal costs equal. The sum is float64, so the penalty makes no ties of its own.
    cost = cost.float().double() + 1e6 * ~preferred

    claims = torch.zeros_like(near)
    for row, costs, overlaps in zip(claims, cost, overlap, strict=True):
        k = max(1, int(overlaps[lowest(-overlaps, pool, rule.iou_topk)].sum()))
        row[lowest(costs, pool, k)] = True

    owner = torch.where(claims.sum(0) > 1, cost.argmin(0), claims.int().argmax(0))
    matched = torch.where(claims.any(0), owner.int(), matched)
    return ignore_centred(matched, image), overlap.gather(0, owner[None])[0]
