"""A data set's images as batches. What a step sees depends on the seed alone, and so is the same for every method."""

import hashlib
import math
import multiprocessing
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import DataLoader
from torchvision import tv_tensors
from torchvision.transforms import v2

from detassign.audit.placing import Placed, Scaling, padded
from detassign.datasets.dataset import Dataset
from detassign.datasets.splits import canonical, check_split
from detassign.pictures.photos import GREY, read_padded
from detassign.structures.objects import Objects

_REGION, _HELD_OUT_EVERY = -1, 5
_LEAST_VISIBLE = 0.25  # A box of which augmentation leaves less than this share becomes an ignore region.
_SCALES = (0.8, 1.25)
_AUGMENT = v2.Compose(
    [
        v2.ColorJitter(brightness=0.2, contrast=0.2),
        v2.RandomHorizontalFlip(),
        v2.RandomAffine(0, (0.1, 0.1), _SCALES, interpolation=v2.InterpolationMode.BILINEAR, fill=GREY),
    ]
)


class Sample(NamedTuple):
    pixels: Tensor
    boxes: Tensor
    labels: Tensor
    regions: Tensor


class Images(torch.utils.data.Dataset[Sample]):
    """The images to `train` on and those to `score`, each scaled and set in the top left corner of one `canvas`."""

    def __init__(self, dataset: Dataset, imgsz: int, train_split: str | None, score_split: str | None) -> None:
        self.dataset, self.placed = dataset, Placed(dataset, Scaling(imgsz))
        self.train, self.score, self.splits = _divide(dataset, train_split, score_split)
        for role, images in (("train on", self.train), ("score", self.score)):
            if not np.isin(self.placed.image, images).any():
                raise ValueError(f"{dataset.path} has no objects to {role} ({self.splits})")
            if absent := [image for image in images if dataset.image_paths[image] is None]:
                first = dataset.image_names[absent[0]]
                raise ValueError(
                    f"{dataset.path}: {len(absent)} of the images to {role} are missing, such as {first!r}"
                )
        height, width = padded(self.placed.image_sizes[self.train + self.score].max(0)).tolist()
        self.canvas = height, width

    def fingerprint(self) -> str:
        """Of the annotations and the splits, wherever the files lie."""
        placed = self.placed
        digest = hashlib.sha256(ascii((self.dataset.class_names, self.train, self.score)).encode())
        for values in (
            self.dataset.boxes.numpy(),
            placed.rows,
            placed.labels,
            placed.image,
            self.dataset.ignore_boxes.numpy(),
        ):
            digest.update(values.tobytes())
        return digest.hexdigest()[:16]

    def __getitem__(self, key: tuple[int, int | None]) -> Sample:
        """An image, and the seed of its augmentation, if it has one."""
        (image, seed), placed = key, self.placed
        height, width = placed.image_sizes[image].tolist()
        pixels = torch.from_numpy(read_padded(self.dataset.image_paths[image], (height, width), self.canvas))
        own, regions = (slice(*starts[image : image + 2]) for starts in (placed.starts, placed.region_starts))
        boxes = torch.tensor(np.concatenate([placed.boxes[own], placed.regions[regions]]))
        labels = torch.tensor(np.pad(placed.labels[own], (0, regions.stop - regions.start), constant_values=_REGION))
        if seed is not None:
            with torch.random.fork_rng(devices=[]):
                torch.default_generator.manual_seed(seed)
                pixels, boxes, visible = _augmented(pixels, boxes)
            labels = labels.masked_fill(visible < _LEAST_VISIBLE, _REGION)
        is_object = labels != _REGION
        return Sample(pixels, boxes[is_object], labels[is_object], boxes[~is_object])

    def steps(self, batch: int) -> int:
        return math.ceil(len(self.train) / batch)

    def shuffled(self, batch: int, seed: int, epoch: int) -> list[list[tuple[int, int]]]:
        """The keys of each step. The last is filled up with the first images."""
        chance = np.random.default_rng([seed, epoch])
        order = np.resize(chance.permutation(self.train), self.steps(batch) * batch)
        keys = [(int(image), int(chance.integers(2**31))) for image in order]
        return [keys[first : first + batch] for first in range(0, len(keys), batch)]

    def load(self, steps: Sequence[list[Any]], workers: int) -> Iterable[list[Any]]:
        if workers and multiprocessing.get_start_method() == "forkserver":
            # Or each epoch's workers would import PyTorch again, which takes seconds.
            multiprocessing.set_forkserver_preload(["__main__", __name__])
        # With a generator of its own, the loader leaves the global one alone.
        return DataLoader(
            self, batch_sampler=steps, collate_fn=_as_arrays, num_workers=workers, generator=torch.Generator()
        )


def _as_arrays(samples: list[Sample]) -> list[Any]:
    """Each tensor would take a file descriptor on its way from a worker."""
    return [[field.numpy() for field in sample] for sample in samples]


def joined(samples: Sequence[Sequence[Any]], device: torch.device) -> tuple[Tensor, Objects]:
    pixels, boxes, labels, regions = (
        [torch.as_tensor(each, device=device) for each in field] for field in zip(*samples, strict=True)
    )
    return torch.stack(pixels), Objects.from_list(boxes, labels, ignore_boxes=regions)


def _augmented(pixels: Tensor, boxes: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Also the share of each box that is still in the image."""
    height, width = pixels.shape[1:]
    pixels, whole = _AUGMENT(
        pixels, tv_tensors.BoundingBoxes(boxes, format="XYXY", canvas_size=(height, width), clamping_mode=None)
    )
    whole = whole.as_subclass(Tensor)
    cut = whole.clamp(min=0).minimum(torch.tensor([width, height] * 2))
    area, whole_area = ((each[:, 2:] - each[:, :2]).prod(1) for each in (cut, whole))
    return pixels, cut, area / whole_area.clamp(min=1e-9)


def _divide(dataset: Dataset, train: str | None, score: str | None) -> tuple[list[int], list[int], str]:
    """The images of both roles, and in words how they were chosen."""
    splits = dataset.splits
    # A data.yaml must name a val, so one without any repeats its train.
    is_split = "train" in splits and any(
        not splits[name].equal(splits["train"]) for name in {"val", "test"} & splits.keys()
    )
    if train is None and score is None and not is_split:
        images = range(len(dataset))
        return (
            [n for n in images if n % _HELD_OUT_EVERY],
            list(images[::_HELD_OUT_EVERY]),
            "every fifth image scored, the others trained on",
        )
    train, score = canonical(train or "train"), canonical(score or ("val" if "val" in splits else "test"))
    for name in (train, score):
        check_split(name, splits, dataset.path)
    trained, scored = splits[train].tolist(), splits[score].tolist()
    if shared := set(trained) & set(scored):
        raise ValueError(
            f"{dataset.path}: {len(shared)} images are in both {train} and {score}; "
            "choose others with --train-split and --score-split"
        )
    return trained, scored, f"trained on {train}, scored on {score}"
