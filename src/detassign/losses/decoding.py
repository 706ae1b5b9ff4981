"""Decodes the boxes that a rule will look at, and no others."""

from dataclasses import dataclass

import torch
from torch import Tensor

from detassign.backends.plan import IMAGE, PRIOR, TRUE, Scan, Sweep, Write
from detassign.formulas.boxes import Point
from detassign.formulas.ops import where
from detassign.losses.coders import Coder, Place
from detassign.rules.base import Rule
from detassign.steps.pair import Pair, Unsuitable
from detassign.steps.runner import run
from detassign.steps.scene import Scene
from detassign.structures.batch import Batch
from detassign.structures.grid import Grid
from detassign.structures.objects import Objects
from detassign.structures.predictions import Predictions
from detassign.structures.priors import Priors


def decode(
    coder: Coder,
    rule: Rule | None,
    priors: Grid | Priors,
    objects: Objects,
    regression: Tensor,
    classes: Predictions | None = None,
) -> tuple[Tensor, Tensor]:
    """`[B, A, 4]` boxes, undefined outside the window of `rule`, and `[B]` zeros, or NaN if one is not finite."""
    outputs = run(_Decoding(coder, rule), Batch(priors, objects, classes).extended(0, regression=regression))
    return outputs["decoded"], outputs["diverged"]


@dataclass(frozen=True)
class _Decoding:
    coder: Coder
    rule: Rule | None

    def recipe(self, scene: Scene) -> None:
        pair = scene.pair
        try:
            window = None if self.rule is None else self.rule.window(scene)
        except Unsuitable as lack:
            raise ValueError(f"{type(self.rule).__name__} {lack}") from None
        outputs = [pair.given("regression", IMAGE, PRIOR, channel) for channel in range(self.coder.channels)]
        box = self.coder.box(self.coder.traced_summary(outputs), place_of(pair))
        finite = sum(value - value for value in (*outputs, *box)) == 0

        decoded = scene.output("decoded", torch.float32, ("images", "priors", len(box)), zeroed=False)
        writes = [Write.of("set", decoded[IMAGE, PRIOR, n], where(finite, box[n], torch.nan)) for n in range(len(box))]
        read = TRUE if window is None else window.covers_prior()
        scene.add(Scan(Sweep(read), tuple(writes)))
        first, flag = decoded[IMAGE, PRIOR, 0], scene.output("diverged", torch.float32, ("images",))[IMAGE]
        scene.add(Scan(Sweep(read & (first != first) & ~scene.removed), (Write.of("set", flag, torch.nan),)))


def place_of(pair: Pair) -> Place:
    shape = pair.shape if pair.layout.has_boxes else Point(0.0, 0.0)
    stride = Point(0.0, 0.0) if pair.layout.strides is None else pair.stride
    return Place.of((*pair.center, *shape, *stride, pair.level), pair.layout)
