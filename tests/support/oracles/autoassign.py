import torch

import detassign as da
from tests.support.oracles.common import (
    Answer,
    Image,
    area,
    best_k,
    enclosing,
    inside,
    intersection,
    largest,
    predicted_iou,
    winners,
)
from tests.support.scenes import centres


def autoassign(rule: da.AutoAssign, image: Image) -> Answer:
    true, predicted, overlap = image.boxes.double(), image.predicted.double(), predicted_iou(image)
    mean, sigma = (values.detach().double()[image.labels, None] for values in (rule.center_mean, rule.center_sigma))
    offset = (centres(image.priors) - centres(true)[:, None]) / image.layout.stride
    log_prior = -((offset - mean) ** 2 / (2 * sigma**2)).sum(-1)
    bags = inside(image)
    bags |= best_k(log_prior.float(), image.present & ~bags.any(1, keepdim=True), rule.fallback_topk)

    hull = enclosing(true, predicted).prod(-1)
    giou = overlap - (hull - (area(true)[:, None] + area(predicted) - intersection(true, predicted))) / hull
    confidence = image.scores.T[image.labels] * image.objectness * (-rule.box_weight * (1 - giou)).exp()
    weight = bags * (log_prior + rule.confidence_scale * confidence).exp()
    weight /= weight.sum(1, keepdim=True).clamp(min=1e-12)

    r = 1 / (1 - largest(overlap)).clamp(min=1e-12)
    negative = torch.ones_like(image.scores)
    for bag, label in zip(bags, image.labels, strict=True):
        if bag.any():
            negative[bag, label] = 1 - (r[bag] - r[bag].min() + 1e-12) / (r[bag].max() - r[bag].min() + 1e-12)

    matched = winners(image, bags, by=1e9 * inside(image) - area(image.boxes)[:, None].double())
    per_pair = {"center_weight": log_prior.exp()[bags], "confidence": confidence[bags], "positive_weight": weight[bags]}
    per_prior, per_object = {"negative_weight": negative}, {"bag_sizes": bags.sum(1)}
    return Answer(matched, torch.ones(len(matched)), bags.nonzero(), per_prior, per_object, per_pair)
