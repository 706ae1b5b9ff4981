import torch
from torch import Tensor

import detassign as da
from tests.support.oracles.common import Answer, Image, is_cell, of_owner, predicted_ciou, predicted_iou, winners
from tests.support.oracles.simota import dynamic_claims, pool_cost
from tests.support.scenes import centres, sides


def arrivals(rule: da.ShapeRatio | da.YOLOv7, image: Image) -> Tensor:
    """[G,A] how the object comes to the prior: 0 to 4 for home, left, up, right and down, or -1 if it does not."""
    layout = image.layout
    at = centres(image.boxes)[:, None] / layout.stride
    back, forth = ((x % 1 < rule.neighbour_reach) & (x > 1) for x in (at, layout.cells - at))
    moves = [(back[..., 0], (-1, 0)), (back[..., 1], (0, -1)), (forth[..., 0], (1, 0)), (forth[..., 1], (0, 1))]
    way = torch.full(at.shape[:2], -1)
    for number, (allowed, step) in enumerate(moves, 1):
        way[allowed & is_cell(image, at.floor() + torch.tensor(step))] = number
    way[is_cell(image, at.floor())] = 0
    ratio = sides(image.boxes)[:, None] / layout.shape
    return way.where(ratio.maximum(1 / ratio).amax(-1) < rule.max_ratio, -1)


def shape_ratio(rule: da.ShapeRatio, image: Image) -> Answer:
    way = arrivals(rule, image)
    quality = torch.ones(way.shape) if image.predicted is None else predicted_ciou(image).float()
    matched = winners(image, way >= 0, by=way if rule.conflict == "last" else quality, last=True)
    return Answer(matched, of_owner(quality, matched), (way >= 0).nonzero())


def yolov7(rule: da.YOLOv7, image: Image) -> Answer:
    entries = (arrivals(rule, image) >= 0).T.nonzero()[:, 0]  # A prior once for each object that proposes it.
    cost, overlap = pool_cost(rule, image)[:, entries], predicted_iou(image)[:, entries]
    owns = dynamic_claims(rule, cost, overlap, torch.ones(len(entries), dtype=torch.bool))
    owner, entry = owns.nonzero().T

    first_copy = entries.diff(prepend=torch.tensor([-1])) > 0
    shown = torch.zeros(len(image.boxes), len(image.priors), dtype=torch.bool)
    shown[:, entries[first_copy]] = owns[:, first_copy]
    matched = winners(image, shown)
    return Answer(matched, of_owner(predicted_ciou(image), matched), torch.stack([owner, entries[entry]], 1))
