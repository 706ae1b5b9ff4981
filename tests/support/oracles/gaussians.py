import torch
from torch import Tensor

import detassign as da
from tests.support.oracles.common import Image, ignore_centred, in_crowd, inside, of_owner, remaining_priors
from tests.support.oracles.max_iou import thresholds
from tests.support.scenes import centres, corners, sides


def wasserstein(objects: Tensor, priors: Tensor) -> Tensor:
    """[G,A], squared. In float32, on which exact ties depend."""
    shift, growth = centres(priors) - centres(objects)[:, None], sides(priors) - sides(objects)[:, None]
    return shift.square().sum(-1) + growth.square().sum(-1) / 4 + 1e-6


def divergence(objects: Tensor, priors: Tensor) -> Tensor:
    shift, own, other = (
        centres(priors) - centres(objects)[:, None],
        sides(priors) + 1e-6,
        sides(objects)[:, None] + 1e-6,
    )
    return ((own**2 + 4 * shift**2) / (2 * other**2)).sum(-1) + (other.prod(-1) / own.prod(-1)).log() - 1


def taking_part(rule, image: Image) -> Tensor:
    return remaining_priors(rule, image, image.priors) & ~in_crowd(rule, image, image.priors)


def finished(rule, image: Image, matched: Tensor) -> tuple[Tensor, Tensor]:
    return ignore_centred(matched, image) if rule.crowd_iof is None else matched, torch.ones(len(matched))


def ranking(image: Image, distance: Tensor, similar: Tensor, k: int, remaining: Tensor) -> Tensor:
    matched, _ = image.blank(remaining & ~similar.any(0))
    for index, row in enumerate(distance):
        if remaining.any():
            matched[remaining & (row <= row[remaining].sort().values[:k][-1])] = index
    return matched


def nwd(rule: da.NWD, image: Image) -> tuple[Tensor, Tensor]:
    similarity = (-wasserstein(image.boxes, image.priors).sqrt() / rule.constant).exp()
    return finished(rule, image, thresholds(rule, image, similarity, taking_part(rule, image)))


def ranked_nwd(rule: da.RankedNWD, image: Image) -> tuple[Tensor, Tensor]:
    distance = wasserstein(image.boxes, image.priors)
    similar = (-distance.sqrt() / rule.constant).exp() >= rule.negative_similarity
    return finished(rule, image, ranking(image, distance, similar, rule.topk, taking_part(rule, image)))


def rfla(rule: da.RFLA, image: Image) -> tuple[Tensor, Tensor]:
    def stage(priors: Tensor, k: int) -> Tensor:
        distance = (divergence if rule.distance == "kl" else wasserstein)(image.boxes, priors)
        return ranking(image, distance, 1 / (1 + distance) >= rule.negative_similarity, k, taking_part(rule, image))

    first = stage(image.priors, rule.topk)
    second = stage(corners(centres(image.priors), sides(image.priors) * rule.shrink), rule.second_topk)
    matched = torch.where(first >= 0, first, second)
    if rule.require_inside:
        matched[(matched >= 0) & (of_owner(inside(image).int(), matched) == 0)] = da.BACKGROUND
    return finished(rule, image, matched)
