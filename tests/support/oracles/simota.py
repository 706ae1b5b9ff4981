import torch
from torch import Tensor

import detassign as da
from tests.support.oracles.common import (
    Image,
    lowest,
    margins,
    near_centre,
    of_owner,
    own_class,
    predicted_iou,
    settled,
    winners,
)
from tests.support.scenes import centres


def pool_cost(rule: da.SimOTA | da.YOLOv7, image: Image) -> Tensor:
    p = image.scores if image.objectness is None else (image.scores * image.objectness[:, None]).sqrt()
    class_cost = -torch.where(own_class(image), p, 1 - p).log().clamp(min=-100).sum(-1)
    cost = rule.class_weight * class_cost - rule.iou_weight * (predicted_iou(image) + rule.log_eps).log()
    return cost.float().double()  # Rounding keeps equal costs equal.


def dynamic_claims(rule: da.SimOTA | da.YOLOv7, cost: Tensor, overlap: Tensor, pool: Tensor) -> Tensor:
    claims = torch.zeros(cost.shape, dtype=torch.bool)
    for row, costs, overlaps in zip(claims, cost, overlap, strict=True):
        k = max(1, int(overlaps[lowest(-overlaps, pool, rule.iou_topk)].sum()))
        row[lowest(costs, pool, k)] = True
    return settled(claims, by=-cost)


def simota(rule: da.SimOTA, image: Image) -> tuple[Tensor, Tensor]:
    near = near_centre(image, rule.center_radius * image.layout.stride)
    in_box = margins(image.boxes, centres(image.priors)).amin(-1) > 0
    proposed, preferred = (near, near) if rule.candidates == "center" else (near | in_box, near & in_box)
    # The sum is float64, so the penalty makes no ties of its own.
    cost, overlap = pool_cost(rule, image) + 1e6 * ~preferred, predicted_iou(image)
    matched = winners(image, dynamic_claims(rule, cost, overlap, proposed.any(0) & image.present))
    return matched, of_owner(overlap, matched)
