"""A head's raw outputs: the generated predictions, with their boxes encoded."""

from dataclasses import replace
from functools import lru_cache

import torch
from torch import Tensor

import detassign as da
from benchmarks import predictions
from benchmarks.predictions import Head
from benchmarks.priors import Priors
from benchmarks.workloads import Workload, turned
from detassign.losses.coders import Coder, DistanceBins
from detassign.losses.outputs import Channels

NOISE = 0.1
LEAST_SHARE = 1e-4  # of a trained bin


@lru_cache(maxsize=len(predictions.STATES))  # for the next criterion with the same head
def generate(
    workload: Workload,
    grid: da.Grid,
    priors: da.Grid | da.Priors,
    head: Head,
    state: str,
    coder: Coder,
    channels: Channels,
) -> da.HeadOutputs:
    """On the CPU, and in the workload's dtype. Boxes are generated about `grid`, and encoded on `priors`."""
    columns = replace(workload, classes=max(channels.logits, 1), dtype=torch.float32)
    predicted = predictions.generate(columns, Priors.of(grid), replace(head, objectness=True), state)
    boxes = turned(predicted["boxes"]) if is_rotated(coder) else predicted["boxes"]
    regression = coder.encode(priors, boxes).nan_to_num_(0, 0, 0)  # where the box is out of its reach
    if isinstance(sides := getattr(coder, "sides", coder), DistanceBins):
        regression = torch.cat([_bin_logits(regression[..., :4], sides.bins, state), regression[..., 4:]], dim=2)
    outputs = predicted["logits"], regression, predicted["objectness"]
    return da.HeadOutputs(
        *(output.to(workload.dtype) if wanted else None for output, wanted in zip(outputs, channels, strict=True))
    )


def is_rotated(coder: Coder) -> bool:
    """Such a coder has another for the sides, and adds an angle."""
    return hasattr(coder, "sides")


def noise(workload: Workload, priors: int, channels: Channels) -> da.HeadOutputs:
    """An untrained head that has no grid, or predicts no boxes."""
    rng, rows = torch.Generator().manual_seed(0), (workload.batch_size, priors)
    logits, regression, objectness = (
        torch.normal(0, NOISE, (*rows, count), generator=rng).to(workload.dtype) if count else None
        for count in channels
    )
    return da.HeadOutputs(logits, regression, None if objectness is None else objectness.squeeze(2))


def _bin_logits(distances: Tensor, bins: int, state: str) -> Tensor:
    """Logits whose softmax has about these means: nearly flat if untrained, and else on the two nearest bins."""
    steps, distances = torch.arange(bins, dtype=torch.float32), distances.clamp(0, bins - 1)[..., None]
    if state == "untrained":
        return ((distances - steps.mean()) / steps.var(correction=0) * (steps - steps.mean())).flatten(2)
    return (distances - steps).abs_().neg_().add_(1).clamp_(min=LEAST_SHARE).log_().flatten(2)
