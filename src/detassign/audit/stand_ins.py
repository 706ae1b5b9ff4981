"""Predictions for a network that does not exist. Both kinds are those of a head with one class."""

import math
from dataclasses import dataclass
from functools import lru_cache
from typing import Protocol

import torch
from torch import Tensor

from detassign.audit.methods import Head
from detassign.audit.placing import Integers
from detassign.backends.plan import IMAGE, PRIOR, Write
from detassign.formulas.boxes import Box, Point, common
from detassign.formulas.expression import Value
from detassign.formulas.ops import clamp, floor, maximum, sigmoid, sqrt
from detassign.formulas.rotated import RotatedBox, turned
from detassign.steps.pair import Pair
from detassign.steps.runner import run
from detassign.steps.scene import Scene
from detassign.steps.search import centered_in
from detassign.structures.batch import Batch
from detassign.structures.grid import Grid
from detassign.structures.objects import Objects
from detassign.structures.predictions import Predictions
from detassign.structures.priors import Priors

_OBJECTNESS_LOGIT = 6.0  # Next to certain, so that the score alone tells priors apart.
_REACH = 4  # In strides from an object's centre. Rules choose near the centre, and large objects stay cheap.


class Predictor(Protocol):
    """A source of predictions."""

    def __call__(self, priors: Grid | Priors, objects: Objects, images: Integers) -> Predictions:
        """`images` are the batch's indexes in the data set."""


@dataclass(frozen=True)
class Untrained:
    """The start of training, when a head predicts its biases whatever the image shows."""

    head: Head
    classes: int

    def __call__(self, priors: Grid | Priors, objects: Objects, images: Integers) -> Predictions:
        if not isinstance(priors, Grid):
            return _unchanged(priors)
        scores, boxes = _untrained_outputs(self, priors)
        return _predictions(scores.expand(objects.batch_size, -1), boxes.expand(objects.batch_size, -1, -1))


@lru_cache(maxsize=4)
def _untrained_outputs(untrained: Untrained, grid: Grid) -> tuple[Tensor, Tensor]:
    head, centers, strides = untrained.head, grid.centers(), grid.strides()
    if head.untrained_score is None:
        odds = 5 / untrained.classes * strides.prod(1) / 640**2
        scores = odds / (1 + odds)
    else:
        scores = torch.full((len(grid),), head.untrained_score)
    if head.untrained_reach is None and grid.layout.has_boxes:
        return scores, grid.boxes()
    reach = strides * (head.untrained_reach or 0.5)
    return scores, torch.cat([centers - reach, centers + reach], 1)


@dataclass(frozen=True)
class Trained:
    """The end of training: each prior near an object follows the one that it suits best, and misses it a little.

    The others predict nothing: a score of 0 and an empty box. The errors are a hash of the object and the prior, so
    an image's predictions do not depend on its batch.

    Attributes:
        typical_side: A level learns best the objects whose size is this many of its strides.
        size_error: The largest error of a side at the best prior, as a share of the object's width or height.
        stride_error: And in addition, as a share of the stride.
        best_logit: The logit at the best prior.
    """

    typical_side: float = 6.0
    size_error: float = 0.08
    stride_error: float = 0.15
    best_logit: float = 1.5

    def __call__(self, priors: Grid | Priors, objects: Objects, images: Integers) -> Predictions:
        if not isinstance(priors, Grid):
            return _unchanged(priors)
        outputs = run(self, Batch(priors, objects))
        return _predictions(outputs["stand_in_scores"], outputs["stand_in_boxes"])

    def recipe(self, scene: Scene) -> None:
        pair = scene.pair
        window = common(pair.bounds.grown(pair.stride), Box.around(pair.bounds.center, pair.stride.times(_REACH)))
        followed = centered_in(scene, window).best_object(by=-self._misfit(pair))
        misfit = -followed.value
        box = self._box(pair, misfit)
        scores = scene.output("stand_in_scores", torch.float32, ("images", "priors"))
        boxes = scene.output("stand_in_boxes", torch.float32, ("images", "priors", len(box)))
        followed.write(
            Write.of("set", scores[IMAGE, PRIOR], sigmoid(self.best_logit - 2 * misfit)),
            *(Write.of("set", boxes[IMAGE, PRIOR, column], value) for column, value in enumerate(box)),
        )

    def _misfit(self, pair: Pair) -> Value:
        """0 at an object's centre on its best level; about 1 at its side, or two levels away."""
        true = pair.rotated_object
        offset = true.own_offset(pair.center) if pair.is_rotated else (pair.center.x - true.x, pair.center.y - true.y)
        axes = zip(offset, true.size, pair.stride, strict=True)
        distance = sum((shift / (side / 2 + stride)) ** 2 for shift, side, stride in axes)
        best_stride = clamp(sqrt(true.width * true.height) / self.typical_side, min(pair.strides), max(pair.strides))
        ratio = pair.stride.x / best_stride
        return distance + (ratio + 1 / ratio - 2) / 2

    def _box(self, pair: Pair, misfit: Value) -> Box | RotatedBox:
        true = pair.rotated_object
        axes = zip(true.size, pair.stride, strict=True)
        error = Point(*((self.size_error * side + self.stride_error * step) * (1 + misfit) for side, step in axes))
        place = zip((2, 3, 5, 7, 11), (*pair.center, pair.stride.x, *true.center), strict=True)
        seed = _fraction(sum(math.sqrt(prime) % 1 * value for prime, value in place))
        draws = (2 * _fraction(seed * turns) - 1 for turns in (1, 7, 31, 127))
        left, top, right, bottom = (size * draw for size, draw in zip((*error, *error), draws, strict=True))
        size = Point(maximum(true.width + right - left, error.x / 2), maximum(true.height + bottom - top, error.y / 2))
        shift = Point((left + right) / 2, (top + bottom) / 2)
        shift = turned(shift, true.angle) if pair.is_rotated else shift
        center = Point(true.x + shift.x, true.y + shift.y)
        return RotatedBox(*center, *size, true.angle) if pair.is_rotated else Box.around(center, size.times(0.5))


def _fraction(value: Value) -> Value:
    return value - floor(value)


def _unchanged(proposals: Priors) -> Predictions:
    return _predictions(torch.tensor(0.5).expand(proposals.boxes().shape[:2]), proposals.boxes())


def _predictions(scores: Tensor, boxes: Tensor) -> Predictions:
    objectness = torch.tensor(_OBJECTNESS_LOGIT).expand_as(scores)
    return Predictions(scores=scores[..., None], boxes=boxes, objectness=objectness)
