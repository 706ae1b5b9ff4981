"""Rotated boxes, by matrices."""

import torch
from torch import Tensor


def axes(boxes: Tensor) -> Tensor:
    """[G,2,2]: the rows are the directions of the width and of the height."""
    cos, sin = boxes[:, 4].cos(), boxes[:, 4].sin()
    return torch.stack([cos, sin, -sin, cos], 1).view(-1, 2, 2)


def envelopes(boxes: Tensor) -> Tensor:
    half = (boxes[:, 2:4, None] * axes(boxes).abs()).sum(1) / 2
    return torch.cat([boxes[:, :2] - half, boxes[:, :2] + half], 1)


def contains(boxes: Tensor, sides: Tensor, points: Tensor) -> Tensor:
    """[G,A], with `sides` in place of the boxes' own."""
    return (((points - boxes[:, None, :2]) @ axes(boxes).mT).abs() <= sides[:, None] / 2).all(-1)


def probiou(rows: Tensor, columns: Tensor, eps: float = 1e-7) -> Tensor:
    rows, columns = rows.double(), columns.double()
    first, second = (axes(b).mT @ torch.diag_embed(b[:, 2:4].square() / 12) @ axes(b) for b in (rows, columns))
    both, offset = first[:, None] + second, rows[:, None, :2] - columns[:, :2]
    apart = (offset * torch.linalg.solve(both, offset)).sum(-1) * both.det() / (4 * (both.det() + eps))
    unlike = (both.det() / (4 * (first.det()[:, None] * second.det()).sqrt() + eps) + eps).log() / 2
    return (1 - (1 - (-(apart + unlike).clamp(eps, 100)).exp() + eps).sqrt()).clamp(min=0)
