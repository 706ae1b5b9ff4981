"""No object left untaught."""

import math
from dataclasses import dataclass

import torch

from detassign.backends.plan import OBJECT, PRIOR, Write
from detassign.formulas import keys
from detassign.formulas.boxes import Box, Point, depth, iou, shape_iou, squared_distance
from detassign.formulas.expression import Expr, Value, bitcast, cast, constant
from detassign.formulas.ops import clamp, log, maximum, sqrt, where
from detassign.rules.base import Rule
from detassign.steps.matching import Matching
from detassign.steps.pair import Pair
from detassign.steps.pairs import Pairs
from detassign.steps.scene import Scene
from detassign.steps.search import centered_in, each_shape, touching
from detassign.structures.assignment import Assignment, Rescue
from detassign.structures.batch import Batch
from detassign.structures.shared_priors import PairAssignment

# For each round, in strides: how far to look, and how much chance may add to a distance.
_ROUNDS = ((1.0, 0.0), (1.5, 0.0), (2.5, 1.5), (3.5, 8.0))
_HELD_PENALTY = 64.0  # More than two placings within reach can differ, so every free prior comes first.
_POINT_SCALE = 4.0  # A point suits objects of this many strides.


@dataclass(frozen=True)
class EnsurePositives(Rule):
    """A rule, after which each object that holds fewer than `count` priors is given the best-placed ones.

    It looks on the level that best fits its shape, near its centre, and takes free priors before those of an object
    that keeps `count` more central ones. Where objects want the same prior, the losers look further, in four rounds.
    Places go by geometry alone, and nothing changes where no object is short. `Assignment.rescue` says what was done.

    Attributes:
        rule: Any rule that gives each prior one object at most.
        quality: The added positives' soft target, if the rule has soft targets.

    >>> import detassign as da
    >>> objects = da.Objects.from_list([torch.tensor([[101.0, 101, 105, 105]])], [torch.tensor([0])])
    >>> grid = da.default_grid("fcos", (128, 128))
    >>> da.get("fcos")(grid, objects).lost(), EnsurePositives(da.get("fcos"))(grid, objects).lost()
    (tensor([True]), tensor([False]))
    """

    rule: Rule
    count: int = 1
    quality: float = 0.5

    def __post_init__(self) -> None:
        if not isinstance(self.rule, Rule) or isinstance(self.rule, EnsurePositives | torch.nn.Module):
            self._refuse("rule", 'a Rule that gives hard matches, such as get("yolov8")')
        self._check_count("count", high=16)
        self._check_positive("quality")
        self._check_number("quality", high=1)

    def core(self, epoch: float | None) -> Rule:
        return self.rule.core(epoch)

    def assign(self, batch: Batch, generator: torch.Generator | None, epoch: float | None) -> Assignment:
        batch.amendment = _Rounds(self.count, self.quality)
        assignment = self.rule.assign(batch, generator, epoch)
        source = getattr(assignment, "source", assignment)
        if isinstance(source, PairAssignment) or not batch.amended:
            name = type(self.rule.core(epoch)).__name__
            raise ValueError(f"EnsurePositives needs a rule whose result is `matched`, and that of {name} is not")
        source.rescue = assignment.rescue = Rescue(self.count, batch.amended["added"], batch.amended["outside"])
        return assignment


@dataclass(frozen=True)
class _Rounds:
    """Runs within the rule's own plan, which saves a second pass over the objects and the priors."""

    count: int
    quality: float

    def amend(self, held: Matching, matched: Expr, quality: Expr | None) -> None:
        scene, pair, count = held.scene, held.scene.pair, self.count
        centrality = keys.pack(-squared_distance(pair.center, pair.bounds.center), PRIOR)
        kept = scene.scratch(torch.int64, "object", count)
        held.write(Write.of("top", kept[OBJECT, 0], centrality, count))
        can_spare = held.of_owner(centrality < kept[OBJECT, count - 1])
        gained = scene.scratch(torch.int64, "object")[OBJECT, 0]
        missing = sum(where(kept[OBJECT, place] == 0, 1, 0) for place in range(count)) - cast(gained, torch.int32)

        taken = scene.prior_element(torch.int64)
        outside = scene.scratch(torch.int64, "object")[OBJECT, 0]
        within = pair.rotated_object.contains(pair.center) if pair.is_rotated else depth(pair.center, pair.object) > 0
        results = [Write.of("add", gained, 1), Write.of("max", outside, ~within), Write.of("set", matched, OBJECT)]
        results += [] if quality is None else [Write.of("set", quality, self.quality)]
        # As a limit, `missing` is copied for each round, since the scan that hands out priors changes it.
        wants = scene.scratch(torch.int32, "object")[OBJECT, 0] if count > 1 else missing
        for near, placing in self._searches(scene, wants > 0):
            if count > 1:
                scene.each_object(Write.of("set", wants, missing))
            wanted = near.where((taken == 0) & ((held.owner < 0) | can_spare))
            bids = wanted.top(
                count, by=placing - where(held.owner < 0, 0.0, _HELD_PENALTY), limit=wants if count > 1 else None
            )
            bids.write(Write.of("max", taken, keys.pack(bids.value, OBJECT)))
            bids.where(keys.index(taken) == OBJECT).write(*results)
        scene.export_objects(added=cast(gained, torch.int32), outside=outside != 0)

    def _searches(self, scene: Scene, is_short: Expr) -> list[tuple[Pairs, Value]]:
        """For each round: where to look, and how well a prior is placed."""
        pair, box = scene.pair, scene.pair.bounds
        if pair.layout.strides is None:
            overlap = iou(box, pair.anchor)
            near = touching(scene, pair.anchor, box).where(is_short).where(overlap > 0)
            return [(near, log(overlap) - _chance(pair, most)) for _, most in _ROUNDS]
        fit = shape_iou(box.size, _shape(pair))
        levels = each_shape(scene).where(is_short)
        level = constant(0) if pair.levels == 1 else keys.index(levels.fold_key(keys.pack(fit, pair.level)))
        size = pair.image_size
        center = (
            box.center
            if size is None
            else Point(*(clamp(at, 0, end) for at, end in zip(box.center, size, strict=True)))
        )
        placing = fit - sqrt(squared_distance(pair.in_cells(pair.center), pair.in_cells(center)))
        more = (math.sqrt(self.count) - 1) / 2

        def within(radius: float) -> Pairs:
            square = Box.around(center, pair.stride.times(radius + more + 0.01))
            return centered_in(scene, square).on_level(maximum(level, 0)).where(is_short)

        return [(within(radius), placing - _chance(pair, most)) for radius, most in _ROUNDS]


def _chance(pair: Pair, most: float) -> Value:
    """A hash of the pair, from 0 to `most`. Without it, a heap of objects would keep asking for the same prior."""
    if not most:
        return 0.0
    x, y = map(bitcast, pair.bounds.center)
    mixed = (x * 1_103_515_245 + y + pair.label) * 1_664_525 + PRIOR * 1_540_483_477
    return ((((mixed ^ (mixed >> 15)) * 739_982_445) >> 16) & 1023) * (most / 1024)


def _shape(pair: Pair) -> Point:
    return pair.shape if pair.layout.regular and pair.layout.has_boxes else pair.stride.times(_POINT_SCALE)
