"""The interpreter runs one program after another, so it cannot show a race. These tests stand in for that."""

import pytest
import torch

import detassign as da
from detassign.backends.batched import batched
from detassign.backends.triton import program
from detassign.backends.triton.launches import group
from detassign.steps import runner
from detassign.structures.batch import Batch
from tests.support.presets import INTERPRETED, result_of, scene_of
from tests.support.running import assert_identical, assign


@pytest.mark.parametrize("name", INTERPRETED)
def test_results_do_not_depend_on_how_the_work_is_cut(name, monkeypatch):
    """A GPU's own block sizes, which give each object a program. A scan that did not wait for another would differ."""
    monkeypatch.setattr(program, "BLOCKS", program.GPU_BLOCKS)
    assert_identical(assign(da.get(name), scene_of(name), "triton"), result_of(name, "numba"))


@pytest.mark.parametrize(("name", "launches"), [("yolov8", 4), ("yolox", 5), ("atss", 2), ("retinanet", 2)])
def test_launches_are_few(name, launches):
    scene = scene_of(name)
    signature = Batch(scene.priors(), scene.objects(), scene.predictions()).signature()
    assert len(group(batched(runner.trace(da.get(name), "recipe", signature).plan).scans)) == launches


@pytest.mark.skipif(torch.cuda.is_available(), reason="the interpreter is off")
def test_cpu_tensors_are_refused_without_the_interpreter(monkeypatch):
    monkeypatch.setattr(program, "INTERPRETED", False)
    with pytest.raises(ValueError, match=r"needs tensors on a CUDA device.*TRITON_INTERPRET"):
        assign(da.get("atss"), scene_of("atss"), "triton")
