"""From a head's outputs to detections, and from detections to COCO's average precision."""

from collections.abc import Sequence
from typing import Any

import hotcoco
import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import max_pool2d
from torchvision.ops import batched_nms

from detassign.datasets.dataset import Dataset
from detassign.losses.criterion import Criterion
from detassign.losses.outputs import HeadOutputs
from detassign.rules.centernet import CenterNet
from detassign.structures.grid import Grid
from detassign.training.data import Images, joined
from detassign.training.processes import Process

METRICS = ("AP", "AP50", "AP75", "APs", "APm", "APl")  # The first six of COCO's summary.
_CANDIDATES, _DETECTIONS, _LEAST_SCORE, _NMS_IOU = 10_000, 100, 0.001, 0.6


@torch.no_grad()
def score(
    detector: nn.Module, grid: Grid, criterion: Criterion, images: Images, batch: int, process: Process, workers: int
) -> dict[str, float | None]:
    """`METRICS` on the images that are held out for it, in their own pixels."""
    steps = [[(image, None) for image in images.score[at : at + batch]] for at in range(0, len(images.score), batch)]
    found = []
    for samples in images.load(steps, workers):
        with process.autocast():
            outputs = detector(joined(samples, process.device)[0])
        found += detect(criterion, grid, outputs)
    for image, rows in zip(images.score, found, strict=True):
        own, scaled = (
            torch.as_tensor(sizes[image]).flip(0).repeat(2)
            for sizes in (images.dataset.image_sizes, images.placed.image_sizes)
        )
        rows[:, :4] = rows[:, :4].clamp(min=0).minimum(scaled) * (own / scaled)
    return average_precision(images.dataset, dict(zip(images.score, found, strict=True)))


def suppression(criterion: Criterion) -> str:
    """How duplicates are removed."""
    rule = criterion.assigner.core(None)
    if rule.is_one_to_one:
        return "none"
    return "peaks" if isinstance(rule, CenterNet) else "NMS"


def detect(criterion: Criterion, grid: Grid, outputs: HeadOutputs) -> list[Tensor]:
    """For each image, `[D, 6]`: x1, y1, x2, y2, score and class."""
    boxes, scores, kind = (
        criterion.coder.decode(grid, outputs.regression),
        criterion.scores(outputs),
        suppression(criterion),
    )
    if kind == "peaks":
        maps = torch.unflatten(scores.mT, 2, grid.levels[0][:2])
        scores = (maps * (maps == max_pool2d(maps, 3, 1, 1))).flatten(2).mT
    return [best_detections(*image, kind == "NMS") for image in zip(boxes, scores, strict=True)]


def best_detections(boxes: Tensor, scores: Tensor, nms: bool) -> Tensor:
    score, index = scores.flatten().topk(min(_CANDIDATES, scores.numel()))
    score, index = score[score > _LEAST_SCORE], index[score > _LEAST_SCORE]
    boxes, label = boxes[index // scores.shape[1]], index % scores.shape[1]
    rows = torch.cat([boxes, score[:, None], label[:, None]], 1)
    return (rows[batched_nms(boxes, score, label, _NMS_IOU)] if nms else rows)[:_DETECTIONS].cpu()


def ground_truth(dataset: Dataset, images: Sequence[int]) -> dict[str, Any]:
    """As COCO JSON. An ignore region is a crowd of every class."""
    classes, wanted = range(len(dataset.class_names)), set(images)
    rows = list(
        zip(
            *(
                each.tolist()
                for each in (dataset.image, dataset.boxes, dataset.labels, dataset.crowd | dataset.ignored)
            ),
            strict=True,
        )
    )
    for image, box in zip(dataset.ignore_image.tolist(), dataset.ignore_boxes.tolist(), strict=True):
        rows += [(image, box, label, True) for label in classes]
    annotations = [
        {
            "id": number,
            "image_id": image,
            "category_id": label,
            "iscrowd": int(crowd),
            "bbox": [x1, y1, x2 - x1, y2 - y1],
            "area": (x2 - x1) * (y2 - y1),
        }
        for number, (image, (x1, y1, x2, y2), label, crowd) in enumerate(rows, 1)
        if image in wanted
    ]
    sizes = dataset.image_sizes.tolist()
    return {
        "images": [{"id": image, "height": sizes[image][0], "width": sizes[image][1]} for image in images],
        "categories": [{"id": label, "name": str(label)} for label in classes],
        "annotations": annotations,
    }


def as_results(detections: dict[int, Tensor]) -> np.ndarray:
    """COCO's rows of image, x, y, width, height, score and class, from each image's detections in its own pixels."""
    rows = torch.cat([torch.nn.functional.pad(own.double(), (1, 0), value=image) for image, own in detections.items()])
    rows[:, 3:5] -= rows[:, 1:3]
    return rows.numpy()


def average_precision(dataset: Dataset, detections: dict[int, Tensor]) -> dict[str, float | None]:
    """`METRICS`, with None for a size that no object has."""
    truth = hotcoco.COCO(ground_truth(dataset, list(detections)))
    evaluation = hotcoco.COCOeval(truth, truth.load_res(as_results(detections)), "bbox")
    evaluation.evaluate()
    evaluation.accumulate()
    evaluation.summary_lines()  # Computes `stats` without printing.
    return {name: float(value) if value >= 0 else None for name, value in zip(METRICS, evaluation.stats, strict=False)}
