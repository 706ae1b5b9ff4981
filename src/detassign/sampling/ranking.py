"""The highest losses of each row, where the number to keep is itself a tensor."""

import math

import numpy as np
import torch
from torch import Tensor

from detassign.structures.memory import on_host


def count(mask: Tensor) -> Tensor:
    """`[R]` int64: the true entries in each row of `mask`."""
    if on_host(mask):
        return torch.tensor([np.count_nonzero(row) for row in mask.numpy()], device="cpu")
    return mask.sum(1)


def highest(loss: Tensor, candidates: Tensor, quota: Tensor, bound: int | None = None) -> Tensor:
    """`[R, A]` bool: in each row, the `quota` candidates of highest loss. NaN counts as infinite; the first wins a tie.

    No quota may exceed its row's candidates, or `bound`.
    """
    if loss.shape[1] == 0:
        return candidates
    return _by_partition(loss, candidates, quota) if on_host(loss) else _by_order(loss, candidates, quota, bound)


def _by_order(loss: Tensor, candidates: Tensor, quota: Tensor, bound: int | None) -> Tensor:
    keys = torch.where(candidates, torch.where(loss.isnan(), math.inf, loss), -math.inf)
    ordered = keys.sort(descending=True) if bound is None or bound >= keys.shape[1] else keys.topk(bound)
    least = ordered.values.gather(1, (quota[:, None] - 1).clamp(min=0))
    above, tied = keys > least, candidates & (keys == least)
    return above | (tied & (tied.cumsum(1, dtype=torch.int32) <= (quota - above.sum(1))[:, None]))


def _by_partition(loss: Tensor, candidates: Tensor, quota: Tensor) -> Tensor:
    kept = np.zeros(loss.shape, dtype=bool)
    for row, losses, allowed, wanted in zip(kept, loss.numpy(), candidates.numpy(), quota.tolist(), strict=True):
        if wanted == 0:
            continue
        keys = losses[allowed]
        keys[np.isnan(keys)] = np.inf
        least = np.partition(keys, -wanted)[-wanted]
        chosen = keys > least
        chosen[np.flatnonzero(keys == least)[: wanted - np.count_nonzero(chosen)]] = True
        row[allowed] = chosen
    return torch.from_numpy(kept)
