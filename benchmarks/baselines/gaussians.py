"""NWD and RFLA, on each image's whole matrix of objects by anchors."""

import torch
from torch import Tensor

import detassign as da
from benchmarks import baselines
from benchmarks.inputs import Inputs
from benchmarks.peers.base import ImageByImage

CONSTANT, POSITIVE, NEGATIVE = 12.8, 0.7, 0.3
TOPK, SHRINK, MOST_DIVERGENCE = 3, 0.9, 1 / 0.8 - 1


def _centers_and_sizes(boxes: Tensor) -> Tensor:
    return torch.cat([(boxes[:, :2] + boxes[:, 2:]) / 2, boxes[:, 2:] - boxes[:, :2]], dim=1).T.contiguous()


def _claim(matched: Tensor, claims: Tensor) -> Tensor:
    """The last object wins."""
    owner, prior = claims.nonzero(as_tuple=True)
    return matched.scatter_reduce_(0, prior, owner, "amax", include_self=False)


class _Gaussians(ImageByImage):
    name = baselines.NAME

    def __init__(self, inputs: Inputs) -> None:
        super().__init__(inputs)
        self.anchors = _centers_and_sizes(inputs.priors.boxes)

    def assign(self, image: int) -> Tensor:
        if not len(self.boxes[image]):
            return torch.full_like(self.anchors[0], da.BACKGROUND, dtype=torch.long)
        return self._match(_centers_and_sizes(self.boxes[image])[:, :, None])

    def _match(self, objects: Tensor) -> Tensor:
        raise NotImplementedError

    def indices(self, result: list[Tensor]) -> Tensor:
        return torch.stack(result)


class NWD(_Gaussians):
    def _match(self, objects: Tensor) -> Tensor:
        x, y, width, height = ((ours - theirs).square_() for ours, theirs in zip(self.anchors, objects, strict=True))
        similarity = x.add_(y).add_(width.add_(height), alpha=0.25).add_(1e-6).sqrt_().div_(-CONSTANT)
        similarity = similarity.clamp_(min=-80).exp_()  # subnormal results are slow
        value, owner = similarity.max(dim=0)
        matched = torch.where(value >= POSITIVE, owner, torch.where(value < NEGATIVE, da.BACKGROUND, da.IGNORED))
        return _claim(matched, similarity >= similarity.amax(dim=1, keepdim=True).clamp(min=NEGATIVE))


class RFLA(_Gaussians):
    def _match(self, objects: Tensor) -> Tensor:
        first, second = (self._divergence(objects, scale) for scale in (1, SHRINK))
        matched = torch.where(second.amin(dim=0) > MOST_DIVERGENCE, da.BACKGROUND, da.IGNORED)
        matched = _claim(matched, second <= second.amin(dim=1, keepdim=True))
        return _claim(matched, first <= first.topk(TOPK, largest=False).values[:, -1:])

    def _divergence(self, objects: Tensor, scale: float) -> Tensor:
        own, other = self.anchors[2:] * scale + 1e-6, objects[2:] + 1e-6
        x, y = (
            (self.anchors[axis] - objects[axis]).square_().mul_(4).add_(own[axis] ** 2).div_(2 * other[axis] ** 2)
            for axis in (0, 1)
        )
        return x.add_(y).add_(other.prod(dim=0).log() - 1).sub_(own.prod(dim=0).log())
