"""One row of the benchmark: a preset, how it is called, and what it is compared with."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import Any

import torch

import detassign as da
from benchmarks import predictions, proposals
from benchmarks.inputs import Inputs
from benchmarks.peers.base import Peer
from benchmarks.predictions import STATES, Head
from benchmarks.priors import Priors
from benchmarks.workloads import Workload, turned

_QUERIES_A_SIDE = 30  # DINO has 900


@dataclass(frozen=True)
class Rule:
    preset: str
    peer: type[Peer]
    least_ratios: dict[tuple[str, str], float] = field(default_factory=dict)  # by (device, workload)
    head: Head | None = None  # None if the rule reads no predictions
    reads: tuple[str, ...] = ("matched",)  # as much of the assignment as the peer computes
    least_memory_ratio: float | None = None
    on_proposals: bool = False
    on_queries: bool = False
    rotated: bool = False
    takes_classes: bool = False  # the preset has parameters for each class
    epoch: int | None = None  # set for the row of a warm-up

    @property
    def name(self) -> str:
        return self.preset if self.epoch is None else f"{self.preset}_warmup"

    @property
    def states(self) -> tuple[str | None, ...]:
        return STATES if self.head else (None,)

    def overrides(self, workload: Workload) -> dict[str, int]:
        return {"num_classes": workload.classes} if self.takes_classes else {}

    def grid(self, workload: Workload) -> da.Grid:
        """Queries predict about reference points that are spread evenly."""
        if self.on_queries:
            strides = [side / _QUERIES_A_SIDE for side in workload.size]
            return da.Grid(workload.size, [strides], level_sizes=[(_QUERIES_A_SIDE,) * 2])
        return da.default_grid(self.preset, workload.size)

    def priors(self, source: da.Grid | torch.Tensor, objects: da.Objects) -> da.Grid | da.Priors:
        """As a step makes them, from its grid or its proposals."""
        if self.on_proposals:
            return da.Priors(source)
        return da.Priors.queries(len(source), objects, source.size) if self.on_queries else source

    def inputs(self, workload: Workload, state: str | None, device: str) -> Inputs:
        """Generate on the CPU and then move, so that every device gets the same numbers."""
        if self.on_proposals:
            priors = Priors.of_proposals(proposals.generate(workload))
        else:
            priors = Priors.of(self.grid(workload))
        outputs = {}
        if self.head and state:
            kept = _kept_outputs(workload, self.grid(workload).levels, self.head)
            outputs = kept[state] = kept.get(state) or predictions.generate(workload, priors, self.head, state)
        return Inputs(workload, priors, outputs).to(device)

    def ours(self, inputs: Inputs) -> Callable[[], dict[str, Any]]:
        """The public call, as a training step makes it. Only the assigner, grid and generator outlive a step."""
        workload, outputs, device = inputs.workload, inputs.outputs, inputs.workload.boxes.device
        if self.rotated:
            workload, outputs = (
                replace(workload, boxes=turned(workload.boxes)),
                outputs | {"boxes": turned(outputs["boxes"])},
            )
        assigner = da.get(self.preset, **self.overrides(workload))
        if isinstance(assigner, torch.nn.Module):
            assigner.to(device)
        grid = None if self.on_proposals else self.grid(workload)
        generator = torch.Generator(device).manual_seed(0)

        def step() -> dict[str, Any]:
            objects = workload.objects()
            priors = self.priors(inputs.priors.boxes if grid is None else grid, objects)
            predicted = da.Predictions(**outputs) if outputs else None
            assignment = assigner(priors, objects, predicted, generator=generator, epoch=self.epoch)
            arguments = {"pairs": (), "heatmap": (workload.classes,), "object_probability": (predicted,)}
            values = {name: getattr(assignment, name) for name in self.reads}
            return {name: value(*arguments[name]) if name in arguments else value for name, value in values.items()}

        return step


@lru_cache(maxsize=1)
def _kept_outputs(workload: Workload, levels: tuple, head: Head) -> dict[str, dict[str, torch.Tensor]]:
    """Predictions by state, for the next rule with the same head. They can take gigabytes, so one set is kept."""
    return {}
