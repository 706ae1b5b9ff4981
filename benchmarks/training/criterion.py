"""One row of the loss benchmark: a preset's criterion, its inputs, and the host that it is compared with."""

from dataclasses import dataclass, field, replace

import torch
from torch import nn

import detassign as da
from benchmarks import layouts, proposals
from benchmarks.hosts.base import Host
from benchmarks.peers.base import Peer
from benchmarks.predictions import STATES, Head
from benchmarks.rule import Rule
from benchmarks.rules import MEASURED_AS, RULES
from benchmarks.training import raw_outputs
from benchmarks.training.passes import Batch, Pass
from benchmarks.workloads import Workload, turned

EPOCHS = 100  # for a mix of two heads that changes over training; the middle is timed
POINT_SIDE = 2  # in strides, of an untrained box, where the rule's own row gives none


@dataclass(frozen=True)
class Criterion:
    name: str
    host: type[Host] | None = None
    least_ratios: dict[tuple[str, str], float] = field(default_factory=dict)  # by (device, workload)
    least_adapter_ratios: dict[tuple[str, str], float] = field(default_factory=dict)

    @property
    def rule(self) -> Rule:
        """Its row in the benchmark of assignment, which says how it is called; or else the usual way."""
        row = RULES.get(MEASURED_AS.get(self.name, self.name))
        return replace(row, preset=self.name) if row else Rule(self.name, Peer)

    @property
    def states(self) -> tuple[str, ...]:
        return STATES if da.get(self.name).core(None).reads_predictions else STATES[:1]

    def build(self, workload: Workload) -> nn.Module:
        overrides = self.rule.overrides(workload)
        criterion = da.criterion(self.name, da.get(self.name, **overrides) if overrides else None)
        if hasattr(criterion, "epochs"):
            criterion.epochs = EPOCHS
        return criterion

    def batch(self, workload: Workload, state: str, device: str) -> Batch:
        criterion = self.build(workload)
        coder, channels = criterion.coder, criterion.channels(workload.classes)
        grid = None if self.rule.on_proposals else self.rule.grid(workload)
        if grid is None or channels.regression != coder.channels:
            outputs = raw_outputs.noise(workload, proposals.COUNT if grid is None else len(grid), channels)
        else:
            head = self.rule.head or Head(None if grid.layout.has_boxes else POINT_SIDE)
            priors = self.rule.priors(grid, workload.objects())
            outputs = raw_outputs.generate(workload, grid, priors, head, state, coder, channels)
        if self.name == "yolov1":  # its classes are a cell's, not a box's
            outputs = outputs._replace(logits=outputs.logits[:, :: len(grid.levels[0].shapes)])
        if raw_outputs.is_rotated(coder):
            workload = replace(workload, boxes=turned(workload.boxes))
        return Batch(workload, grid, outputs, self.host.layout if self.host else layouts.ChannelsLast(), device)

    def ours(self, batch: Batch, images: int) -> Pass:
        """The public call, as a training step makes it. A criterion for two heads is given both."""
        criterion, grid = self.build(batch.workload).to(batch.device), batch.grid
        workload, stored = batch.first(images)
        heads = [stored]
        if getattr(criterion, "second_assigner", None) is not None:
            heads.append(batch.first(images)[1])
        rule, source = self.rule, proposals.generate(workload.to("cpu")).to(batch.device) if grid is None else grid
        generator = torch.Generator(batch.device).manual_seed(0)

        def loss() -> torch.Tensor:
            objects = workload.objects()
            priors = rule.priors(source, objects)
            outputs = (batch.layout.outputs(head, grid) for head in heads)
            return criterion(priors, objects, *outputs, generator=generator, epoch=EPOCHS // 2).total

        return Pass(loss, [*(leaf for head in heads for leaf in head.leaves()), *criterion.parameters()])
