"""Generated proposals, for the rules of a second stage."""

import math

import torch
from torch import Tensor

from benchmarks.workloads import Workload

COUNT = 2000
NEAR_OBJECTS = 0.3  # the share that are noisy copies of an object
ERROR = 0.2  # of a copy's edges, as a share of the object's side
LEAST_SIDE = 16


def generate(workload: Workload, seed: int = 0) -> Tensor:
    """`[B,COUNT,4]`: the objects' own boxes, which hosts add, then copies of them, then boxes anywhere."""
    rng = torch.Generator().manual_seed(seed)
    extent = torch.tensor(workload.size[::-1], dtype=torch.float32)
    shape = (workload.batch_size, COUNT)

    side = torch.empty(*shape, 1).uniform_(math.log(LEAST_SIDE), math.log(min(workload.size)), generator=rng)
    half = (side + torch.normal(0, 0.3, (*shape, 2), generator=rng)).exp() / 2
    center = torch.rand(*shape, 2, generator=rng) * extent
    corners = torch.stack([center - half, center + half], dim=2)

    for image, boxes in zip(corners, workload.split(workload.boxes), strict=True):
        if len(own := boxes[:COUNT].view(-1, 2, 2)):
            copies = own[torch.randint(len(own), (int(NEAR_OBJECTS * COUNT),), generator=rng)]
            copies += ERROR * copies.diff(dim=1) * torch.randn(copies.shape, generator=rng)
            near = torch.cat([own, copies.sort(dim=1).values])[:COUNT]
            image[: len(near)] = near
    return corners.clamp_(min=0).minimum(extent).flatten(2)
