import torch
from torch import Tensor

import detassign as da
from tests.support.oracles.common import Image, in_crowd, iou, lowest, margins, remaining_priors
from tests.support.scenes import centres, corners


def atss(rule: da.ATSS, image: Image) -> tuple[Tensor, Tensor]:
    points = centres(image.priors)
    anchors = image.priors if image.layout.shapes else corners(points, rule.anchor_scale * image.layout.stride)
    remaining = remaining_priors(rule, image, anchors)
    if not len(image.boxes):
        return image.blank(remaining)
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

    margin = margins(image.boxes, points)
    passes = candidate & (margin.amin(-1) > 0.01)
    for row, values, own in zip(passes, overlap, candidate, strict=True):
        row &= values >= values[own].mean() + values[own].std() if own.sum() > 1 else False

    owner = overlap.where(passes, -1).argmax(0)
    before, after = margin[owner, torch.arange(len(owner))].double().split(2, -1)
    centerness = (torch.minimum(before, after) / torch.maximum(before, after)).prod(-1).sqrt()
    return torch.where(passes.any(0), owner.int(), image.blank(remaining & ~crowd)[0]), centerness
