"""Expectation maximisation of two Gaussians for each row of a table, all rows at once."""

import math

import torch
from torch import Tensor

from detassign.structures.memory import may_wait

_MOST_ROUNDS, _TOLERANCE = 100, 1e-3
_LEAST_COUNT, _LEAST_VARIANCE = 1e-15, 1e-6


def fit_two_gaussians(x: Tensor, present: Tensor) -> Tensor:
    """`[2, N, k]`: the log of each component's weighted density at the samples. The first starts at their minimum.

    Args:
        x: `[N, k]` float64 samples. Those that are absent must be finite too.
        present: `[N, k]` bool. A row without samples gets numbers that mean nothing.
    """
    densities: Tensor = (_fit_as_operator if torch.compiler.is_compiling() else _fit)(x, present)
    return densities


@torch.library.custom_op("detassign::fit_two_gaussians", mutates_args=())
def _fit_as_operator(x: Tensor, present: Tensor) -> Tensor:
    """Opaque to `torch.compile`, which would take minutes over the unrolled rounds."""
    return _fit(x, present).contiguous()


@_fit_as_operator.register_fake
def _shape(x: Tensor, present: Tensor) -> Tensor:
    return x.new_empty((2, *x.shape))


def _fit(x: Tensor, present: Tensor) -> Tensor:
    ends = x.masked_fill(~present, math.inf).amin(1), x.masked_fill(~present, -math.inf).amax(1)
    mean = torch.stack(ends)[..., None].nan_to_num(posinf=0, neginf=0)
    mixture = torch.stack([torch.full_like(mean, 0.5), mean, torch.ones_like(mean)])
    weight, running = present.double(), present.any(1)
    likelihood = x.new_full((len(x),), -math.inf)
    for _ in range(_MOST_ROUNDS):
        if may_wait(x):  # Most rows stop early, and are then left out.
            (rows,) = running.nonzero(as_tuple=True)
            if not len(rows):
                break
            mixture[:, :, rows], latest = _round(mixture[:, :, rows], x[rows], weight[rows])
            latest = likelihood.index_copy(0, rows, latest)
        else:
            improved, latest = _round(mixture, x, weight)
            mixture = torch.where(running[:, None], improved, mixture)
        running, likelihood = running & ((latest - likelihood).abs() >= _TOLERANCE), latest
    return _log_densities(mixture, x)


def _log_densities(mixture: Tensor, x: Tensor) -> Tensor:
    share, mean, variance = mixture.unbind()
    return (x - mean).square_().mul_(-0.5 / variance).add_(share.log() - 0.5 * (2 * math.pi * variance).log())


def _round(mixture: Tensor, x: Tensor, weight: Tensor) -> tuple[Tensor, Tensor]:
    """The next `[3, 2, N, 1]` shares, means and variances, and the mean log-likelihood under the present ones."""
    densities = _log_densities(mixture, x)
    highest = densities.amax(0)
    relative = densities.sub_(highest).clamp_(min=-300).exp_()  # Subnormal results are many times slower.
    total = relative.sum(0)
    likelihood = total.log().add_(highest).mul_(weight).sum(1) / weight.sum(1)

    responsibility = relative.mul_(weight / total)
    count = responsibility.sum(2, keepdim=True) + _LEAST_COUNT
    mean = (responsibility * x).sum(2, keepdim=True) / count
    variance = (x - mean).square_().mul_(responsibility).sum(2, keepdim=True) / count + _LEAST_VARIANCE
    return torch.stack([count / count.sum(0), mean, variance]), likelihood
