"""Runs presets on the built-in scene."""

import statistics
import timeit
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import torch

from detassign.demo.predictions import stand_in_predictions
from detassign.demo.proposals import stand_in_proposals
from detassign.demo.scene import KINDS, SIZE
from detassign.rules.presets import find_preset, get
from detassign.structures.assignment import Assignment
from detassign.structures.grid import Grid
from detassign.structures.objects import Objects
from detassign.structures.priors import Priors

TIMED_CALLS = 7


class Trial(NamedTuple):
    """What the presets of one group made of the scene, and the median time of a warm call."""

    names: Sequence[str]
    priors: Grid | Priors
    assignment: Assignment
    seconds: float


def group_alike(names: Iterable[str]) -> list[list[str]]:
    """Presets with an equal rule and priors, in order of first appearance. An unknown name raises `ValueError`."""
    groups: dict[object, list[str]] = {}
    for name in names:
        groups.setdefault((find_preset(name).rule, _grid(name)), []).append(name)
    return list(groups.values())


def run_trial(names: Sequence[str], objects: Objects) -> Trial:
    """Assigns the scene's `objects` with one group of `group_alike`."""
    rule, grid = get(names[0]), _grid(names[0])
    priors = stand_in_proposals(objects, SIZE) if grid is None else grid
    predictions = stand_in_predictions(priors, objects, len(KINDS))
    generator = torch.Generator().manual_seed(0)

    def assign() -> Assignment:
        return rule(priors, objects, predictions, generator=generator)

    assignment = assign()  # Compiles or loads the kernels, so it is not timed.
    return Trial(names, priors, assignment, statistics.median(timeit.repeat(assign, number=1, repeat=TIMED_CALLS)))


def _grid(name: str) -> Grid | None:
    make = find_preset(name).grid
    return None if make is None else make(SIZE)
