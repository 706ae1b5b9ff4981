"""Trains a small detector on generated scenes in plain PyTorch. One string changes the method:

python examples/train_head.py yolov8
"""

import sys

import torch
from torch import nn

import detassign as da

SIZE, CLASSES, IMAGES = (128, 128), 3, 8


def scenes() -> tuple[torch.Tensor, da.Objects]:
    """Two rectangles in each image; a rectangle's class is its colour."""
    corner, side = torch.randint(0, 64, (2 * IMAGES, 2)), torch.randint(24, 64, (2 * IMAGES, 2))
    boxes, labels = torch.cat([corner, corner + side], 1), torch.randint(CLASSES, (2 * IMAGES,))
    image, pixels = torch.arange(IMAGES).repeat_interleave(2), 0.1 * torch.randn(IMAGES, 3, *SIZE)
    for index, label, (x1, y1, x2, y2) in zip(image, labels, boxes, strict=True):
        pixels[index, label, y1:y2, x1:x2] += 1
    return pixels, da.Objects(boxes, labels, image, IMAGES)


class Detector(nn.Module):
    """The grid says where it predicts, and the criterion what."""

    def __init__(self, grid: da.Grid, criterion: da.Criterion, width: int = 32) -> None:
        super().__init__()
        self.levels, self.channels = grid.levels, criterion.channels(CLASSES)
        layers = []
        for depth, (stride, dilation) in enumerate([(2, 1), (2, 1), (2, 1), (1, 2), (1, 4)]):
            convolution = nn.Conv2d(width if depth else 3, width, 3, stride, dilation, dilation)
            layers += [convolution, nn.BatchNorm2d(width), nn.ReLU()]
        self.body = nn.Sequential(*layers)
        self.heads = nn.ModuleList(nn.Conv2d(width, len(own.shapes) * sum(self.channels), 1) for own in self.levels)
        # Scores start low. Distances that pass a ReLU must start above 0.
        start = torch.tensor([-4.0, 1.0, 0.0]).repeat_interleave(torch.tensor(self.channels))
        for head, level in zip(self.heads, self.levels, strict=True):
            head.bias.data = start.repeat(len(level.shapes))

    def forward(self, pixels: torch.Tensor) -> da.HeadOutputs:
        features, rows = self.body(pixels), []
        for head, level in zip(self.heads, self.levels, strict=True):
            maps = head(nn.functional.interpolate(features, (level.rows, level.columns), mode="area"))
            rows.append(maps.permute(0, 2, 3, 1).reshape(len(pixels), -1, sum(self.channels)))
        logits, regression, objectness = torch.cat(rows, 1).split(list(self.channels), 2)
        return da.HeadOutputs(logits, regression, objectness[..., 0] if self.channels.objectness else None)


def train(method: str, steps: int = 200) -> list[float]:
    torch.manual_seed(0)
    grid, criterion = da.default_grid(method, SIZE), da.criterion(method)
    model = Detector(grid, criterion)
    optimizer = torch.optim.AdamW([*model.parameters(), *criterion.parameters()], 3e-3)
    totals = []
    for step in range(steps):
        pixels, objects = scenes()
        losses = criterion(grid, objects, model(pixels))
        optimizer.zero_grad()
        losses.total.backward()
        optimizer.step()
        totals.append(losses.total.item())
        if step % 20 == 0:
            print(f"step {step}:", ", ".join(f"{name} {value.item():.3f}" for name, value in losses.terms.items()))
    return totals


if __name__ == "__main__":
    train(sys.argv[1] if len(sys.argv) > 1 else "yolov8")
