"""Runs presets on the built-in scene."""

import statistics
import timeit
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import torch

from detassign.demo.predictions import stand_in_predictions
from detassign.demo.scene import KINDS, SIZE
from detassign.rules.presets import default_grid, get
from detassign.structures.assignment import Assignment
from detassign.structures.grid import Grid
from detassign.structures.objects import Objects

TIMED_CALLS = 7


class Trial(NamedTuple):
    """What the presets of one group made of the scene, and the median time of a warm call."""

    names: Sequence[str]
    grid: Grid
    assignment: Assignment
    seconds: float


def group_alike(names: Iterable[str]) -> list[list[str]]:
    """Presets with an equal rule and grid, in order of first appearance. An unknown name raises `ValueError`."""
    groups: dict[object, list[str]] = {}
    for name in names:
        groups.setdefault((get(name), default_grid(name, SIZE)), []).append(name)
    return list(groups.values())


def run_trial(names: Sequence[str], objects: Objects) -> Trial:
    """Assigns the scene's `objects` with one group of `group_alike`."""
    rule, grid = get(names[0]), default_grid(names[0], SIZE)
    predictions = stand_in_predictions(grid, objects, len(KINDS))
    generator = torch.Generator().manual_seed(0)

    def assign() -> Assignment:
        return rule(grid, objects, predictions, generator=generator)

    assignment = assign()  # Compiles or loads the kernels, so it is not timed.
    return Trial(names, grid, assignment, statistics.median(timeit.repeat(assign, number=1, repeat=TIMED_CALLS)))
