"""MMYOLO's assigners for YOLOv6 and YOLOv7, with the settings of its own configs. Each takes the whole batch."""

from importlib import import_module
from types import ModuleType
from unittest import mock

import torch
from torch import Tensor

import detassign as da
from benchmarks.inputs import Inputs
from benchmarks.peers.base import Padded, Peer, find_rows
from benchmarks.peers.mmdet import mock_extension
from benchmarks.peers.yolov5 import normalised_targets, prior_index, shapes_in_cells


def _import(module: str) -> ModuleType:
    mock_extension()
    import_module("mmdet.models")
    # It refuses mmcv 2.1, though its assigners use none of mmcv.
    with mock.patch("mmcv.__version__", "2.0.1"):
        return import_module(f"mmyolo.models.task_modules.assigners.{module}")


class _YOLOv6(Padded):
    """Like Ultralytics', these end by spelling out labels, boxes and scores, and are timed with that."""

    name = "MMYOLO"

    def __init__(self, inputs: Inputs) -> None:
        super().__init__(inputs)
        self.workload = inputs.workload
        self.points = torch.cat([inputs.priors.centers, inputs.priors.strides], dim=1)
        self.boxes = inputs.outputs["boxes"].float()

    def indices(self, result: dict[str, Tensor]) -> Tensor:
        foreground = result["fg_mask_pre_prior"]
        indices = torch.full_like(foreground, da.BACKGROUND, dtype=torch.long)
        objects = torch.cat([self.workload.boxes, self.workload.labels[:, None]], 1)  # a box may have two labels
        assigned = torch.cat([result["assigned_bboxes"], result["assigned_labels"][..., None]], 2)
        for image, own in enumerate(self.workload.split(objects)[: len(indices)]):
            indices[image, foreground[image]] = find_rows(assigned[image, foreground[image]], own)
        return indices


class YOLOv6(_YOLOv6):
    def __init__(self, inputs: Inputs) -> None:
        super().__init__(inputs)
        assigner = _import("batch_task_aligned_assigner").BatchTaskAlignedAssigner
        self.assigner = assigner(inputs.workload.classes, topk=13, alpha=1, beta=6)
        self.scores = inputs.outputs["logits"].float().sigmoid()

    def assign(self, images: slice) -> dict[str, Tensor]:
        return self.assigner(self.boxes[images], self.scores[images], self.points, *self.objects(images))


class YOLOv6WarmUp(_YOLOv6):
    def __init__(self, inputs: Inputs) -> None:
        super().__init__(inputs)
        self.assigner = _import("batch_atss_assigner").BatchATSSAssigner(inputs.workload.classes, topk=9)
        self.level_counts = inputs.priors.level_counts

    def assign(self, images: slice) -> dict[str, Tensor]:
        return self.assigner(self.boxes[images], self.points, self.level_counts, *self.objects(images))


class YOLOv7(Peer):
    """It decodes the head's raw outputs itself, so those are worked back from the predicted boxes."""

    name = "MMYOLO"
    iou_topk, reach = 10, 0.5

    def __init__(self, inputs: Inputs) -> None:
        workload, self.priors = inputs.workload, inputs.priors
        shapes = shapes_in_cells(self.priors)
        count = shapes.shape[1]
        strides = self.priors.strides[:, 0].unique().tolist()
        assigner = _import("batch_yolov7_assigner").BatchYOLOv7Assigner
        self.assigner = assigner(workload.classes, count, strides, candidate_topk=self.iou_topk)

        self.targets = normalised_targets(workload, workload.labels)
        per_shape = torch.stack([torch.nn.functional.pad(self.targets, (0, 1), value=n) for n in range(count)])
        neighbours = shapes.new_tensor([(0, 0), (1, 0), (0, 1), (-1, 0), (0, -1)])[:, None]
        self.arguments = (self._raw_outputs(inputs), per_shape, workload.size, shapes, neighbours, self.reach)

    def _raw_outputs(self, inputs: Inputs) -> list[Tensor]:
        """`[B, shapes, rows, columns, 5 + C]` for each level."""
        priors = self.priors
        logits, boxes, objectness = (inputs.outputs[key].float() for key in ("logits", "boxes", "objectness"))
        shift = ((boxes[..., :2] + boxes[..., 2:]) / 2 - priors.centers) / priors.strides
        growth = (boxes[..., 2:] - boxes[..., :2]) / priors.sizes
        raw = torch.cat([((shift + 1) / 2).logit(1e-6), (growth.sqrt() / 2).logit(1e-6), objectness[..., None]], dim=2)
        levels = torch.cat([raw, logits], dim=2).split(priors.level_counts, dim=1)
        return [
            x.unflatten(1, level).movedim(3, 1).contiguous() for x, level in zip(levels, priors.levels, strict=True)
        ]

    def __call__(self) -> dict[str, list[Tensor]]:
        return self.assigner(*self.arguments)

    def pairs(self, result: dict[str, list[Tensor]]) -> Tensor:
        pairs = []
        levels = zip(result["mlvl_positive_infos"], result["mlvl_targets_normed"], strict=True)
        for level, (places, targets) in enumerate(levels):
            if len(places):
                _, shape, column, row = places.long().T
                prior = prior_index(self.priors, level, row, column, shape)
                pairs.append(torch.stack([find_rows(targets[:, :6], self.targets), prior], dim=1))
        return torch.cat(pairs) if pairs else self.targets.new_empty((0, 2), dtype=torch.long)


class YOLOv7Aux(YOLOv7):
    iou_topk, reach = 20, 1.0
