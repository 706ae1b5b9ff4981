import torch

import detassign as da
from tests.support.oracles.common import Answer, Image, best_k, iou, largest, own_class, predicted_iou, winners


def freeanchor(rule: da.FreeAnchor, image: Image) -> Answer:
    overlap = iou(image.boxes, image.priors)
    bags = best_k(overlap, image.present, rule.bag_size)
    matched = winners(image, bags, by=overlap)

    above = (predicted_iou(image) * image.present - rule.iou_threshold).clamp(min=0)
    found = (above / above.amax(1, keepdim=True)).nan_to_num(0)
    probability = largest(found[:, :, None] * own_class(image))
    return Answer(matched, torch.ones(len(matched)), bags.nonzero(), {"object_probability": probability})
