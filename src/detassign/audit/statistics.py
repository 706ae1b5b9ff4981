"""A result summed up by size, shape, class, level and image."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from detassign.audit.placing import Floats, Integers
from detassign.audit.results import CAUSES, Cause, Result

# Size is the root of the area, in the network's pixels. Shape is width over height.
_SIZE_CUTS, SIZES = (4, 8, 16, 32, 96), ("under 4 px", "4-8 px", "8-16 px", "16-32 px", "32-96 px", "96 px or more")
_SHAPE_CUTS, SHAPES = (
    (1 / 4, 1 / 2, 2, 4),
    ("taller than 1:4", "1:4 to 1:2", "1:2 to 2:1", "2:1 to 4:1", "4:1 or wider"),
)


class Group(NamedTuple):
    """Some objects: how many are lost to each cause, and their positives and targets. An empty group has zeros."""

    name: str
    objects: int
    lost: int
    causes: dict[str, int]
    mean_positives: float
    most_positives: int
    median_target: float
    mean_weight: float

    @property
    def lost_share(self) -> float:
        return self.lost / max(self.objects, 1)


class LevelUse(NamedTuple):
    """One level: the objects with a positive on it, their positives there, and the mean target of those."""

    name: str
    objects: int
    positives: int
    mean_target: float


@dataclass(frozen=True)
class Summary:
    overall: Group
    by_size: list[Group]
    by_shape: list[Group]
    by_class: list[Group]
    by_level: list[LevelUse]


def summarise(result: Result) -> Summary:
    placed, grouping, (width, height) = result.trial.placed, _Grouping(result), np.maximum(result.sides.T, 1e-6)
    return Summary(
        grouping.split(["all"], np.zeros(len(width), np.uint8))[0],
        grouping.split(SIZES, np.digitize(root_areas(result), _SIZE_CUTS)),
        grouping.split(SHAPES, np.digitize(width / height, _SHAPE_CUTS)),
        grouping.split(placed.dataset.class_names, placed.labels),
        _levels(result),
    )


def root_areas(result: Result) -> Floats:
    sizes: Floats = np.sqrt(np.multiply(*result.sides.T))
    return sizes


def size_curve(result: Result, edges: Floats) -> dict[float, Group]:
    """The objects between each two `edges` that have any, by the geometric middle. The end bins are open."""
    groups = _Grouping(result).split([""] * (len(edges) - 1), np.digitize(root_areas(result), edges[1:-1]))
    middles = np.sqrt(edges[:-1] * edges[1:]).tolist()
    return {middle: group for middle, group in zip(middles, groups, strict=True) if group.objects}


def worst_images(result: Result, count: int) -> list[tuple[int, int]]:
    """The images that lose the most objects, each with that number."""
    lost = np.bincount(result.trial.placed.image[result.lost])
    return [(image, int(lost[image])) for image in (-lost).argsort(kind="stable")[:count].tolist() if lost[image]]


def _levels(result: Result) -> list[LevelUse]:
    names = [f"stride {stride:.3g}" for stride in result.strides] or ["proposals"]
    return [
        LevelUse(name, int(np.count_nonzero(counts)), int(counts.sum()), float(weight / max(counts.sum(), 1)))
        for name, counts, weight in zip(names, result.level_positives.T, result.level_weights, strict=True)
    ]


class _Grouping:
    """Holds a result in the order of its targets, so that one sort serves every median."""

    def __init__(self, result: Result) -> None:
        self._order = order = result.target.argsort()
        self._cause, self._positives = result.cause[order], result.positives[order]
        self._target, self._weight = result.target[order], result.weight[order]

    def split(self, names: Sequence[str], member: Integers) -> list[Group]:
        member = member[self._order].astype(np.min_scalar_type(len(names)))  # Small integers sort fastest.
        ends = np.bincount(member, minlength=len(names)).cumsum()
        return list(map(self._group, names, np.split(member.argsort(kind="stable"), ends[:-1])))

    def _group(self, name: str, rows: Integers) -> Group:
        counts, size = np.bincount(self._cause[rows], minlength=len(Cause)).tolist(), len(rows)
        causes = {cause.key: counts[cause] for cause in CAUSES}
        if size == 0:
            return Group(name, 0, 0, causes, 0.0, 0, 0.0, 0.0)
        own, median = self._positives[rows], float(self._target[rows[[(size - 1) // 2, size // 2]]].mean())
        weight = float(self._weight[rows].mean(dtype=np.float64))
        return Group(name, size, size - counts[Cause.NONE], causes, float(own.mean()), int(own.max()), median, weight)
