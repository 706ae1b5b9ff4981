"""On how many priors a peer's result and ours disagree."""

from typing import Any

import torch
from torch import Tensor

import detassign as da
from benchmarks.peers.base import Peer
from benchmarks.workloads import Workload

TOLERANCE = 1e-5


def count_differing(ours: dict[str, Any], peer: Peer, result: Any, workload: Workload, images: int) -> int | None:
    """Compare all that the peer gives, on the first `images`. None if it gives nothing comparable."""
    found = []  # [D,2] each: image, prior
    if (indices := peer.indices(result)) is not None:
        matched = torch.where(indices >= 0, indices + workload.firsts()[:images, None], indices)
        found.append((matched != ours["matched"][:images]).nonzero())
    for name, values in peer.maps(result).items():
        for image in range(images):  # one at a time, as a map of classes can be large
            error = (values[image].float() - _map_of(ours[name], image, values[image].shape).float()).abs_()
            prior = (~(error <= TOLERANCE)).nonzero()[:, 0]
            found.append(torch.stack([torch.full_like(prior, image), prior], dim=1))
    if (pairs := peer.pairs(result)) is not None:
        owner, prior = _unshared(pairs, ours["pairs"][workload.image[ours["pairs"][:, 0]] < images])
        found.append(torch.stack([workload.image[owner], prior], dim=1))
    if not found:
        return None
    image, prior = torch.cat(found).T
    return len((image << 32 | prior).unique())


def _map_of(values: Tensor | da.ClassEntries, image: int, shape: torch.Size) -> Tensor:
    if isinstance(values, Tensor):
        return values[image]
    here = values.image == image
    return values.value.new_zeros(shape).index_put_((values.prior[here], values.label[here]), values.value[here])


def _unshared(first: Tensor, second: Tensor) -> tuple[Tensor, Tensor]:
    """The objects and priors of the pairs that two lists do not hold equally often."""
    owner, prior = torch.cat([first, second]).T
    keys, place = (owner << 32 | prior).unique(return_inverse=True)
    counts = [part.bincount(minlength=len(keys)) for part in place.split([len(first), len(second)])]
    keys = keys[counts[0] != counts[1]]
    return keys >> 32, keys & 0xFFFFFFFF
