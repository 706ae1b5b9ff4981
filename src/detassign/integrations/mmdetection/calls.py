"""One head's call of `assign` for one image. Heads differ in the arguments, and in what the fields mean."""

from collections.abc import Sequence
from typing import Any

import torch
from mmdet.structures.bbox import get_box_tensor
from torch import Tensor

from detassign.structures.objects import Objects
from detassign.structures.predictions import Predictions
from detassign.structures.priors import Priors

_ROUNDING = 0.01  # Pixels between the centres of one cell's anchors.
_MOST_LEVELS = 8


class Call:
    """The arguments of any head, in one form.

    Attributes:
        anchors: `[A, 4]` corners, which are equal for a point. DETR has no priors, and its boxes stand in.
        predicted: `[A, 4]` boxes, if the head gives any.
        decoded: YOLOF's predicted boxes, with their gradient.
        exponents: TOOD's alpha and beta.
    """

    def __init__(self, args: tuple[Any, ...], keywords: dict[str, Any]) -> None:
        names = ["pred_instances", "gt_instances", "gt_instances_ignore", "alpha", "beta"]
        if len(args) > 1 and isinstance(args[1], list | tuple):
            names.insert(1, "num_level_priors")
        if len(args) > 2 and isinstance(args[2], dict):
            names[2] = "img_meta"
        given = dict(zip(names, args, strict=False)) | keywords
        fields, self.instances = given["pred_instances"], given["gt_instances"]
        self.regions, self.counts = given.get("gt_instances_ignore"), given.get("num_level_priors")
        self.image_meta = given.get("img_meta")
        self.exponents = (given["alpha"], given["beta"]) if "alpha" in given else None

        self.predicted: Tensor | None = _boxes(fields, "bboxes")
        self.scores: Tensor | None = None if self.predicted is None else fields.get("scores")
        priors = _boxes(fields, "priors")
        # YOLOX and RTMDet give x, y and two strides. Other heads that predict also give levels or exponents.
        points = priors is not None and self.predicted is not None and self.counts is None and self.exponents is None
        # Of those two, YOLOX calls by keyword and has probabilities; RTMDet has logits.
        self.from_yolox = points and not args
        self.probabilities = self.exponents is not None or self.from_yolox
        anchors = self.predicted if priors is None else priors
        if anchors is None:
            raise ValueError("pred_instances has neither priors nor bboxes")
        self._strides = anchors[:, 2:] if points else None
        self.decoded: Tensor | None = fields.get("decoder_priors")
        if self.decoded is not None:
            self.predicted = self.decoded.detach()
        self.anchors: Tensor = anchors[:, :2].repeat(1, 2) if points else anchors

    @property
    def has_points(self) -> bool:
        return self._strides is not None

    def predictions(self, softmax: bool) -> Predictions | None:
        if self.predicted is None:
            return None
        classes = None if self.scores is None else self.scores[None]
        if self.probabilities:
            return Predictions(boxes=self.predicted[None], scores=classes)
        return Predictions(classes, self.predicted[None], background_column=-1 if softmax else None)

    def priors(self, with_levels: bool) -> Priors:
        """Finding the levels waits for a GPU, as the head does at each image anyway."""
        size = None if self.image_meta is None else self.image_meta["img_shape"][:2]
        if self._strides is not None:
            starts = _starts((self._strides[1:] != self._strides[:-1]).any(1))
            return Priors(self.anchors, _lengths(starts, len(self.anchors)), self._strides[starts].flip(1).tolist())
        if not with_levels or self.image_meta is not None or not len(self.anchors):
            return Priors(self.anchors, image_size=size)
        centers = (self.anchors[:, :2].float() + self.anchors[:, 2:].float()) / 2
        counts = _counts(centers) if self.counts is None else self.counts
        return Priors(self.anchors, counts, _strides(centers, counts))


def read_objects(instances: Sequence[Any], regions: Sequence[Any] | None, image_sizes: Any = None) -> Objects:
    boxes = [get_box_tensor(own.bboxes) for own in instances]
    ignored = None
    if regions is not None and has_regions(regions):
        ignored = [_boxes(own, "bboxes") if own is not None else None for own in regions]
    return Objects.from_list(
        boxes,
        [own.labels for own in instances],
        ignore_boxes=None if ignored is None else [boxes[0][:0] if own is None else own for own in ignored],
        image_sizes=image_sizes,
    )


def has_regions(regions: Sequence[Any] | None) -> bool:
    return any(own is not None and len(own) for own in regions or ())


def _boxes(fields: Any, name: str) -> Tensor | None:
    return get_box_tensor(fields.get(name)).detach() if name in fields else None


def _starts(changes: Tensor) -> list[int]:
    return [0, *(changes.nonzero()[:, 0] + 1).tolist()]


def _lengths(starts: list[int], total: int) -> list[int]:
    return [end - start for start, end in zip(starts, [*starts[1:], total], strict=True)]


def _counts(centers: Tensor) -> list[int]:
    """Plain anchor heads do not give their levels. One starts where the centres go back in reading order."""
    x, y = centers.diff(dim=0).unbind(1)
    starts = _starts((y < -_ROUNDING) | ((y <= _ROUNDING) & (x < -_ROUNDING)))
    if len(starts) > _MOST_LEVELS:
        raise ValueError("the rule needs the levels of a feature pyramid, and these priors, like proposals, have none")
    return _lengths(starts, len(centers))


def _strides(centers: Tensor, counts: Sequence[int]) -> list[float]:
    """The step between a level's cells; for a level of one cell, twice the stride before."""
    strides: list[float] = []
    for level in torch.split(centers, list(counts)):
        steps = level.diff(dim=0).amax(1)
        steps = steps[steps > _ROUNDING]
        strides.append(round(float(steps.min()), 1) if len(steps) else 2 * strides[-1] if strides else 1.0)
    return strides
