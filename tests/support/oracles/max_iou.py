import torch
from torch import Tensor

import detassign as da
from tests.support.oracles.common import Image, ignore_centred, in_crowd, iou, remaining_priors


def max_iou(rule: da.MaxIoU, image: Image) -> tuple[Tensor, Tensor]:
    remaining = remaining_priors(rule, image, image.priors) & ~in_crowd(rule, image, image.priors)
    matched = thresholds(rule, image, iou(image.boxes, image.priors), remaining)
    return ignore_centred(matched, image) if rule.crowd_iof is None else matched, torch.ones(len(matched))


def thresholds(rule: da.MaxIoU, image: Image, overlap: Tensor, remaining: Tensor) -> Tensor:
    if not len(overlap):
        return image.blank(remaining)[0]
    overlap = overlap.where(remaining, -1)
    best, owner = overlap.amax(0), overlap.argmax(0).int()
    matched, _ = image.blank((best >= rule.ignore_below_iou) & (best < rule.negative_iou))
    matched = torch.where(best >= rule.positive_iou, owner, matched)

    for index, row in enumerate(overlap):
        if row.max() <= 0:
            continue
        ties = (row == row.max()).nonzero()[:, 0]
        if rule.low_quality == "own_best":
            matched[ties] = owner[ties]
        elif rule.low_quality != "none" and row.max() >= rule.low_quality_iou:
            matched[ties[:1] if rule.low_quality == "claim_first" else ties] = index
    return matched
