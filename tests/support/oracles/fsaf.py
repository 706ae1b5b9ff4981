import torch

import detassign as da
from tests.support.oracles.common import (
    Answer,
    Image,
    area,
    focal,
    inside,
    intersection,
    own_class,
    predicted_iou,
    unpadded,
    winners,
)
from tests.support.scenes import centres, corners, sides


def fsaf(rule: da.FSAF, image: Image) -> Answer:
    image = unpadded(rule, image)
    cells, level = corners(centres(image.priors), image.layout.stride), image.layout.level

    def covers(scale):
        shrunk = corners(centres(image.boxes), scale * sides(image.boxes))
        return (intersection(shrunk, cells) / area(cells) > rule.min_cover) & image.present

    core = covers(rule.core_scale) & inside(image)
    holds = winners(image, core, by=-area(image.boxes)[:, None]) == torch.arange(len(core))[:, None]
    shadow = (covers(rule.shadow_scale) & ~core) | (core & ~holds)

    def entries(pairs):
        return (pairs[:, :, None] & own_class(image)).any(0)

    hidden = entries(shadow)
    if rule.positive_beats_shadow:
        hidden &= ~entries(holds)
    holds &= ~hidden.T[image.labels]
    all_levels = winners(image, holds)

    loss = focal(rule, image.scores, own_class(image)).masked_fill(hidden, 0).sum(-1)
    loss -= predicted_iou(image).clamp(min=1e-6).log()
    best_level = torch.full((len(holds),), -1)
    for index, (held, own) in enumerate(zip(holds, loss, strict=True)):
        means = {n: own[held & (level == n)].mean() for n in level[held].unique().tolist()}
        best_level[index] = min(means, key=means.get, default=-1)

    chosen = level == best_level[:, None]
    matched = winners(image, holds & chosen)
    all_levels[all_levels >= 0] = image.index[all_levels[all_levels >= 0].long()].int()
    per_prior = {"ignored_classes": hidden | entries(holds & ~chosen), "matched_all_levels": all_levels}
    return Answer(matched, torch.ones(len(matched)), None, per_prior, {"best_level": best_level})
