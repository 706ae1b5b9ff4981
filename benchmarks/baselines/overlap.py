"""IoU, in as few passes over the pairs as plain PyTorch allows."""

import torch
from torch import Tensor


def iou(first: Tensor, second: Tensor) -> Tensor:
    """Of boxes that broadcast against each other, with x1, y1, x2, y2 on the first axis."""
    width, height = (
        torch.minimum(first[axis + 2], second[axis + 2]).sub_(torch.maximum(first[axis], second[axis])).clamp_(min=0)
        for axis in (0, 1)
    )
    shared = width.mul_(height)
    return shared.div_((_area(first) + _area(second)).sub_(shared).clamp_(min=1e-6))


def iou_matrix(objects: Tensor, boxes: Tensor) -> Tensor:
    """`[N,A]`, of `[N,4]` and `[A,4]` boxes."""
    return iou(objects.T[:, :, None], boxes.T.contiguous()[:, None])


def _area(box: Tensor) -> Tensor:
    return (box[2] - box[0]) * (box[3] - box[1])
