"""One method under one assumption about its predictions, run on any images of a placed data set."""

from collections.abc import Iterator
from typing import Literal, NamedTuple

import numpy as np
import torch

from detassign.audit.checkpoint import Checkpoint, Network
from detassign.audit.methods import Method, tiled
from detassign.audit.placing import Floats, Integers, Mask, Placed, members, padded
from detassign.audit.stand_ins import Predictor, Trained, Untrained
from detassign.proposals import proposal_priors
from detassign.rules.base import Rule, innermost
from detassign.rules.fsaf import FSAF
from detassign.rules.max_iou import MaxIoU
from detassign.rules.nwd import NWD
from detassign.sampling.uniform import Sampled
from detassign.structures.assignment import Assignment
from detassign.structures.grid import Grid
from detassign.structures.objects import Objects
from detassign.structures.predictions import Predictions
from detassign.structures.priors import Priors
from detassign.structures.shared_priors import PairAssignment

Stage = Literal["start", "end", "weights", "none"]

# A batch has about this many priors, which keeps its tensors small and Python's share of the time low.
_BATCH_PRIORS = 2**20
_PRIORS_PER_OBJECT = 64
_PROPOSAL_PRIORS = 2**15  # An allowance, since proposals are padded to the most crowded image.


class Positives(NamedTuple):
    """For each positive: the batch's object, its prior and its target."""

    owner: Integers
    prior: Integers
    target: Floats


class Step(NamedTuple):
    """One call of the rule. `indexes` are its objects in `Placed`, and `images` its images in the data set."""

    images: Integers
    indexes: Integers
    priors: Grid | Priors
    assignment: Assignment
    predictions: Predictions | None

    def positives(self) -> Positives:
        assignment = getattr(self.assignment, "source", self.assignment)
        if isinstance(assignment, PairAssignment):  # Its `quality` belongs to one of a prior's objects only.
            owner, prior = assignment.pairs().numpy().T
            return Positives(owner, prior, np.ones(len(owner), np.float32))
        matched = assignment.matched.numpy()
        found, quality = np.flatnonzero(matched >= 0), assignment._quality
        target = np.ones(len(found), np.float32) if quality is None else quality.numpy().take(found)
        return Positives(matched.take(found).astype(np.int64), found % matched.shape[1], target)

    def best_targets(self, positives: Positives) -> Floats:
        """`[N]`, with 0 for an object without a positive."""
        best = np.zeros(len(self.indexes), np.float32)
        np.maximum.at(best, positives.owner, positives.target)
        return best


