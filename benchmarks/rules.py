"""The rows of the benchmark. A new rule needs an entry here, and an adapter in `peers/` if its peer is new."""

from collections.abc import Callable
from dataclasses import dataclass, field

from torch import Tensor

import detassign as da
from benchmarks import predictions
from benchmarks.inputs import Inputs
from benchmarks.peers import mmdet, torchvision, ultralytics, yolox
from benchmarks.peers.base import Peer
from benchmarks.predictions import STATES, Head
from benchmarks.priors import Priors
from benchmarks.workloads import Workload


@dataclass(frozen=True)
class Rule:
    preset: str
    peer: type[Peer]
    head: Head | None = None  # None if the rule reads no predictions
    reads: tuple[str, ...] = ("matched",)  # as much of the assignment as the peer computes
    least_ratios: dict[tuple[str, str], float] = field(default_factory=dict)  # by (device, workload)

    @property
    def states(self) -> tuple[str | None, ...]:
        return STATES if self.head else (None,)

    def inputs(self, workload: Workload, state: str | None, device: str) -> Inputs:
        """Generate on the CPU and then move, so that every device gets the same numbers."""
        priors = Priors.of(da.default_grid(self.preset, workload.size))
        outputs = predictions.generate(workload, priors, self.head, state) if self.head and state else {}
        return Inputs(workload, priors, outputs).to(device)

    def ours(self, inputs: Inputs) -> Callable[[], dict[str, Tensor]]:
        """The public call, as a training step makes it. Only the assigner and the grid outlive a step."""
        workload, outputs = inputs.workload, inputs.outputs
        assigner, grid = da.get(self.preset), da.default_grid(self.preset, workload.size)

        def step() -> dict[str, Tensor]:
            objects = da.Objects(workload.boxes, workload.labels, workload.image, batch_size=workload.batch_size)
            assignment = assigner(grid, objects, da.Predictions(**outputs) if outputs else None)
            return {name: getattr(assignment, name) for name in self.reads}

        return step


def _least(*ratios: float) -> dict[tuple[str, str], float]:
    columns = [("cpu", "small"), ("cpu", "coco"), ("cpu", "drone"), ("cuda", "coco"), ("cuda", "drone")]
    return dict(zip(columns, ratios, strict=True))


_SOFT = ("matched", "quality")
_YOLOV8 = Head(initial_side=15)  # each distance starts at the mean of 16 equally likely bins
_YOLOX = Head(initial_side=1, objectness=True)  # sizes start at exp(0) strides

RULES = {
    rule.preset: rule
    for rule in (
        Rule("yolov8", ultralytics.TaskAligned, _YOLOV8, _SOFT, _least(5, 50, 500, 10, 50)),
        Rule("yolox", yolox.SimOTA, _YOLOX, _SOFT, _least(5, 15, 100, 30, 50)),
        Rule("atss", mmdet.ATSS, least_ratios=_least(3, 20, 200, 30, 50)),
        Rule("retinanet_torchvision", torchvision.RetinaNet, least_ratios=_least(5, 20, 200, 20, 30)),
        Rule("retinanet", mmdet.RetinaNet),
        Rule("simota", mmdet.SimOTA, _YOLOX, _SOFT),
    )
}
