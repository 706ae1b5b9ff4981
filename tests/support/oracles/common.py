"""One image's inputs, and the geometry that the oracles share."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import torch
from torch import Tensor

import detassign as da
from tests.support.oracles.rotated import envelopes
from tests.support.scenes import CLASSES, Layout, Scene, centres, sides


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

    @property
    def classes(self) -> int:
        return CLASSES if self.scores is None else self.scores.shape[1]

    def blank(self, remaining: Tensor) -> tuple[Tensor, Tensor]:
        """Matches and qualities before any object has a prior."""
        return torch.where(remaining, da.BACKGROUND, da.IGNORED).int(), torch.zeros(len(remaining))


class Answer(NamedTuple):
    """One image's result, with its objects numbered from 0, and the details that the rule's result type adds."""

    matched: Tensor  # [A]
    quality: Tensor  # [A]
    pairs: Tensor | None = None  # [P,2] object and prior, where `matched` does not show them all
    per_prior: dict[str, Tensor] | None = None
    per_object: dict[str, Tensor] | None = None
    per_pair: dict[str, Tensor] | None = None


def split(scene: Scene) -> Iterator[Image]:
    """The images, without the objects that take no part: masked, of no area, or wholly outside."""
    layout = scene.layout
    priors = layout.boxes if scene.prior_boxes is None else scene.prior_boxes
    present = torch.tensor(True) if scene.prior_valid is None else scene.prior_valid
    scores = scene.scores if scene.logits is None else scene.logits.double().sigmoid()
    canvas = torch.tensor(layout.size[::-1])
    upright = scene.boxes if scene.boxes.shape[1] == 4 else envelopes(scene.boxes)
    usable = ((sides(upright) > 0) & (upright[:, 2:] > 0) & (upright[:, :2] < canvas)).all(1)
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


def unpadded(rule, image: Image) -> Image:
    within = (image.layout.cell < (image.size / image.layout.stride).ceil()).all(1)
    return replace(image, present=image.present & within) if rule.ignore_padding else image


def remaining_priors(rule, image: Image, anchors: Tensor) -> Tensor:
    """Those neither in the padding nor across the border."""
    keep = unpadded(rule, image).present.clone()
    if rule.allowed_border is not None:
        limit = image.size + rule.allowed_border
        keep &= (anchors[:, :2] >= -rule.allowed_border).all(1)
        keep &= (anchors[:, 2:] <= limit if rule.border_inclusive else anchors[:, 2:] < limit).all(1)
    return keep


def in_crowd(rule, image: Image, anchors: Tensor) -> Tensor:
    if rule.crowd_iof is None or not len(image.boxes):
        return torch.zeros(len(anchors), dtype=torch.bool)
    divisor = area(anchors) if rule.crowd_over == "prior" else area(image.regions)[:, None]
    return (intersection(image.regions, anchors) / divisor.clamp(min=1e-6) > rule.crowd_iof).any(0)


def ignore_centred(matched: Tensor, image: Image) -> Tensor:
    """What a rule with no published crowd test does with regions."""
    centred = (margins(image.regions, centres(image.priors)).amin(-1) > 0).any(0)
    return matched.masked_fill(centred & (matched == da.BACKGROUND), da.IGNORED)


def winners(image: Image, claims: Tensor, by: Tensor | float = 0.0, last: bool = False) -> Tensor:
    """[A] matches from [G,A] claims: the claimant of largest `by`, and the first of equals, or the `last`."""
    matched, _ = image.blank(image.present)
    if len(claims):
        value = torch.as_tensor(by).double().expand(claims.shape).where(claims, -torch.inf)
        owner = len(claims) - 1 - value.flip(0).argmax(0) if last else value.argmax(0)
        matched = torch.where(claims.any(0), owner.int(), matched)
    return ignore_centred(matched, image)


def settled(claims: Tensor, by: Tensor) -> Tensor:
    """[G,A] claims, with each disputed prior given to the first object of largest `by`, claimant or not."""
    best = by == by.amax(0) if len(by) else claims
    return torch.where(claims.sum(0) > 1, best & (best.cumsum(0) == 1), claims)


def of_owner(values: Tensor, matched: Tensor) -> Tensor:
    """[A] from [G,A]: each prior's value for its object, or 0."""
    return values.where(matched == torch.arange(len(values))[:, None], 0).sum(0)


def largest(values: Tensor) -> Tensor:
    """The maximum over the objects, or 0 if there is none."""
    return torch.cat([values, values.new_zeros(1, *values.shape[1:])]).amax(0)


def best_k(values: Tensor, among: Tensor, k: int) -> Tensor:
    """[G,A] mask of each row's k largest values where `among` holds; the first on ties."""
    chosen = torch.zeros(values.shape, dtype=torch.bool)
    for row, own, allowed in zip(chosen, values, among.expand(values.shape), strict=True):
        row[lowest(-own, allowed, k)] = True
    return chosen


def inside(image: Image, margin: float = 0.0) -> Tensor:
    """[G,A] whether the prior's centre is more than `margin` inside the object."""
    return (margins(image.boxes, centres(image.priors)).amin(-1) > margin) & image.present


def near_centre(image: Image, reach: Tensor) -> Tensor:
    """[G,A] whether the prior's centre is less than its [A,2] `reach` from the object's on both axes."""
    return ((centres(image.priors) - centres(image.boxes)[:, None]).abs() < reach).all(-1)


def home_cells(image: Image) -> Tensor:
    """[G,A] whether the prior's cell holds the object's centre, or is the nearest to it on its level."""
    return is_cell(image, (centres(image.boxes)[:, None] / image.layout.stride).floor())


def is_cell(image: Image, cell: Tensor) -> Tensor:
    return (cell.clamp(min=0).minimum(image.layout.cells - 1) == image.layout.cell).all(-1)


def centerness(image: Image) -> Tensor:
    before, after = margins(image.boxes, centres(image.priors)).double().split(2, -1)
    return (torch.minimum(before, after) / torch.maximum(before, after)).prod(-1).sqrt()


def predicted_iou(image: Image) -> Tensor:
    return iou(image.boxes.double(), image.predicted.double())


def enclosing(rows: Tensor, columns: Tensor) -> Tensor:
    return torch.maximum(rows[:, None, 2:], columns[:, 2:]) - torch.minimum(rows[:, None, :2], columns[:, :2])


def predicted_ciou(image: Image, eps: float = 1e-7) -> Tensor:
    """Not below 0."""
    rows, columns, overlap = image.boxes.double(), image.predicted.double(), predicted_iou(image)

    def angle(boxes):
        return (sides(boxes)[:, 0] / (sides(boxes)[:, 1] + eps)).atan()

    distance = (centres(rows)[:, None] - centres(columns)).square().sum(-1)
    v = 4 / math.pi**2 * (angle(rows)[:, None] - angle(columns)).square()
    diagonal = enclosing(rows, columns).square().sum(-1) + eps
    return (overlap - distance / diagonal - v * v / (1 - overlap + v + eps)).clamp(min=0)


def own_class(image: Image) -> Tensor:
    """[G,1,C]"""
    return (image.labels[:, None] == torch.arange(image.scores.shape[1]))[:, None]


def focal(rule, p: Tensor, present: Tensor) -> Tensor:
    alpha, gamma = rule.focal_alpha, rule.focal_gamma
    return torch.where(present, -alpha * (1 - p) ** gamma * p.log(), -(1 - alpha) * p**gamma * (1 - p).log())
