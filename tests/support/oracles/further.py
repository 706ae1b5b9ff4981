import math

import torch
from scipy.optimize import linear_sum_assignment
from torch import Tensor

import detassign as da
from tests.support.oracles.common import (
    Answer,
    Image,
    area,
    enclosing,
    focal,
    inside,
    intersection,
    iou,
    largest,
    lowest,
    margins,
    of_owner,
    own_class,
    predicted_iou,
    settled,
    unpadded,
    winners,
)
from tests.support.oracles.gaussians import finished, taking_part
from tests.support.oracles.max_iou import thresholds
from tests.support.scenes import centres, sides


def predicted_giou(image: Image) -> Tensor:
    rows, columns = image.boxes.double(), image.predicted.double()
    union = area(rows)[:, None] + area(columns) - intersection(rows, columns)
    return predicted_iou(image) - 1 + union / enclosing(rows, columns).prod(-1)


def l1(objects: Tensor, boxes: Tensor, unit: Tensor | float = 1.0) -> Tensor:
    return sum(((part(boxes) - part(objects)[:, None]).abs() / unit).sum(-1) for part in (centres, sides))


def soft_label(rule: da.DynamicSoftLabel, image: Image) -> tuple[Tensor, Tensor]:
    image = unpadded(rule, image)
    pool, overlap, p = inside(image).any(0), predicted_iou(image), image.scores
    target = own_class(image) * overlap[..., None]
    terms = (target - p).square() * -(target * p.log() + (1 - target) * (1 - p).log())
    class_cost = (terms if rule.class_cost == "all" else terms * own_class(image)).sum(-1)
    offset = (centres(image.priors) - centres(image.boxes)[:, None]).double() / image.layout.stride
    cost = class_cost - rule.iou_weight * (overlap + 1e-7).log() + 10 ** (offset.norm(dim=-1) - rule.soft_center_radius)

    claims = torch.zeros(cost.shape, dtype=torch.bool)
    for row, costs, overlaps in zip(claims, cost, overlap, strict=True):
        best = lowest(-overlaps, pool if rule.k_from == "pool" else image.present, rule.iou_topk)
        row[lowest(costs, pool, max(1, int(overlaps[best].sum())))] = True
    matched = winners(image, settled(claims, by=-cost))
    return matched, of_owner(overlap, matched)


def weighted_densities(x: Tensor) -> Tensor:
    """[2,k] logarithms, under the mixture that is fitted to `x`."""
    share, mean, variance = x.new_full((2, 1), 0.5), torch.stack([x.min(), x.max()])[:, None], x.new_ones(2, 1)

    def densities() -> Tensor:
        return share.log() + torch.distributions.Normal(mean, variance.sqrt()).log_prob(x)

    before = -math.inf
    for _ in range(100):
        responsibility, likelihood = densities().softmax(0), densities().logsumexp(0).mean()
        count = responsibility.sum(1, keepdim=True) + 1e-15
        share, mean = count / count.sum(), (responsibility * x).sum(1, keepdim=True) / count
        variance = (responsibility * (x - mean).square()).sum(1, keepdim=True) / count + 1e-6
        if abs(likelihood - before) < 1e-3:
            break
        before = likelihood
    return densities()


def paa(rule: da.PAA, image: Image) -> Answer:
    remaining, matcher = taking_part(rule, image), da.MaxIoU(rule.candidate_iou, rule.candidate_iou)
    candidates = thresholds(matcher, image, iou(image.boxes, image.priors), remaining)
    losses = focal(rule, image.scores, own_class(image)).sum(-1) + rule.box_weight * (1 - predicted_giou(image))
    matched, _ = image.blank(remaining)
    for index, loss in enumerate(losses):
        levels = [image.layout.level == level for level in image.layout.level.unique()]
        kept = torch.cat([lowest(loss, level & (candidates == index), rule.topk) for level in levels])
        kept = kept[loss[kept].argsort(stable=True)]
        if len(kept) < 2:
            continue
        densities = weighted_densities(loss[kept])
        foreground = densities[0] >= densities[1]
        if foreground.any():
            mixed = densities.logsumexp(0)[foreground]
            matched[kept[foreground][: (mixed >= mixed.max() - 1e-9).int().argmax() + 1]] = index
    shown = candidates.where(candidates < 0, torch.cat([image.index, torch.zeros(1)])[candidates.clamp(min=0)].int())
    quality = of_owner(predicted_iou(image), matched)
    return Answer(finished(rule, image, matched)[0], quality, per_prior={"candidates": shown})


def uniform_matching(rule: da.UniformMatching, image: Image) -> Answer:
    remaining, good = taking_part(rule, image), iou(image.boxes, image.priors) >= rule.positive_iou
    matched, _ = image.blank(remaining & (largest(predicted_iou(image)) <= rule.ignore_iou))
    entries = [
        (rank, kind, index, prior)
        for kind, boxes in enumerate((image.predicted, image.priors))
        for index, distances in enumerate(l1(image.boxes, boxes))
        for rank, prior in enumerate(lowest(distances, remaining, rule.topk).tolist())
    ]
    for *_, index, prior in sorted(entries):
        matched[prior] = index if good[index, prior] else da.IGNORED
    pairs = torch.tensor([entry[2:] for entry in entries if good[entry[2:]]], dtype=torch.int64).view(-1, 2)
    return Answer(*finished(rule, image, matched), pairs)


def hungarian(rule: da.Hungarian, image: Image) -> tuple[Tensor, Tensor]:
    p, boxes, predicted = image.scores.T[image.labels], image.boxes.double(), image.predicted.double()
    added = focal(rule, p, torch.tensor(True)) - focal(rule, p, torch.tensor(False))
    corners = ((predicted - boxes[:, None]).abs() / image.size.repeat(2)).sum(-1)
    cost = rule.class_weight * (added if rule.class_cost == "focal" else -p) - rule.giou_weight * predicted_giou(image)
    cost += rule.l1_weight * (l1(boxes, predicted, image.size) if rule.l1_format == "cxcywh" else corners)

    hidden = (margins(image.regions, centres(image.predicted)).amin(-1) > 0).any(0)
    matched, _ = image.blank(image.present & ~hidden)
    rows, columns = map(torch.from_numpy, linear_sum_assignment(cost[:, image.present]))
    matched[image.present.nonzero()[columns, 0]] = rows.int()
    return matched, torch.ones(len(matched))
