"""OTA, with Sinkhorn's iteration on each image's whole matrix of objects by priors."""

import math

import torch
from torch import Tensor
from torch.nn.functional import pad, softplus

import detassign as da
from benchmarks import baselines
from benchmarks.baselines.overlap import iou_matrix
from benchmarks.inputs import Inputs
from benchmarks.peers.base import ImageByImage

RADIUS, TOP_IOUS, IOU_WEIGHT, ALPHA = 2.5, 20, 1.5, 0.25
EPS, ROUNDS = 0.1, 50


class OTA(ImageByImage):
    name = baselines.NAME

    def __init__(self, inputs: Inputs) -> None:
        super().__init__(inputs)
        self.logits, self.predicted = (inputs.outputs[key].float() for key in ("logits", "boxes"))
        self.x, self.y = inputs.priors.centers.T.contiguous()
        self.reach = RADIUS * inputs.priors.strides[:, 0]

    def assign(self, image: int) -> tuple[Tensor, Tensor]:
        candidate = self._candidates(self.boxes[image])
        (kept,) = candidate.any(dim=1).nonzero(as_tuple=True)  # an object without candidates would take any prior
        candidate = candidate[kept]
        overlap = iou_matrix(self.boxes[image][kept], self.predicted[image]) * candidate

        # Costs are relative to the background's, which is the last row.
        logits = self.logits[image].T[self.labels[image][kept]]
        score = logits.sigmoid()
        cost = ALPHA * (1 - score) ** 2 * softplus(-logits) - (1 - ALPHA) * score**2 * softplus(logits)
        cost -= IOU_WEIGHT * overlap.clamp(min=1.2e-7).log()
        gain = pad((-cost / EPS).masked_fill_(~candidate, -math.inf), (0, 0, 0, 1))

        supply = overlap.topk(min(TOP_IOUS, len(self.x))).values.sum(dim=1).floor().clamp(min=1)
        log_supply = torch.cat([supply, len(self.x) - supply.sum(dim=0, keepdim=True)]).log()[:, None]
        potential = torch.zeros_like(log_supply)
        for _ in range(ROUNDS):
            plan = (gain + potential).log_softmax(dim=0)
            potential += log_supply - plan.logsumexp(dim=1, keepdim=True)

        row = (plan - plan.amax(dim=1, keepdim=True)).argmax(dim=0)
        return pad(kept, (0, 1), value=da.BACKGROUND)[row], pad(overlap, (0, 0, 0, 1)).gather(0, row[None])[0]

    def _candidates(self, boxes: Tensor) -> Tensor:
        left, top, right, bottom = boxes.T[:, :, None]
        depth = (self.x - left).minimum(right - self.x).minimum((self.y - top).minimum(bottom - self.y))
        distance = (self.x - (left + right) / 2).abs().maximum((self.y - (top + bottom) / 2).abs())
        return (depth > 0.01) & (distance < self.reach)

    def indices(self, result: list[tuple[Tensor, Tensor]]) -> Tensor:
        return torch.stack([matched for matched, _ in result])
