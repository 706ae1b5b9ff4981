"""Sinkhorn's iteration on the candidates of each object, in logarithms."""

import torch
from torch import Tensor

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
    shape, positions = gain.shape, torch.arange(gain.numel(), device=gain.device).view(gain.shape)
    is_pair, is_column = present > 0, (present > 0) & (column == positions)
    column = torch.where(is_pair, column, positions).flatten()
    gain = torch.where(is_pair, gain, _ABSENT)

    def per_image(values: Tensor) -> Tensor:
        return torch.zeros(images, dtype=torch.int64, device=gain.device).index_add_(0, image, values)[image]

    # A prior that is nobody's candidate goes wholly to the background, in every round.
    spare = priors - per_image(is_column.sum(1))
    log_supply, log_background = (
        supply.clamp(min=1).float().log(),
        (priors - per_image(supply.long())).clamp(min=1).float().log(),
    )
    potential = torch.zeros_like(log_supply)  # Each object's, less its background's.
    for _ in range(rounds):
        logit = (gain + potential[:, None]).flatten()
        highest = torch.zeros_like(logit).scatter_reduce_(0, column, logit, "amax")
        terms = ((logit - highest[column]).exp() * _UNIT).long()
        total = torch.zeros_like(terms).index_add_(0, column, terms).float() / _UNIT + (-highest).exp()
        background = -(highest + total.log())
        plan = (logit + background[column]).view(shape)
        received = per_image(((background.view(shape).exp() * _UNIT).long() * is_column).sum(1)).float() / _UNIT + spare
        change = log_supply - plan.logsumexp(1) - log_background + received.clamp(min=1 / _UNIT).log()
        potential = torch.where(supply > 0, potential + change, 0)

    own = torch.where(is_column, background.view(shape), _ABSENT).amax(1)
    largest = own.new_full((images,), _ABSENT).scatter_reduce_(0, image, own, "amax")[image]
    share = plan - plan.amax(1, keepdim=True)
    beaten = background[column].view(shape) - torch.where(spare > 0, 0, largest)[:, None] > share
    return share.masked_fill(beaten, torch.nan)
