"""One image of a trial as a panel to draw. Importing this loads Matplotlib."""

import numpy as np
import torch

from detassign.audit.trial import Trial
from detassign.pictures.assignment import Details
from detassign.pictures.photos import Photo, read_photo
from detassign.pictures.sheet import Panel


def panel(trial: Trial, image: int, negligible: float, title: str) -> Panel:
    step = next(trial.steps(np.array([image])))
    height, width = trial.placed.image_sizes[image].tolist()
    positives = step.positives()
    weak = (step.best_targets(positives) < negligible) & np.isin(np.arange(len(step.indexes)), positives.owner)
    marks = map(torch.from_numpy, (trial.dropped[step.indexes], weak))
    details = Details((height, width), _photo(trial, image, (height, width)), *marks)
    return Panel(title, step.priors, step.assignment, 0, details)


def _photo(trial: Trial, image: int, size: tuple[int, int]) -> Photo | None:
    try:
        return read_photo(trial.placed.dataset.image_paths[image], size)
    except ValueError:  # The boxes tell most of it on a blank canvas.
        return None
