"""Running a rule on a backend, and comparing results."""

from typing import NamedTuple

import pytest
import torch
from torch import Tensor

import detassign as da
from tests.support.scenes import Scene

CPU_BACKENDS = ("reference", "numba")
BACKENDS = (*CPU_BACKENDS, "triton")
# For inputs too large, or too many, for Triton's interpreter.
FAST_BACKENDS = BACKENDS if torch.cuda.is_available() else CPU_BACKENDS

every_backend = pytest.mark.parametrize("backend", BACKENDS)
fast_backends = pytest.mark.parametrize("backend", FAST_BACKENDS)
needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")


class Result(NamedTuple):
    matched: Tensor
    quality: Tensor

    @classmethod
    def of(cls, assignment: da.Assignment) -> "Result":
        return cls(assignment.matched.cpu(), assignment.quality.cpu())

    @property
    def positive(self) -> Tensor:
        return self.matched >= 0

    def image(self, index: int) -> "Result":
        return Result(self.matched[index : index + 1], self.quality[index : index + 1])

    def renumbered(self, objects: Tensor) -> "Result":
        """The result of `scene.take(objects)`, in the numbering of `scene`."""
        matched = self.matched.clone()
        matched[self.positive] = objects[matched[self.positive].long()].int()
        return Result(matched, self.quality)


def placed(scene: Scene, backend: str) -> Scene:
    """The scene on the backend's device. Without a GPU, Triton's interpreter takes CPU tensors."""
    device = "cuda" if backend == "triton" and torch.cuda.is_available() else "cpu"
    return scene.map(lambda tensor: tensor.to(device))


def call(rule, scene: Scene, backend: str, **options) -> da.Assignment:
    scene = placed(scene, backend)
    with da.backend(backend):
        return rule(scene.priors(), scene.objects(), scene.predictions(), **options)


def assign(rule, scene: Scene, backend: str, **options) -> Result:
    assignment = call(rule, scene, backend, **options)
    da.check()
    return Result.of(assignment)


def assert_same_matches(actual: Tensor, expected: Tensor) -> None:
    assert actual.shape == expected.shape
    wrong = (actual != expected).nonzero().tolist()
    lines = [f"image {b}, prior {a}: got {actual[b, a]}, expected {expected[b, a]}" for b, a in wrong[:10]]
    assert not wrong, "\n".join([f"{len(wrong)} priors differ", *lines])


def assert_close(actual: Result, expected: Result) -> None:
    """Equal matches, and qualities equal but for rounding."""
    assert_same_matches(actual.matched, expected.matched)
    torch.testing.assert_close(actual.quality, expected.quality, rtol=1e-4, atol=1e-6)


def assert_identical(actual: Result, expected: Result) -> None:
    assert_same_matches(actual.matched, expected.matched)
    torch.testing.assert_close(actual.quality, expected.quality, rtol=0, atol=0)
