"""Running a rule on a backend, and comparing results."""

import copy
import os
from typing import NamedTuple

import pytest
import torch
from torch import Tensor

import detassign as da
from tests.support.scenes import CLASSES, Scene, seeded

CPU_BACKENDS = ("reference", "numba")
BACKENDS = (*CPU_BACKENDS, "triton")
# For inputs too large, or too many, for Triton's interpreter.
FAST_BACKENDS = BACKENDS if torch.cuda.is_available() else CPU_BACKENDS
# Each kind of input costs Numba seconds of compiling, and each call costs Triton's interpreter a second. So the tables
# of tests leave out some combinations, unless this variable is set.
EXHAUSTIVE = bool(os.environ.get("DETASSIGN_EXHAUSTIVE"))

every_backend = pytest.mark.parametrize("backend", BACKENDS)
fast_backends = pytest.mark.parametrize("backend", FAST_BACKENDS)
# For small cases that each have a plan of their own. The backends' arithmetic is the same to the last bit.
exact_backends = pytest.mark.parametrize("backend", BACKENDS if EXHAUSTIVE else ("reference", *FAST_BACKENDS[2:]))
needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")


class Result(NamedTuple):
    """What a call returned, on the CPU. A comparison covers the optional parts that both sides have."""

    matched: Tensor
    quality: Tensor
    pairs: Tensor | None = None  # [P,3] image, object and prior
    details: dict[str, Tensor] | None = None  # What a subclass of Assignment adds.

    @classmethod
    def of(cls, assignment: da.Assignment) -> "Result":
        pairs = assignment.pairs()
        pairs = torch.cat([assignment.objects.image[pairs[:, :1]].long(), pairs], 1)
        details = {}
        for name, value in vars(assignment).items():
            if isinstance(value, da.ClassEntries):
                details |= {f"{name}.{field}": part for field, part in value._asdict().items()}
            elif isinstance(value, Tensor) and not name.startswith(("_", "pair_")) and name != "matched":
                details[name] = value
        details = {name: value.detach().cpu() for name, value in details.items()}
        return cls(assignment.matched.cpu(), assignment.quality.cpu(), pairs.cpu(), details)

    @property
    def positive(self) -> Tensor:
        return self.matched >= 0

    def image(self, index: int) -> "Result":
        pairs = None if self.pairs is None else self.pairs[self.pairs[:, 0] == index] * torch.tensor([0, 1, 1])
        return Result(self.matched[index : index + 1], self.quality[index : index + 1], pairs)

    def renumbered(self, objects: Tensor) -> "Result":
        """The result of `scene.take(objects)`, in the numbering of `scene`."""
        matched, pairs = self.matched.clone(), self.pairs
        matched[self.positive] = objects[matched[self.positive].long()].int()
        if pairs is not None:
            pairs = torch.stack([pairs[:, 0], objects[pairs[:, 1]], pairs[:, 2]], 1)
            pairs = pairs[pairs[:, 1].argsort(stable=True)]
        return Result(matched, self.quality, pairs)


def device_of(backend: str) -> str:
    """Without a GPU, Triton's interpreter takes CPU tensors."""
    return "cuda" if backend == "triton" and torch.cuda.is_available() else "cpu"


def placed(scene: Scene, backend: str) -> Scene:
    return scene.map(lambda tensor: tensor.to(device_of(backend)))


def placed_rule(rule, device: torch.device | str):
    """A rule with learned parameters must be on the device of its inputs."""
    return copy.deepcopy(rule).to(device) if isinstance(rule, torch.nn.Module) and str(device) != "cpu" else rule


def call(rule, scene: Scene, backend: str, **options) -> da.Assignment:
    scene = placed(scene, backend)
    with da.backend(backend):
        return placed_rule(rule, scene.boxes.device)(scene.priors(), scene.objects(), scene.predictions(), **options)


def step(rule, scene: Scene) -> Result:
    """What a training step does, on the backend that the device chooses. The result stays on the device."""
    assignment = rule(scene.priors(), scene.objects(), scene.predictions())
    return Result(assignment.matched, assignment.quality)


def assign(rule, scene: Scene, backend: str, **options) -> Result:
    """A rule that samples draws the same each time."""
    assignment = call(rule, scene, backend, **{"generator": seeded(0)} | options)
    da.check()
    return Result.of(assignment)


def assign_in_full(rule, scene: Scene, backend: str) -> Result:
    """`assign`, with the details that an assignment lists, or works out only when asked, as dense tensors."""
    assignment = call(rule, scene, backend, generator=seeded(0))
    result, shape = Result.of(assignment), (*assignment.matched.shape, CLASSES)
    with da.backend(backend):
        if isinstance(assignment, da.HeatmapAssignment):
            result.details["heatmap"] = assignment.heatmap(CLASSES).cpu()
        if isinstance(assignment, da.WeightedBags):
            result.details["negative_weight"] = assignment.negative_weight.dense(shape, fill=1).cpu()
        if isinstance(assignment, da.AnchorBags):
            entries = assignment.object_probability(placed(scene, backend).predictions())
            result.details["object_probability"] = entries.dense(shape).cpu()
    da.check()
    return result


def assert_same_matches(actual: Tensor, expected: Tensor) -> None:
    assert actual.shape == expected.shape
    wrong = (actual != expected).nonzero().tolist()
    lines = [f"image {b}, prior {a}: got {actual[b, a]}, expected {expected[b, a]}" for b, a in wrong[:10]]
    assert not wrong, "\n".join([f"{len(wrong)} priors differ", *lines])


def assert_close(actual: Result, expected: Result, rtol: float = 1e-4, atol: float = 1e-6) -> None:
    """Equal matches and pairs, and the other values equal but for rounding."""
    assert_same_matches(actual.matched, expected.matched)
    torch.testing.assert_close(actual.quality, expected.quality, rtol=rtol, atol=atol)
    if actual.pairs is not None and expected.pairs is not None:
        assert actual.pairs.tolist() == expected.pairs.tolist()
    if actual.details is not None and expected.details is not None:
        for key, wanted in expected.details.items():
            # These two are differences of nearly equal numbers.
            slack = 10 * atol if key.startswith(("negative_weight", "object_probability")) else atol
            torch.testing.assert_close(
                {key: actual.details[key]}, {key: wanted}, rtol=rtol, atol=slack, check_dtype=False
            )


def assert_identical(actual: Result, expected: Result) -> None:
    assert_close(actual, expected, rtol=0, atol=0)
