"""Finds out, before training starts, whether a rule can work with what a head gives it."""

import torch

from detassign.backends import backend
from detassign.integrations.models import UnsupportedError
from detassign.losses.coders import Corners
from detassign.losses.criteria.one_stage import OneStageLoss
from detassign.rules.base import Rule
from detassign.sampling.uniform import Sampled
from detassign.structures.grid import Grid
from detassign.structures.objects import Objects
from detassign.structures.predictions import Predictions
from detassign.structures.priors import Priors

_SIZE = (32, 32)


def sample_grid(levels: int, anchors: bool) -> Grid:
    strides = [8 * 2**level for level in range(levels)]
    return Grid(_SIZE, strides, [[(stride, stride)] for stride in strides] if anchors else None)


def as_priors(grid: Grid) -> Priors:
    return Priors(grid.boxes(), grid.counts, grid.layout.strides, image_size=grid.size)


def without_sampler(rule: Rule) -> Rule:
    """For a host that samples by itself."""
    return without_sampler(rule.rule) if isinstance(rule, Sampled) else rule


def check_chooses_positives(rule: Rule, head: str) -> None:
    try:
        OneStageLoss(assigner=rule, coder=Corners())
    except ValueError as error:
        raise UnsupportedError(str(error).replace(OneStageLoss.__name__, head)) from None


def check_pairing(rule: Rule, head: str, priors: Grid | Priors, predicts: bool) -> None:
    """Tries the rule on a tiny scene, on the backend that compiles nothing."""
    check_chooses_positives(rule, head)
    with torch.device("cpu"), backend("reference"):
        objects = Objects.from_list([torch.tensor([[2.0, 2, 22, 22]])], [torch.tensor([0])])
        boxes = torch.tensor([1.0, 1, 20, 20]).expand(1, len(priors), 4)
        predictions = Predictions(torch.zeros(1, len(priors), 2), boxes) if predicts else None
        try:
            for epoch in (None,) if rule.core(0) is rule.core(None) else (0, None):
                rule(priors, objects, predictions, generator=torch.Generator(), epoch=epoch)
        except ValueError as error:
            reason = str(error)
            if "reads predictions" in reason:
                reason = "the rule reads predictions, and here the assignment sees none"
            raise UnsupportedError(f"{head} cannot be trained with {type(rule).__name__}: {reason}") from None
