"""How many priors to keep, and checks of the settings that say so."""

import torch
from torch import Tensor

from detassign.structures.assignment import Assignment
from detassign.structures.checks import check_count, check_number


def quotas(available: Tensor, size: int, positive_fraction: float, negatives_per_positive: float | None) -> Tensor:
    """`[2, B]`: the positives and negatives to keep, of those `available`. Negatives make up for few positives."""
    positives = available[0].clamp(max=int(size * positive_fraction))
    negatives = torch.minimum(available[1], size - positives)
    if negatives_per_positive is not None:
        negatives = multiple(positives.clamp(min=1), negatives_per_positive, at_most=negatives)
    return torch.stack([positives, negatives])


def multiple(counts: Tensor, factor: float, at_most: Tensor) -> Tensor:
    """`counts * factor`, rounded down as Python would on any device that has float64."""
    exact = torch.float32 if counts.device.type == "mps" else torch.float64
    return torch.minimum(counts.to(exact) * factor, at_most).long()


def check_quotas(size: int, positive_fraction: float, negatives_per_positive: float | None) -> None:
    check_count("size", size)
    check_number("positive_fraction", positive_fraction, high=1)
    if negatives_per_positive is not None:
        check_number("max_negatives_per_positive", negatives_per_positive)


def check_assignment(assignment: Assignment) -> None:
    if not isinstance(assignment, Assignment):
        raise TypeError(f"assignment must be the Assignment that a rule returned, not {type(assignment).__name__}")
