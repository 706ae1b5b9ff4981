"""Sinkhorn's iteration on the candidates of each object, in logarithms."""

import torch
from torch import Tensor

from detassign.structures.memory import may_wait

# Sums across objects are taken in fixed point, since a GPU adds floats in an order that changes from run to run.
_UNIT = 2.0**32
_ABSENT = -1e30


def transport(
    gain: Tensor, present: Tensor, column: Tensor, supply: Tensor, image: Tensor, images: int, priors: int, rounds: int
) -> Tensor:
    """Each pair's log share of its row's largest entry in the plan, or NaN where the background's share is larger.

    Args:
        gain: `[N, k]`: each pair's cost, less that of the background, over minus the entropy term.
        present: `[N, k]`: 1 where there is a pair.
        column: `[N, k]`: for each pair, the flat position of one pair of the same prior.
        supply: `[N]`: 0 for an object without pairs.
        image: `[N]`.
    """
    objects, width = gain.shape
    position = torch.arange(gain.numel(), device=gain.device)
    is_pair, gain, column = present.flatten() > 0, gain.flatten(), column.flatten()
    if not may_wait(gain):  # Absent pairs stay, each in a column of its own.
        gain, column = torch.where(is_pair, gain, _ABSENT), torch.where(is_pair, column, position)
    else:
        position = is_pair.nonzero()[:, 0]
        gain, column, is_pair = gain[position], (is_pair.cumsum(0) - 1)[column[position]], is_pair[position]
    row, pairs = position // width, len(position)
    is_column = is_pair & (column == torch.arange(pairs, device=gain.device))
    column_image = torch.where(is_column, image[row], images)  # The other entries go to a spare image.

    def per_image(values: Tensor, index: Tensor) -> Tensor:
        return values.new_zeros(images + 1).scatter_add_(0, index, values).index_select(0, image)

    # A prior that is nobody's candidate goes wholly to the background, in every round.
    spare = priors - per_image(is_column.long(), column_image)
    log_ratio = (supply.clamp(min=1) / (priors - per_image(supply.long(), image)).clamp(min=1)).float().log()
    potential, takes_part = torch.zeros_like(log_ratio), supply > 0  # Each object's, less its background's.
    for _ in range(rounds):
        logit = gain + potential.index_select(0, row)
        highest, total = _exp_sums(logit, column, logit.new_zeros(pairs))
        rest = (-highest).clamp_(min=-80).exp_()
        total += rest
        background = -(highest + total.log())
        plan = logit + background.index_select(0, column)
        received = per_image((rest / total * _UNIT).long(), column_image).float() / _UNIT + spare
        best, sent = _exp_sums(plan, row, plan.new_full((objects,), _ABSENT))
        potential = torch.where(
            takes_part, potential + log_ratio - best + (received.clamp(min=1 / _UNIT) / sent).log(), 0
        )

    largest = background.new_full((images + 1,), _ABSENT).scatter_reduce_(0, column_image, background, "amax")[image]
    share = plan - best[row]
    beaten = background[column] - torch.where(spare > 0, 0, largest)[row] > share
    return (
        share.new_full((objects * width,), torch.nan)
        .scatter(0, position, share.masked_fill(beaten, torch.nan))
        .view(objects, width)
    )


def _exp_sums(values: Tensor, group: Tensor, least: Tensor) -> tuple[Tensor, Tensor]:
    """Each group's largest value, or its `least`, and its sum of exponentials relative to that."""
    highest = least.scatter_reduce_(0, group, values, "amax")
    terms = (values - highest.index_select(0, group)).clamp_(min=-30).exp_().mul_(_UNIT).long()
    return highest, terms.new_zeros(len(highest)).scatter_add_(0, group, terms).float() / _UNIT
