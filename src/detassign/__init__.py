"""Label assignment for object detectors: published rules behind one call, with no objects x priors matrix."""

from detassign.backends import backend, backend_for
from detassign.rules.atss import ATSS
from detassign.rules.base import Rule
from detassign.rules.max_iou import MaxIoU
from detassign.rules.presets import default_grid, get, list_methods
from detassign.rules.simota import SimOTA
from detassign.rules.task_aligned import TaskAligned
from detassign.steps.faults import LabelError, check
from detassign.structures.assignment import BACKGROUND, IGNORED, Assignment
from detassign.structures.grid import Grid
from detassign.structures.objects import Objects
from detassign.structures.predictions import Predictions
from detassign.structures.priors import Priors

__version__ = "0.1.0"

__all__ = [
    "ATSS",
    "BACKGROUND",
    "IGNORED",
    "Assignment",
    "Grid",
    "LabelError",
    "MaxIoU",
    "Objects",
    "Predictions",
    "Priors",
    "Rule",
    "SimOTA",
    "TaskAligned",
    "backend",
    "backend_for",
    "check",
    "default_grid",
    "get",
    "list_methods",
]
