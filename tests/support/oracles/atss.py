import torch
from torch import Tensor

import detassign as da
from tests.support.oracles.common import (
    Image,
    centerness,
    ignore_centred,
    in_crowd,
    inside,
    iou,
    lowest,
    of_owner,
    predicted_iou,
    remaining_priors,
    settled,
    winners,
)
from tests.support.scenes import centres, corners


def atss(rule: da.ATSS, image: Image) -> tuple[Tensor, Tensor]:
    points = centres(image.priors)
    anchors = image.priors if image.layout.shapes else corners(points, rule.anchor_scale * image.layout.stride)
    remaining = remaining_priors(rule, image, anchors)
    crowd = in_crowd(rule, image, anchors)

    overlap = iou(image.boxes, anchors).double()
    distance = (centres(image.boxes)[:, None].double() - points).square().sum(-1)
    candidate = torch.zeros_like(overlap, dtype=torch.bool)
    for level in image.layout.level.unique():
        here = remaining & (image.layout.level == level)
        for row, distances in zip(candidate, distance, strict=True):
            clear = lowest(distances, here & ~crowd, rule.topk)
            row[clear] = True
            row[lowest(distances, here & crowd, rule.topk - len(clear))] = True

    passes = candidate & inside(image, rule.least_depth)
    for row, values, own in zip(passes, overlap, candidate, strict=True):
        reaches = torch.gt if rule.strict else torch.ge
        row &= reaches(values, values[own].mean() + values[own].std()) if own.sum() > 1 else False

    owner = winners(image, settled(passes, by=overlap) if rule.rivals == "all" else passes, by=overlap)
    matched = owner.where(owner >= 0, image.blank(remaining & ~crowd)[0])
    if rule.crowd_iof is None:
        matched = ignore_centred(matched, image)
    if rule.quality == "one":
        return matched, torch.ones(len(matched))
    quality = centerness(image).where(inside(image), 0) if rule.quality == "centerness" else predicted_iou(image)
    return matched, of_owner(quality, matched)
