import torch
from torch import Tensor

import detassign as da
from tests.support.oracles.common import Answer, Image, best_k, home_cells, iou, of_owner, predicted_iou, winners
from tests.support.scenes import centres, sides


def yolov1(rule: da.YOLOv1, image: Image) -> tuple[Tensor, Tensor]:
    canvas, overlap = torch.tensor(image.layout.size[::-1]), predicted_iou(image)
    home = home_cells(image) & (sides(image.boxes) / canvas >= rule.min_relative_size).all(1, keepdim=True)
    home &= home.cumsum(0) == 1

    def fields(boxes):
        return torch.cat([centres(boxes) / canvas, sides(boxes) / canvas], 1).double()

    distance = (fields(image.boxes)[:, None] - fields(image.predicted)).norm(dim=-1)
    overlaps_any = (home & (overlap > 0)).any(1, keepdim=True)
    matched = winners(image, best_k(overlap.where(overlaps_any, -distance), home, 1))
    return matched, of_owner(overlap, matched) if rule.rescore else torch.ones(len(matched))


def best_shape(rule: da.BestShape, image: Image) -> Answer:
    size, level, overlap = sides(image.boxes)[:, None], image.layout.level, predicted_iou(image)
    shape = image.layout.shape if rule.match_shape_of == "anchor" else sides(image.predicted)
    shared = size.minimum(shape).prod(-1)
    fit, home = shared / (size.prod(-1) + shape.prod(-1) - shared), home_cells(image)
    taken = best_k(fit, home, 1)
    if rule.extra_iou is not None:
        on_level = (level == (level * taken).sum(1, keepdim=True)) | (rule.extra_levels == "all")
        taken |= home & on_level & (fit > rule.extra_iou)

    matched = winners(image, taken, last=True)
    if rule.ignore_iou is not None:
        ignored = (iou(image.boxes, image.predicted) > rule.ignore_iou).any(0)
        if rule.ignore_min_score is not None:
            ignored &= image.scores.amax(1) > rule.ignore_min_score
        matched[ignored & (matched < 0)] = da.IGNORED
    quality = of_owner(overlap, matched) if rule.rescore else torch.ones(len(matched))
    return Answer(matched, quality, taken.nonzero() if rule.share else None)
