"""The reference detector. The grid says where it predicts, and the criterion what."""

import math
from pathlib import Path
from typing import Any

import timm
import torch
from torch import Tensor, nn
from torch.nn.functional import adaptive_avg_pool2d, interpolate

from detassign import losses
from detassign.losses.criterion import Criterion
from detassign.losses.outputs import HeadOutputs
from detassign.structures.grid import Grid

WIDTH = 64
_STRIDES = (4, 8, 16, 32)
_RARE = math.log(0.01 / 0.99)
_FIRST_REACH = 1.5  # In strides: how far a point's first box reaches to each side.


def load_backbone(name: str, pretrained: bool) -> nn.Module:
    """A timm model that gives a list of feature maps."""
    try:
        source = f"local-dir:{name}" if Path(name).is_dir() else name
        backbone: nn.Module = timm.create_model(source, pretrained=pretrained, features_only=True)
    except Exception as error:  # timm and the hub's client raise many kinds.
        raise ValueError(
            f"cannot load the backbone {name}: {error}. --backbone takes a timm name, or a folder"
        ) from error
    return backbone


class Detector(nn.Module):
    """A backbone, a top-down pyramid, and two towers that all levels share. It takes uint8 images."""

    def __init__(self, backbone: Any, grid: Grid, criterion: Criterion, classes: int, freeze: bool = False) -> None:
        super().__init__()
        self.backbone, self.levels, self.channels, self.freeze = (
            backbone,
            grid.levels,
            criterion.channels(classes),
            freeze,
        )
        backbone.requires_grad_(not freeze)
        config, stages = backbone.pretrained_cfg, backbone.feature_info.get_dicts()
        self.mean, self.std = (
            nn.Buffer(255 * torch.tensor(config[key])[:, None, None], persistent=False) for key in ("mean", "std")
        )
        found = {stage["reduction"]: (index, stage["num_chs"]) for index, stage in enumerate(stages)}
        if not found.keys() >= set(_STRIDES):
            raise ValueError(f"the backbone has maps at strides {list(found)}; the detector needs 4, 8, 16 and 32")

        # All of these are made for every method, so that one seed gives them the same weights.
        laterals = {stride: _block(found[stride][1], 1) for stride in _STRIDES}
        self.trunk, self.class_tower, self.box_tower = (_block(WIDTH, 3) for _ in range(3))
        self.sources = [min(_STRIDES, key=lambda own: abs(math.log(own / max(level.stride)))) for level in grid.levels]
        self.stages = {stride: found[stride][0] for stride in reversed(_STRIDES) if stride >= min(self.sources)}
        self.laterals = nn.ModuleList(laterals[stride] for stride in self.stages)

        # YOLOv1 has one set of class scores for a cell.
        self.per_cell = isinstance(criterion, losses.YOLOv1Loss)
        classes_start, objectness_start = _first_scores(criterion, len(grid) * classes)
        self.gains = nn.Buffer(_gains(criterion), persistent=False)
        self.class_outputs, self.box_outputs = nn.ModuleList(), nn.ModuleList()
        for level, boxes in zip(
            grid.levels, torch.split(_first_boxes(grid, criterion), list(grid.counts)), strict=True
        ):
            shapes = len(level.shapes)
            branch = torch.full((shapes, self.channels.objectness), objectness_start)
            self.box_outputs.append(_output(torch.cat([boxes[:shapes] / self.gains, branch], 1).flatten()))
            columns = max(self.channels.logits, 1) * (1 if self.per_cell else shapes)
            self.class_outputs.append(_output(torch.full((columns,), classes_start)))
        self.to(memory_format=torch.channels_last)

    def train(self, mode: bool = True) -> "Detector":
        super().train(mode)
        self.backbone.train(mode and not self.freeze)
        return self

    def forward(self, pixels: Tensor) -> HeadOutputs:
        maps = self.backbone(((pixels - self.mean) / self.std).contiguous(memory_format=torch.channels_last))
        pyramid: dict[int, Tensor] = {}
        for (stride, stage), lateral in zip(self.stages.items(), self.laterals, strict=True):
            own, above = lateral(maps[stage]), pyramid.get(2 * stride)
            pyramid[stride] = own if above is None else own + interpolate(above, own.shape[2:])

        logits, others, (classes, box, branch) = [], [], self.channels
        for level, source, class_output, box_output in zip(
            self.levels, self.sources, self.class_outputs, self.box_outputs, strict=True
        ):
            features, cells = pyramid[source], (level.rows, level.columns)
            features = self.trunk(features if features.shape[2:] == cells else adaptive_avg_pool2d(features, cells))
            logits.append(_rows(class_output(self.class_tower(features)), max(classes, 1)))
            others.append(_rows(box_output(self.box_tower(features)), box + branch))
        rest = torch.cat(others, 1)
        return HeadOutputs(
            torch.cat(logits, 1) if classes else None, rest[..., :box] * self.gains, rest[..., box] if branch else None
        )


def _block(inputs: int, kernel: int) -> nn.Module:
    return nn.Sequential(
        nn.Conv2d(inputs, WIDTH, kernel, padding="same", bias=False), nn.GroupNorm(8, WIDTH), nn.ReLU()
    )


def _output(bias: Tensor) -> nn.Module:
    convolution = nn.Conv2d(WIDTH, len(bias), 1)
    nn.init.normal_(convolution.weight, std=0.01)
    convolution.bias = nn.Parameter(bias)
    return convolution


def _rows(maps: Tensor, width: int) -> Tensor:
    return maps.permute(0, 2, 3, 1).reshape(len(maps), -1, width)


def _first_scores(criterion: Criterion, entries: int) -> tuple[float, float]:
    """The biases of the classes and of the branch. Whichever learns the background starts low."""
    if isinstance(criterion, losses.YOLOv1Loss):  # Its outputs are the scores themselves.
        return 0.0, 0.0
    if isinstance(criterion, losses.TaskAlignedLoss):
        # Nothing damps its background. From a higher start, every feature would learn only to lower the scores.
        return -math.log(entries), 0.0
    by_objectness = losses.YOLOv2Loss | losses.YOLOv3Loss | losses.YOLOv5Loss | losses.YOLOXLoss
    return (0.0, _RARE) if isinstance(criterion, by_objectness) else (_RARE, 0.0)


def _gains(criterion: Criterion) -> Tensor:
    """What the box outputs are multiplied by. Otherwise a coder with large numbers would just need more steps."""
    coder, channels = criterion.coder, criterion.channels(1).regression
    if isinstance(coder, losses.Deltas):
        return torch.tensor(coder.weights)
    if isinstance(coder, losses.CellOffsets) and coder.size == "linear":
        return torch.tensor([1.0, 1.0, 8.0, 8.0])
    if isinstance(coder, losses.Distances) and coder.activation != "exp":
        return torch.full((channels,), 4 / coder.scale)
    return torch.ones(channels)


def _first_boxes(grid: Grid, criterion: Criterion) -> Tensor:
    """`[A, channels]`: the outputs that mean the anchor, or for a head without anchors, a square about the point."""
    coder, channels = criterion.coder, criterion.channels(1).regression
    if not isinstance(coder, losses.Distances | losses.DistanceBins | losses.CellOffsets):
        return torch.zeros(len(grid), channels)
    if isinstance(coder, losses.DistanceBins):
        return -(torch.arange(coder.bins) - _FIRST_REACH).abs().repeat(len(grid), 4)
    center, reach = grid.centers(), grid.strides() * _FIRST_REACH
    return coder.encode(grid, torch.cat([center - reach, center + reach], 1)[None])[0]
