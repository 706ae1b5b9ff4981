"""Random sampling. It draws ranks among the candidates and looks them up, so it needs no random number per prior."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from detassign.rules.base import Rule
from detassign.sampling.quotas import check_assignment, check_quotas, quotas
from detassign.sampling.result import SampledAssignment
from detassign.structures.assignment import BACKGROUND, IGNORED, Assignment
from detassign.structures.batch import Batch
from detassign.structures.layout import MAX_PRIORS
from detassign.structures.memory import on_host

_BLOCK = 128


def sample_randomly(
    assignment: Assignment,
    size: int = 256,
    positive_fraction: float = 0.5,
    max_negatives_per_positive: float | None = None,
    *,
    generator: torch.Generator | None = None,
) -> SampledAssignment:
    """Keeps up to `size` priors of each image, drawn uniformly without replacement.

    Args:
        assignment: What any rule returned.
        size: The most priors to keep.
        positive_fraction: The most positives, as a share of `size`, rounded down. Background priors fill the rest, so
            they make up for a shortage of positives, but never the reverse.
        max_negatives_per_positive: A further limit on the background. An image without positives counts as having one.
        generator: On any device. By default, the global one of the assignment's device. `torch.compile` cannot trace
            any other, and breaks the graph.
    """
    check_assignment(assignment)
    check_quotas(size, positive_fraction, max_negatives_per_positive)
    if generator is not None and not isinstance(generator, torch.Generator):
        raise TypeError(f"generator must be a torch.Generator, not {type(generator).__name__}")
    matched = assignment.matched
    if matched.shape[1] == 0:
        return SampledAssignment(assignment, assignment.positive)
    candidates = _HostIndex(matched) if on_host(matched) else _DeviceIndex(matched)
    quota = quotas(candidates.available, size, positive_fraction, max_negatives_per_positive)
    noise = _noise((*quota.shape, min(size, matched.shape[1])), generator, matched.device)
    return SampledAssignment(assignment, candidates.select(*_distinct_ranks(candidates.available, quota, noise)))


@dataclass(frozen=True)
class Sampled(Rule):
    """A rule, then `sample_randomly` with these settings and the call's `generator`. It returns a `SampledAssignment`.

    >>> import detassign as da
    >>> objects = da.Objects.from_list([torch.tensor([[8.0, 8, 40, 40]])], [torch.tensor([0])])
    >>> Sampled(da.MaxIoU(), 16, 0.25)(da.default_grid("rpn", (64, 64)), objects).num_sampled().tolist()
    [[4, 12]]
    """

    rule: Rule
    size: int = 256
    positive_fraction: float = 0.5
    max_negatives_per_positive: float | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.rule, Rule):
            self._refuse("rule", "a Rule, such as MaxIoU()")
        self._check_count("size", high=MAX_PRIORS)
        self._check_number("positive_fraction", high=1)
        self._check_number("max_negatives_per_positive", optional=True)

    def core(self, epoch: float | None) -> Rule:
        return self.rule.core(epoch)

    def assign(self, batch: Batch, generator: torch.Generator | None, epoch: float | None) -> SampledAssignment:
        assignment = self.rule.assign(batch, generator, epoch)
        return sample_randomly(
            assignment, self.size, self.positive_fraction, self.max_negatives_per_positive, generator=generator
        )


def _noise(shape: tuple[int, ...], generator: torch.Generator | None, device: torch.device) -> Tensor:
    """Whole numbers so large that their remainders are uniform."""
    if generator is None:
        return torch.randint(2**62, shape, device=device)
    noise = torch.randint(2**62, shape, generator=generator, device=generator.device)
    return noise.to(device, non_blocking=device.type == "cuda")


def _distinct_ranks(available: Tensor, quota: Tensor, noise: Tensor) -> tuple[Tensor, Tensor]:
    """A uniform choice of `quota` ranks below `available`, and which of the slots in the last dimension hold one.

    This is Floyd's algorithm with all its steps at once. Step i draws from 0 to `first + i`, and takes that upper end
    if the draw is already taken: by an equal draw, or as the upper end of an earlier step whose own draw was taken.
    """
    step = torch.arange(noise.shape[-1], device=noise.device)
    first = (available - quota)[..., None]
    upper = first + step
    draw = noise % (upper + 1)
    ordered, order = _stable_sort(draw, step)
    repeated = torch.zeros_like(draw, dtype=torch.bool).scatter(-1, order[..., 1:], ordered.diff() == 0)
    depends_on = torch.where(repeated | (draw < first), step, draw - first)
    reach = 1
    while reach < noise.shape[-1]:  # Each pass doubles the length of chain that has been followed.
        depends_on, reach = depends_on.gather(-1, depends_on), reach * 2
    return torch.where(repeated.gather(-1, depends_on), upper, draw), step < quota[..., None]


def _stable_sort(draw: Tensor, step: Tensor) -> tuple[Tensor, Tensor]:
    if not on_host(draw):
        return draw.sort(stable=True)
    packed = torch.from_numpy(np.sort((draw << 32 | step).numpy()))
    return packed >> 32, packed & 0xFFFFFFFF


class _DeviceIndex:
    """Finds an image's nth positive or background prior by running totals over blocks. No shape depends on data."""

    def __init__(self, matched: Tensor) -> None:
        self.priors = matched.shape[1]
        padded = torch.nn.functional.pad(matched, (0, -self.priors % _BLOCK), value=IGNORED)
        self.flags = torch.stack([padded >= 0, padded == BACKGROUND]).reshape(2, matched.shape[0], -1, _BLOCK)
        self.counts = self.flags.sum(3, dtype=torch.uint8)
        self.ends = self.counts.cumsum(2)
        self.available = self.ends[..., -1]

    def select(self, ranks: Tensor, used: Tensor) -> Tensor:
        """`[B, A]` bool, from `[2, B, K]` ranks among the positives and among the background."""
        block = torch.searchsorted(self.ends, ranks, right=True).clamp(max=self.ends.shape[2] - 1)
        within = ranks - (self.ends - self.counts).gather(2, block)
        flags = self.flags.gather(2, block[..., None].expand(-1, -1, -1, _BLOCK))
        prior = block * _BLOCK + (flags.cumsum(3, dtype=torch.uint8) <= within[..., None]).sum(3)
        images = ranks.shape[1]
        starts = torch.arange(images, device=ranks.device)[:, None] * self.priors
        # Unused slots write to one spare entry at the end.
        index = torch.where(used, starts + prior, images * self.priors).flatten()
        return used.new_zeros(images * self.priors + 1).index_fill_(0, index, True)[:-1].view(images, self.priors)


class _HostIndex:
    """The same on a CPU, where it takes one pass to list the few priors that are not background."""

    def __init__(self, matched: Tensor) -> None:
        self.shape, rows = matched.shape, matched.numpy()
        self.others = [np.flatnonzero(row != BACKGROUND) for row in rows]
        self.positives = [others[row[others] >= 0] for row, others in zip(rows, self.others, strict=True)]
        counts = [[len(own) for own in self.positives], [self.shape[1] - len(own) for own in self.others]]
        self.available = torch.tensor(counts, device="cpu")

    def select(self, ranks: Tensor, used: Tensor) -> Tensor:
        sampled, rank, wanted = np.zeros(self.shape, dtype=bool), ranks.numpy(), used.numpy()
        for image, (positives, others) in enumerate(zip(self.positives, self.others, strict=True)):
            sampled[image, positives[rank[0, image][wanted[0, image]]]] = True
            nth = rank[1, image][wanted[1, image]]
            background_before = others - np.arange(len(others))
            sampled[image, nth + background_before.searchsorted(nth, side="right")] = True
        return torch.from_numpy(sampled)
