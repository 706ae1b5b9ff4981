"""One batch, as both sides of a comparison receive it."""

from dataclasses import dataclass

from torch import Tensor

from benchmarks.priors import Priors
from benchmarks.workloads import Workload


@dataclass(frozen=True)
class Inputs:
    workload: Workload
    priors: Priors
    outputs: dict[str, Tensor]  # the head's; empty for a rule that reads none

    def to(self, device: str) -> "Inputs":
        outputs = {key: value.to(device) for key, value in self.outputs.items()}
        return Inputs(self.workload.to(device), self.priors.to(device), outputs)
