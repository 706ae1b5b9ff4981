"""Raw outputs for any criterion, and one step of it."""

from functools import cache
from typing import NamedTuple

import pytest
import torch
from torch import Tensor

import detassign as da
from tests.support.presets import scene_of
from tests.support.scenes import CLASSES, Scene, seeded


def _distinct(key) -> list[str]:
    return list({key(da.criterion(name)): name for name in reversed(da.list_methods())}.values())[::-1]


CRITERIA = _distinct(repr)
# One for each way through the code: a kind of criterion, with a kind of rule.
KINDS = _distinct(lambda criterion: (type(criterion), type(criterion.assigner.core(None)), type(criterion.coder)))
every_criterion = pytest.mark.parametrize("name", CRITERIA)
every_kind = pytest.mark.parametrize("name", KINDS)


class Outcome(NamedTuple):
    terms: dict[str, Tensor]
    gradients: list[Tensor]

    def is_finite(self) -> bool:
        return all(bool(value.isfinite().all()) for value in (*self.terms.values(), *self.gradients))


def head_for(criterion: da.Criterion, scene: Scene, seed: int = 0) -> da.HeadOutputs:
    """Boxes of a few strides, near their priors, and low scores."""
    generator, priors, channels = seeded(seed), scene.priors(), criterion.channels(CLASSES)
    rows = scene.batch_size, len(priors)

    def noise(*shape):
        return torch.randn(*shape, generator=generator)

    regression = 0.2 * noise(*rows, channels.regression)
    coder = criterion.coder
    if isinstance(coder, da.losses.Distances | da.losses.CellOffsets):
        center = scene.grid.centers().expand(rows[0], -1, -1)
        regression += coder.encode(priors, torch.cat([center - 16, center + 16], 2))
    elif isinstance(coder, da.losses.DistanceBins):
        regression -= 0.4 * torch.arange(coder.bins).repeat(4)
    elif isinstance(coder, da.losses.Rotated):
        regression[..., :-1] -= 0.4 * torch.arange(coder.sides.bins).repeat(4)
    elif isinstance(coder, da.losses.Corners) and channels.regression == 4:
        regression = regression + scene.predicted_boxes
    cells = len(priors) // priors.layout.shapes_per_cell[0] if isinstance(criterion, da.losses.YOLOv1Loss) else rows[1]
    logits = noise(rows[0], cells, channels.logits) - 2 if channels.logits else None
    return da.HeadOutputs(logits, regression, noise(*rows) - 1 if channels.objectness else None)


def mapped(outputs: da.HeadOutputs, change) -> da.HeadOutputs:
    return da.HeadOutputs(*(None if tensor is None else change(tensor) for tensor in outputs))


def outcome(criterion, scene: Scene, outputs: da.HeadOutputs, backend: str = "numba", **options) -> Outcome:
    outputs = mapped(outputs, lambda tensor: tensor.detach().requires_grad_())
    torch.manual_seed(0)
    with da.backend(backend):
        result = criterion(scene.priors(), scene.objects(), outputs, **options)
    torch.testing.assert_close(result.total, sum(result.terms.values()), equal_nan=True)
    # No output may be left out of the graph, or `grad` raises.
    inputs = [tensor for tensor in (*outputs, *criterion.parameters()) if tensor is not None]
    return Outcome(
        {name: term.detach() for name, term in result.terms.items()}, list(torch.autograd.grad(result.total, inputs))
    )


@cache
def usual(name: str) -> tuple[Scene, da.HeadOutputs, Outcome]:
    """Shared between tests: do not modify them."""
    scene = scene_of(name)
    outputs = head_for(da.criterion(name), scene)
    return scene, outputs, outcome(da.criterion(name), scene, outputs)


def assert_same(actual: Outcome, expected: Outcome, rtol: float = 1e-4) -> None:
    torch.testing.assert_close(
        actual.terms, expected.terms, rtol=1e-4, atol=1e-6, check_dtype=False, check_device=False
    )
    for got, wanted in zip(actual.gradients, expected.gradients, strict=True):
        atol = 1e-7 + 1e-5 * float(wanted.abs().max())
        torch.testing.assert_close(got, wanted, rtol=rtol, atol=atol, check_dtype=False, check_device=False)


WAITING = da.losses.AutoAssignLoss | da.losses.FreeAnchorLoss | da.losses.CenterNetLoss


def waits(name: str) -> bool:
    criterion = da.criterion(name)
    return isinstance(criterion, WAITING) or name == "hungarian"
