"""Feature selective anchor-free assignment."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from detassign.backends.plan import IMAGE, PRIOR, Write
from detassign.formulas.boxes import Box, depth, iof, iou
from detassign.formulas.classes import focal
from detassign.formulas.expression import Value
from detassign.formulas.ops import log, maximum, where
from detassign.rules.base import Rule
from detassign.steps.exclusion import in_padding
from detassign.steps.finish import finish, labels, left_out
from detassign.steps.matching import Matching
from detassign.steps.pair import finite
from detassign.steps.runner import run
from detassign.steps.scene import Scene
from detassign.steps.search import centered_in
from detassign.structures.assignment import Assignment
from detassign.structures.batch import Batch

_LEAST_IOU = 1e-6
_LARGEST_LOSS = 4096.0  # One prior's. Levels whose losses are all beyond it tie.


class LevelAssignment(Assignment):
    """An assignment in which each object has chosen one level.

    Attributes:
        best_level: `[N]`, or -1 for an object without a positive.
        matched_all_levels: `[B, A]`: `matched` before the levels were chosen.
        ignored_classes: `[B, A, C]` bool: single entries that the class loss leaves out.
    """

    def __init__(self, batch: Batch, outputs: dict[str, Tensor]) -> None:
        super().__init__(outputs["matched"], batch.objects)
        self.best_level, self.matched_all_levels = outputs["best_level"], outputs["matched_all_levels"]
        self.ignored_classes = outputs["ignored_classes"][..., : batch.predictions.classes]


@dataclass(frozen=True)
class FSAF(Rule):
    """An object has positives near its centre on every level, and keeps those of the level where its loss is lowest.

    Zhu et al., Feature Selective Anchor-Free Module, 2019. A prior stands for its cell. It is in an object's core or
    shadow if that shrunken box covers enough of it. A prior in several cores goes to the smallest object, and is in the
    others' shadow. A shadow hides the object's class at that prior. The result is a `LevelAssignment`.

    Attributes:
        core_scale: The core's size, as a share of the object's.
        shadow_scale: The shadow's.
        min_cover: The share of a cell that must be covered.
        positive_beats_shadow: Whether a positive survives the shadow of another object of its class. As published it
            does not, so two close objects of one class can erase each other.
        ignore_padding: Leave out cells beyond an image's own size, where `Objects` has `image_sizes`.
    """

    core_scale: float = 0.2
    shadow_scale: float = 0.2
    min_cover: float = 0.01
    positive_beats_shadow: bool = False
    focal_alpha: float = 0.25
    focal_gamma: float = 2.0
    ignore_padding: bool = True

    def __post_init__(self) -> None:
        self._check_number("core_scale", "shadow_scale", "focal_gamma")
        self._check_number("min_cover", "focal_alpha", high=1)

    def assign(self, batch: Batch, generator: torch.Generator | None, epoch: float | None) -> LevelAssignment:
        return LevelAssignment(batch, run(self, batch))

    def recipe(self, scene: Scene) -> None:
        if self.ignore_padding:
            scene.removed |= in_padding(scene)
        pair = scene.pair
        half_cell = pair.stride.times(0.5)

        def covers(scale: float) -> Value:
            return iof(Box.around(pair.center, half_cell), pair.object.scaled(scale)) > self.min_cover

        near = centered_in(scene, pair.object.scaled(max(self.core_scale, self.shadow_scale)).grown(half_cell))
        in_core = covers(self.core_scale) & (depth(pair.center, pair.object) > 0)
        held = near.where(in_core).best_object(by=-pair.object.area)

        hidden = scene.output("ignored_classes", torch.bool, ("images", "priors", "channels"))
        hide_own = Write.of("set", hidden[IMAGE, PRIOR, pair.label], True)
        shadow = near.where(where(in_core, ~held.holds, covers(self.shadow_scale)))
        if self.positive_beats_shadow:
            shadow = shadow.where((held.owner < 0) | (held.of_owner(pair.label) != pair.label))
        shadow.write(hide_own)
        held = held.where(~hide_own.target & finite(*pair.predicted))

        term = focal(pair.chance(each=True), pair.each_class == pair.label, self.focal_alpha, self.focal_gamma)
        class_loss = pair.sum_over_classes(where(hidden[IMAGE, PRIOR, pair.each_class], 0.0, term))
        loss = held.stored(class_loss - log(maximum(iou(pair.object, pair.predicted), _LEAST_IOU)))
        held = held.where(loss == loss)
        best_level = _level_of_least(held, loss)

        held.where(pair.level != best_level).write(hide_own)
        finish(held.where(pair.level == best_level))
        scene.export_priors(matched_all_levels=labels(held, left_out(scene)))
        scene.export_objects(best_level=best_level)


def _level_of_least(held: Matching, loss: Value) -> Value:
    """Each object's first level of least mean `loss`."""
    pair, count = held.scene.pair, held.count(per_level=True)
    mean = where(count > 0, held.mean(loss, _LARGEST_LOSS, count, per_level=True), math.inf)
    best_level, least = -1, math.inf
    for level in range(pair.levels):
        own = pair.at_level(mean, level)
        best_level, least = where(own < least, level, best_level), where(own < least, own, least)
    return best_level
