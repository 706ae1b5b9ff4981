"""Expectation maximisation of two Gaussians for each row of a table, all rows at once."""

import math

import torch
from torch import Tensor

from detassign.backends.rounds import repeat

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
    start = torch.full_like(mean, 0.5), mean, torch.ones_like(mean), torch.full_like(mean[:1], -math.inf)
    *mixture, _ = repeat(_round, (x[None], present.double()[None]), start, present.any(1), _MOST_ROUNDS)
    return _log_densities(x, *mixture)


def _log_densities(x: Tensor, share: Tensor, mean: Tensor, variance: Tensor) -> Tensor:
    return (x - mean).square_().mul_(-0.5 / variance).add_(share.log() - 0.5 * (2 * math.pi * variance).log())


def _round(
    x: Tensor, weight: Tensor, share: Tensor, mean: Tensor, variance: Tensor, earlier: Tensor
) -> tuple[Tensor, ...]:
    """The axes are components, rows and samples. `earlier` is the last round's mean log-likelihood."""
    densities = _log_densities(x, share, mean, variance)
    highest = densities.amax(0, True)
    relative = densities.sub_(highest).clamp_min_(-300.0).exp_()  # Subnormal results are many times slower.
    total = relative.sum(0, True)
    likelihood = total.log().add_(highest).mul_(weight).sum(2, True) / weight.sum(2, True)

    responsibility = relative.mul_(weight / total)
    count = responsibility.sum(2, True) + _LEAST_COUNT
    mean = (responsibility * x).sum(2, True) / count
    variance = (x - mean).square_().mul_(responsibility).sum(2, True) / count + _LEAST_VARIANCE
    return (likelihood - earlier).abs() >= _TOLERANCE, count / count.sum(0, True), mean, variance, likelihood
