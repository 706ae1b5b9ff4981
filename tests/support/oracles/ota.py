import torch

import detassign as da
from tests.support.oracles.common import (
    Answer,
    Image,
    best_k,
    focal,
    inside,
    near_centre,
    of_owner,
    own_class,
    predicted_iou,
    winners,
)


def ota(rule: da.OTA, image: Image) -> Answer:
    candidate = inside(image, 0.01) & near_centre(image, rule.center_radius * image.layout.stride)
    overlap, active = predicted_iou(image), candidate.any(1)
    supply = (overlap * best_k(overlap, candidate, rule.iou_topk)).sum(1).floor().clamp(min=1) * active

    cost = focal(rule, image.scores, own_class(image)).sum(-1) - rule.iou_weight * overlap.clamp(min=1.2e-7).log()
    background = focal(rule, image.scores, torch.tensor(False)).sum(-1)
    cost = torch.cat([cost.where(candidate, torch.inf)[active], background[None]])
    supplies = torch.cat([supply[active], (cost.shape[1] - supply.sum()).clamp(min=1)[None]])
    potential = torch.zeros(len(cost), dtype=torch.float64)
    for _ in range(rule.sinkhorn_iterations):
        plan = ((potential[:, None] - cost) / rule.sinkhorn_eps).log_softmax(0)
        potential += rule.sinkhorn_eps * (supplies.log() - plan.logsumexp(1))

    row = (plan - plan.amax(1, keepdim=True)).argmax(0)
    claims = torch.zeros_like(candidate)
    claims[active] = row == torch.arange(len(cost) - 1)[:, None]
    matched = winners(image, claims)
    return Answer(matched, of_owner(overlap, matched), per_object={"supply": supply})
