"""Predictions from a real Ultralytics detection checkpoint."""

from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from detassign.audit.methods import Method, level_strides
from detassign.audit.placing import Integers, Placed
from detassign.datasets.dataset import Dataset
from detassign.datasets.files import exists
from detassign.datasets.findings import quoted
from detassign.pictures.photos import read_padded
from detassign.structures.grid import Grid
from detassign.structures.objects import Objects
from detassign.structures.predictions import Predictions
from detassign.structures.priors import Priors

_LUMA = torch.tensor([0.299, 0.587, 0.114])


class Checkpoint:
    """A network, and for each class of a data set its column of the logits.

    The file is a pickle, so loading it runs whatever code it holds.
    """

    def __init__(self, path: Path, dataset: Dataset) -> None:
        if not exists(path):  # The host would try to download it.
            raise ValueError(f"the weights {path} do not exist")
        absent = [name for name, file in zip(dataset.image_names, dataset.image_paths, strict=True) if file is None]
        if absent:
            raise ValueError(f"weights need the images, and {len(absent)} were not found, such as {absent[0]!r}")
        self.path, self.model = path, _load(path)
        self.strides = tuple(self.model.stride.tolist())
        self.columns = _columns(list(self.model.names.values()), dataset.class_names)

    def fitted(self, method: Method) -> Method:
        """`method` on this network's levels."""
        grid = None if method.grid is None else method.grid((640, 640))
        if grid is None or grid.layout.has_boxes or max(grid.layout.shapes_per_cell) > 1:
            raise ValueError(f"{method.name} does not work on one point a cell, which is what {self.path} predicts for")
        return Method.of(method, grid=Grid(grid.size, self.strides))


class Network:
    """A checkpoint's predictions. All images of a batch must be the same one, so that a large set is never held."""

    def __init__(self, checkpoint: Checkpoint, placed: Placed, one_to_one: bool) -> None:
        self.checkpoint, self._placed = checkpoint, placed
        self._branch = "one2one" if one_to_one else "one2many"
        self._latest: tuple[int, Tensor, Tensor] | None = None

    def __call__(self, priors: Grid | Priors, objects: Objects, images: Integers) -> Predictions:
        assert isinstance(priors, Grid)
        image = int(images[0])
        if self._latest is None or self._latest[0] != image:
            self._latest = image, *self._forward(priors, image)
        return Predictions(*(output.expand(len(images), -1, -1) for output in self._latest[1:]))

    @torch.no_grad()
    def _forward(self, grid: Grid, image: int) -> tuple[Tensor, Tensor]:
        coarsest = max(level_strides(grid))
        if any(side % coarsest for side in grid.size):
            raise ValueError(f"with these weights, imgsz must be a multiple of {coarsest:g}")
        height, width = self._placed.image_sizes[image].tolist()
        pixels = read_padded(self._placed.dataset.image_paths[image], (height, width), grid.size)
        model = self.checkpoint.model
        colours = torch.from_numpy(pixels)[None] / 255
        _, outputs = model(colours if _channels(model) == 3 else torch.einsum("bchw,c->bhw", colours, _LUMA)[:, None])
        outputs = outputs.get(self._branch, outputs)
        if "boxes" not in outputs:
            raise ValueError(f"{self.checkpoint.path} has lost its {self._branch} head; use a checkpoint of training")
        before, after = model.model[-1].dfl(outputs["boxes"]).transpose(1, 2).chunk(2, 2)
        centers, strides = grid.centers(), grid.strides()
        return outputs["scores"].transpose(1, 2), torch.cat([centers - before * strides, centers + after * strides], 2)


def _load(path: Path) -> Any:
    try:
        tasks = import_module("ultralytics.nn.tasks")
    except ImportError as error:
        raise ValueError(f"weights need Ultralytics (pip install ultralytics): {error}") from error
    try:
        model = tasks.load_checkpoint(str(path.resolve()))[0]
    except Exception as error:  # Unpickling can raise anything.
        raise ValueError(f"{path} is not a checkpoint that Ultralytics can load: {error}") from error
    if type(model.model[-1]).__name__ not in ("Detect", "v10Detect"):
        raise ValueError(f"{path} has a {type(model.model[-1]).__name__} head; expected a YOLO detection model")
    if _channels(model) not in (1, 3):
        raise ValueError(f"{path} takes images of {_channels(model)} channels; expected grey or RGB ones")
    return model


def _channels(model: Any) -> int:
    return next(layer.in_channels for layer in model.modules() if isinstance(layer, torch.nn.Conv2d))


def _columns(known: list[str], names: tuple[str, ...]) -> Integers:
    if set(names) <= set(known):
        return np.array([known.index(name) for name in names])
    if len(names) != len(known):
        raise ValueError(
            f"the weights have {len(known)} classes and the data set {len(names)}, and their names do not match"
        )
    # A number is no name, but a place that some tools count from 1.
    if any(name in known and name != own and not name.isdecimal() for name, own in zip(names, known, strict=True)):
        unknown = next(name for name in names if name not in known)
        raise ValueError(
            f"the weights have no class {quoted(unknown)}, and list the others in another order: rename it"
        )
    return np.arange(len(names))
