"""A published method, and the implementations that several of them follow."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from detassign.rules.base import Rule
from detassign.structures.grid import Grid

MMDETECTION, TORCHVISION, ULTRALYTICS = "MMDetection 3.3.0", "torchvision 0.29.1", "Ultralytics 8.4.190"


class Preset(NamedTuple):
    """A rule with published settings and priors, its paper, and the implementation whose results it gives."""

    rule: Rule
    grid: Callable[[Sequence[int]], Grid] | None  # None if its priors are proposals
    paper: str
    peer: str
