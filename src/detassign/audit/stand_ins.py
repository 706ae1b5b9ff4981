"""Predictions for a network that does not exist. Both kinds are those of a head with one class."""

import math
from dataclasses import dataclass
from functools import lru_cache
from typing import Protocol

import torch
from torch import Tensor

from detassign.audit.methods import Head
from detassign.audit.placing import Integers
from detassign.backends.plan import IMAGE, PRIOR, Scan, Sweep, Write
from detassign.formulas.boxes import Box, Point
from detassign.formulas.expression import Value
from detassign.formulas.ops import clamp, floor, maximum, sqrt
from detassign.steps.pair import Pair
from detassign.steps.runner import run
from detassign.steps.scene import Scene
from detassign.steps.search import centered_in
from detassign.structures.batch import Batch
from detassign.structures.grid import Grid
from detassign.structures.objects import Objects
from detassign.structures.predictions import Predictions
from detassign.structures.priors import Priors

_BACKGROUND_LOGIT = -9.0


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
        if isinstance(priors, Grid):
            logits, boxes = _untrained_outputs(self, priors)
        else:
            logits, boxes = torch.full((len(priors),), self.head.untrained_score or 0.01).logit(), priors.boxes()
        return _predictions(logits.expand(objects.batch_size, -1), boxes.expand(objects.batch_size, -1, -1))


@lru_cache(maxsize=4)
def _untrained_outputs(untrained: Untrained, grid: Grid) -> tuple[Tensor, Tensor]:
    head, centers, strides = untrained.head, grid.centers(), grid.strides()
    if head.untrained_score is None:
        logits = (5 / untrained.classes * strides.prod(1) / 640**2).log()
    else:
        logits = torch.full((len(grid),), head.untrained_score).logit()
    if head.untrained_reach is None and grid.layout.has_boxes:
        return logits, grid.boxes()
    reach = strides * (head.untrained_reach or 0.5)
    return logits, torch.cat([centers - reach, centers + reach], 1)


@dataclass(frozen=True)
class Trained:
    """The end of training: each prior near an object follows the one that it suits best, and misses it a little.

    The errors are a hash of the object and the prior, so an image's predictions do not depend on its batch.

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
            return _predictions(torch.full(priors.boxes().shape[:2], self.best_logit), priors.boxes())
        outputs = run(self, Batch(priors, objects))
        return _predictions(outputs["stand_in_logits"], outputs["stand_in_boxes"])

    def recipe(self, scene: Scene) -> None:
        pair = scene.pair
        logits = scene.output("stand_in_logits", torch.float32, ("images", "priors"), zeroed=False)[IMAGE, PRIOR]
        boxes = scene.output("stand_in_boxes", torch.float32, ("images", "priors", 4), zeroed=False)

        def writes(logit: Value, box: Box) -> tuple[Write, ...]:
            corners = (Write.of("set", boxes[IMAGE, PRIOR, number], corner) for number, corner in enumerate(box))
            return Write.of("set", logits, logit), *corners

        scene.add(Scan(Sweep(), writes(_BACKGROUND_LOGIT, Box.around(pair.center, pair.stride))))
        followed = centered_in(scene, pair.object.grown(pair.stride)).best_object(by=-self._misfit(pair))
        misfit = -followed.value
        followed.write(*writes(maximum(self.best_logit - 2 * misfit, _BACKGROUND_LOGIT), self._box(pair, misfit)))

    def _misfit(self, pair: Pair) -> Value:
        """0 at an object's centre on its best level; about 1 at its side, or two levels away."""
        axes = zip(pair.center, pair.object.center, pair.object.size, pair.stride, strict=True)
        distance = sum(((at - center) / (side / 2 + stride)) ** 2 for at, center, side, stride in axes)
        ratio = pair.stride.x / clamp(sqrt(pair.object.area) / self.typical_side, min(pair.strides), max(pair.strides))
        return distance + (ratio + 1 / ratio - 2) / 2

    def _box(self, pair: Pair, misfit: Value) -> Box:
        axes = zip(pair.object.size, pair.stride, strict=True)
        error = Point(*((self.size_error * side + self.stride_error * step) * (1 + misfit) for side, step in axes))
        place = (*pair.center, pair.stride.x, *pair.object.center)
        seed = _fraction(
            sum(math.sqrt(prime) % 1 * value for prime, value in zip((2, 3, 5, 7, 11), place, strict=True))
        )
        noise = (2 * _fraction(seed * turns) - 1 for turns in (1, 7, 31, 127))
        x1, y1, x2, y2 = (at + size * draw for at, size, draw in zip(pair.object, (*error, *error), noise, strict=True))
        return Box(x1, y1, maximum(x2, x1 + error.x / 2), maximum(y2, y1 + error.y / 2))


def _fraction(value: Value) -> Value:
    return value - floor(value)


def _predictions(logits: Tensor, boxes: Tensor) -> Predictions:
    return Predictions(logits[..., None], boxes, objectness=logits)