class Trial:
    """Makes batches, with their priors and predictions, and calls the rule on them.

    Attributes:
        core: The rule that matches at this stage, inside any wrappers: at the start, that of the warm-up.
        dropped: `[M]`: the objects that never reach it.
        conditions: The words that set it apart from the method's other trials.
    """

    def __init__(self, placed: Placed, method: Method, stage: Stage, checkpoint: Checkpoint | None = None) -> None:
        self.placed, self.stage, self.checkpoint = placed, stage, checkpoint
        self._epoch = 0 if stage == "start" else None
        self.core = method.rule.core(self._epoch)
        # Sampling leaves out other positives at each step, so it loses no object for good.
        self._rule = method.rule.rule if isinstance(method.rule, Sampled) else method.rule
        self.dropped = _dropped(placed.sides, method)
        self._predictor: Predictor | None = None
        self._labels, self._classes = placed.labels, 1
        if self.core.reads_predictions and checkpoint is not None:
            method = checkpoint.fitted(method)
            self._predictor = Network(checkpoint, placed, one_to_one=method.rule.core(None).is_one_to_one)
            self._labels = checkpoint.columns[placed.labels]
        elif self.core.reads_predictions:
            classes = len(placed.dataset.class_names)
            self._predictor = Untrained(method.head, classes) if stage == "start" else Trained()
            if isinstance(innermost(self.core), FSAF):  # It alone compares the classes of two objects.
                self._classes = classes
            else:
                self._labels = np.zeros_like(placed.labels)
        self.method = method
        self.conditions = [str(stage)] * (stage != "none") + ["scaled"] * (placed.scaling.scale_range is not None)
        self.name = " ".join([method.name, *self.conditions])

    def steps(self, images: Integers) -> Iterator[Step]:
        """Assigns `images`, in batches that share a canvas."""
        placed = self.placed
        keys = placed.canvases[images] @ np.array([1 << 32, 1])
        for key in np.unique(keys):
            alike = images[keys == key]
            grid = self.grid(placed.canvases[alike[0]])
            cost = self._cost(grid) + _PRIORS_PER_OBJECT * (placed.starts[alike + 1] - placed.starts[alike])
            cuts = np.diff(cost.cumsum() // _BATCH_PRIORS) | isinstance(self._predictor, Network)
            for batch in np.split(alike, np.flatnonzero(cuts) + 1):
                yield self._assign(grid, batch, *members(placed.starts, batch), regions=True)

    def alone(self, step: Step, chosen: Integers, regions: bool) -> Iterator[tuple[Integers, Step]]:
        """Assigns each of the `chosen` objects of `step` in a copy of its image that has no other object.

        Those that are known to get no positive there may be left out.
        """
        grid = _grid_of(step)
        if _rules_out_together(self._rule):
            chosen = self._hopeful(step, chosen, regions)
        size = max(_BATCH_PRIORS // self._cost(grid), 1)
        for first in range(0, len(chosen), size):
            part = chosen[first : first + size]
            index = step.indexes[part]
            yield part, self._assign(grid, self.placed.image[index], index, np.arange(len(index)), regions)

    def grid(self, canvas: Integers) -> Grid | None:
        """Where augmentation enlarges an image, the priors of its usual canvas are continued."""
        if self.method.grid is None:
            return None
        grid, growth = self.method.grid(canvas.tolist()), self.placed.scaling.growth
        return grid if growth == 1 else tiled(grid, padded(canvas * growth).tolist())

    def _hopeful(self, step: Step, chosen: Integers, regions: bool) -> Integers:
        """`chosen`, less some that get no positive alone: those of an image that get none when they are run together.

        The ones that do get some are set aside, and the rest are run again for as long as they are the majority.
        """
        image = step.assignment.objects.image.numpy()[chosen]
        hopeless, pending = [chosen[:0]], chosen[np.bincount(image)[image] > 1]
        while len(pending):
            index = step.indexes[pending]
            images, slot, counts = np.unique(self.placed.image[index], return_inverse=True, return_counts=True)
            together = self._assign(_grid_of(step), images, index, slot, regions)
            matched = np.isin(np.arange(len(index)), together.positives().owner)
            takers = np.bincount(slot[matched], minlength=len(images))[slot]
            hopeless.append(pending[takers == 0])
            pending = pending[~matched & (takers > 0) & (2 * takers < counts[slot])]
        return np.setdiff1d(chosen, np.concatenate(hopeless))

    def _cost(self, grid: Grid | None) -> int:
        # FSAF's result has a byte for each class, where a prior otherwise takes about 32.
        return _PROPOSAL_PRIORS if grid is None else len(grid) * (1 + self._classes // 32)

    def _assign(self, grid: Grid | None, images: Integers, index: Integers, slot: Integers, regions: bool) -> Step:
        placed, tensor = self.placed, torch.from_numpy
        region, region_slot = members(placed.region_starts, images if regions else images[:0])
        objects = Objects(
            tensor(placed.given[index]),
            tensor(self._labels[index]),
            tensor(slot),
            len(images),
            valid=tensor(~self.dropped[index]),
            ignore_boxes=tensor(placed.regions[region]),
            ignore_image=tensor(region_slot),
            image_sizes=tensor(placed.image_sizes[images]),
        )
        priors = grid or _own_boxes(objects, placed.image_sizes[images].max(0).tolist())
        predictions = self._predictor(priors, objects, images) if self._predictor else None
        if predictions is not None and predictions.scores is not None and self._classes > 1:
            predictions = Predictions(scores=predictions.scores.expand(-1, -1, self._classes), boxes=predictions.boxes)
        generator = torch.Generator().manual_seed(placed.scaling.seed)
        with torch.no_grad():
            assignment = self._rule(priors, objects, predictions, generator=generator, epoch=self._epoch)
        return Step(images, index, priors, assignment, predictions)


def stages_of(method: Method, wanted: tuple[Stage, ...]) -> tuple[Stage, ...]:
    """A rule that is the same throughout training, and reads no predictions, is run once."""
    first, last = method.rule.core(0), method.rule.core(None)
    return wanted if first.reads_predictions or last.reads_predictions or first != last else ("none",)


def _rules_out_together(rule: Rule) -> bool:
    """Whether objects that get no positive together get none alone, and there can be many such.

    With `MaxIoU` and `NWD`, though perhaps not a subclass, a prior that an object gets alone is a positive, its own or
    a rival's, in any company. Without a threshold that binds every object, nearly all get one alone.
    """
    if not isinstance(rule, MaxIoU) or type(rule) not in (MaxIoU, NWD):
        return False
    return rule.low_quality == "none" or rule.low_quality_iou > 0


def _grid_of(step: Step) -> Grid | None:
    return step.priors if isinstance(step.priors, Grid) else None


def _dropped(sides: Floats, method: Method) -> Mask:
    short, long = np.minimum(*sides.T), np.maximum(*sides.T)
    dropped: Mask = (short <= method.head.min_side) | (long / method.head.max_aspect >= short)
    return dropped


def _own_boxes(objects: Objects, size: list[int]) -> Priors:
    """One proposal of no area keeps the priors from being empty."""
    return proposal_priors(torch.zeros(objects.batch_size, 1, 4), objects, image_size=size)
