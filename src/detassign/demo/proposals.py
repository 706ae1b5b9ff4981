"""Stand-in region proposals, for the presets that have no grid."""

import torch

from detassign.proposals import proposal_priors
from detassign.structures.objects import Objects
from detassign.structures.priors import Priors

_PER_OBJECT, _STRAY = 8, 240
_STRAY_SIDES = (12, 200)  # pixels


def stand_in_proposals(objects: Objects, size: tuple[int, int], seed: int = 0) -> Priors:
    """For one image of this (height, width): rough boxes around each object, stray ones, and the objects' own."""
    generator = torch.Generator().manual_seed(seed)
    extent = torch.tensor(size[::-1], dtype=torch.float32)

    corners = objects.boxes.view(-1, 2, 2).repeat(_PER_OBJECT, 1, 1)
    near = corners + (0.18 * corners.diff(dim=1) + 2) * torch.randn(corners.shape, generator=generator)

    place, scale = torch.rand(2, _STRAY, 2, generator=generator)
    least, most = _STRAY_SIDES
    half = least * (most / least) ** scale / 2
    stray = torch.stack([place * extent - half, place * extent + half], 1)

    boxes = torch.cat([near, stray]).sort(1).values.clamp(torch.zeros(2), extent).flatten(1)
    return proposal_priors([boxes], objects, image_size=size)
