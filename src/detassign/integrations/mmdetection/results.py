"""One image's matches as the `AssignResult` that a head reads."""

import torch
from mmdet.models.task_modules.assigners import AssignResult
from mmdet.structures.bbox import get_box_tensor
from torch import Tensor

from detassign.formulas.boxes import Box, iou
from detassign.integrations.mmdetection.calls import Call

_PAIRS_AT_ONCE = 2**20


class Result(AssignResult):  # type: ignore[misc]
    """`max_overlaps` is computed when it is read, since few heads and samplers read it.

    Where the head gives predictions it is each positive's IoU with its object, which is a soft target. Elsewhere it is
    each prior's highest IoU.
    """

    def __init__(self, call: Call, matched: Tensor) -> None:
        self._call, self._boxes = call, get_box_tensor(call.instances.bboxes).float()
        self._rows = (matched.long() + 1).clamp(min=0)
        self._added = 0
        labels = self._of_objects(call.instances.labels.long(), -1)
        super().__init__(len(self._boxes), matched.long() + 1, None, labels)
        if call.exponents is not None and call.scores is not None:
            alpha, beta = call.exponents
            score = call.scores.detach().gather(1, labels.clamp(min=0)[:, None])[:, 0].float()
            self.assign_metrics = torch.where(labels >= 0, score**alpha * self.max_overlaps**beta, 0)

    def list_pairs(self, pairs: Tensor, decoded: Tensor) -> None:
        """What YOLOF's box loss reads."""
        self.set_extra_property("pos_idx", torch.ones_like(pairs[:, 0], dtype=torch.bool))
        self.set_extra_property("pos_predicted_boxes", decoded[pairs[:, 1]])
        self.set_extra_property("target_boxes", self._boxes[pairs[:, 0]])

    def _of_objects(self, values: Tensor, fill: int) -> Tensor:
        return torch.cat([values.new_full((1, *values.shape[1:]), fill), values])[self._rows]

    @property
    def max_overlaps(self) -> Tensor:
        if self._overlaps is None:
            predicted = self._call.predicted
            if predicted is None:
                own = _highest_iou(self._call.anchors.float(), self._boxes)
            else:
                own = torch.where(self._rows > 0, _iou(predicted.float(), self._of_objects(self._boxes, 0)), 0)
            self._overlaps: Tensor | None = torch.cat([own.new_ones(self._added), own])
        assert self._overlaps is not None
        return self._overlaps

    @max_overlaps.setter
    def max_overlaps(self, overlaps: Tensor | None) -> None:
        self._overlaps = overlaps

    def add_gt_(self, gt_labels: Tensor) -> None:
        """Puts the objects before the priors, as samplers of proposals do."""
        own = torch.arange(1, len(gt_labels) + 1, device=gt_labels.device)
        self.gt_inds: Tensor = torch.cat([own, self.gt_inds])
        self.labels: Tensor = torch.cat([gt_labels, self.labels])
        self._added, self._overlaps = self._added + len(gt_labels), None


def _iou(a: Tensor, b: Tensor) -> Tensor:
    overlap: Tensor = iou(Box(*a.unbind(-1)), Box(*b.unbind(-1)))
    return overlap


def _highest_iou(priors: Tensor, boxes: Tensor) -> Tensor:
    if not len(boxes):
        return priors.new_zeros(len(priors))
    parts = torch.split(priors, _PAIRS_AT_ONCE // len(boxes) + 1)
    return torch.cat([_iou(part[:, None], boxes).amax(1) for part in parts])
