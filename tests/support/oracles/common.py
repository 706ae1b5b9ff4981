"""One image's inputs, and the geometry that the oracles share."""

from collections.abc import Iterator
from dataclasses import dataclass

import torch
from torch import Tensor

import detassign as da
from tests.support.scenes import Layout, Scene, centres, sides


@dataclass(frozen=True)
class Image:
    layout: Layout
    size: Tensor  # [2] width and height before padding
    priors: Tensor  # [A,4]
    present: Tensor  # [A]
    index: Tensor  # [G] each object's number in the batch
    boxes: Tensor  # [G,4]
    labels: Tensor  # [G]
    regions: Tensor  # [M,4]
    scores: Tensor | None  # [A,C]
    objectness: Tensor | None  # [A], as a probability
    predicted: Tensor | None  # [A,4]

    def blank(self, remaining: Tensor) -> tuple[Tensor, Tensor]:
        """Matches and qualities before any object has a prior."""
        return torch.where(remaining, da.BACKGROUND, da.IGNORED).int(), torch.zeros(len(remaining))


def split(scene: Scene) -> Iterator[Image]:
    """The images, without the objects that take no part: masked, of no area, or wholly outside."""
    layout = scene.layout
    priors = layout.boxes if scene.prior_boxes is None else scene.prior_boxes
    present = torch.tensor(True) if scene.prior_valid is None else scene.prior_valid
    scores = scene.scores if scene.logits is None else scene.logits.double().sigmoid()
    canvas = torch.tensor(layout.size[::-1])
    usable = ((sides(scene.boxes) > 0) & (scene.boxes[:, 2:] > 0) & (scene.boxes[:, :2] < canvas)).all(1)
    if scene.valid is not None:
        usable &= scene.valid
    for b in range(scene.batch_size):
        index = (usable & (scene.image == b)).nonzero()[:, 0]
        yield Image(
            layout=layout,
            size=canvas if scene.image_sizes is None else scene.image_sizes[b].flip(0),
            priors=priors.expand(scene.batch_size, -1, 4)[b],
            present=present.expand(scene.batch_size, priors.shape[-2])[b],
            index=index,
            boxes=scene.boxes[index],
            labels=scene.labels[index],
            regions=torch.zeros(0, 4) if scene.ignore_boxes is None else scene.ignore_boxes[scene.ignore_image == b],
            scores=None if scores is None else scores[b].double(),
            objectness=None if scene.objectness is None else scene.objectness[b].double().sigmoid(),
            predicted=None if scene.predicted_boxes is None else scene.predicted_boxes[b],
        )


def area(boxes: Tensor) -> Tensor:
    return sides(boxes).prod(-1)


def intersection(rows: Tensor, columns: Tensor) -> Tensor:
    low = torch.maximum(rows[:, None, :2], columns[None, :, :2])
    high = torch.minimum(rows[:, None, 2:], columns[None, :, 2:])
    return (high - low).clamp(min=0).prod(-1)


def iou(rows: Tensor, columns: Tensor) -> Tensor:
    """In the peers' order of operations, on which exact ties depend."""
    shared = intersection(rows, columns)
    return shared / ((area(rows)[:, None] + area(columns)) - shared).clamp(min=1e-6)


def margins(boxes: Tensor, points: Tensor) -> Tensor:
    """[G,A,4] distances from each point to the left, top, right and bottom sides."""
    return torch.cat([points - boxes[:, None, :2], boxes[:, None, 2:] - points], -1)


def lowest(values: Tensor, among: Tensor, k: int) -> Tensor:
    """Indices of the k lowest values where `among` holds; the first on ties."""
    index = among.nonzero()[:, 0]
    return index[values[index].argsort(stable=True)[:k]]


def remaining_priors(rule, image: Image, anchors: Tensor) -> Tensor:
    """Those neither in the padding nor across the border."""
    keep = image.present.clone()
    if rule.ignore_padding:
        keep &= (image.layout.cell < (image.size / image.layout.stride).ceil()).all(1)
    if rule.allowed_border is not None:
        limit = image.size + rule.allowed_border
        keep &= (anchors[:, :2] >= -rule.allowed_border).all(1)
        keep &= (anchors[:, 2:] <= limit if rule.border_inclusive else anchors[:, 2:] < limit).all(1)
    return keep


def in_crowd(rule, image: Image, anchors: Tensor) -> Tensor:
    if rule.crowd_iof is None:
        return torch.zeros(len(anchors), dtype=torch.bool)
    divisor = area(anchors) if rule.crowd_over == "prior" else area(image.regions)[:, None]
    return (intersection(image.regions, anchors) / divisor.clamp(min=1e-6) > rule.crowd_iof).any(0)


def ignore_centred(matched: Tensor, image: Image) -> Tensor:
    """What a rule with no published crowd test does with regions."""
    centred = (margins(image.regions, centres(image.priors)).amin(-1) > 0).any(0)
    return matched.masked_fill(centred & (matched == da.BACKGROUND), da.IGNORED)
