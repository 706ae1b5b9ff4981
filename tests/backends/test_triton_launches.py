"""The interpreter runs one program after another, so it cannot show a race. These tests stand in for that."""

import pytest
import torch

import detassign as da
from detassign.backends.batched import batched
from detassign.backends.plan import OBJECT, PRIOR, TRUE, ZERO, Argument, Scan, Slots, Write
from detassign.backends.triton import program, source
from detassign.backends.triton.launches import group
from detassign.formulas.expression import constant
from detassign.steps import runner
from detassign.structures.batch import Batch
from tests.support.presets import (
    ONE_PER_CLASS,
    rule_of,
    scene_of,
)
from tests.support.running import assert_identical, assign


@pytest.mark.parametrize("name", ONE_PER_CLASS)
def test_results_do_not_depend_on_how_the_work_is_cut(name, monkeypatch):
    """Each object has a program, as on a GPU, and each image two. A scan that did not wait for another would differ."""
    half = 1 << (len(scene_of(name).grid) - 1).bit_length() - 1
    monkeypatch.setattr(program, "BLOCKS", program.BLOCKS._replace(priors=half, programs=1024))
    rule = da.get(name, sinkhorn_iterations=3) if name == "ota" else rule_of(name)  # Its rounds are all one plan.
    assert_identical(assign(rule, scene_of(name), "triton"), assign(rule, scene_of(name), "numba"))


ROWS, LISTS = Argument("rows", torch.int64, 2), Argument("lists", torch.int64, 1)
OWN_ROW, OTHER_ROW, OWN_LIST = ROWS[OBJECT, 0], ROWS[PRIOR, 0], LISTS[Argument("starts", torch.int64, 1)[OBJECT]]


@pytest.mark.parametrize(
    ("first", "second", "launches"),
    [
        (Write.of("set", OWN_ROW, 1), Write.of("push", OWN_LIST, OWN_ROW), 1),
        (Write.of("set", OWN_ROW, 1), Write.of("push", OWN_LIST, OTHER_ROW), 2),
        (Write.of("push", OWN_LIST, 1), Write.of("push", OWN_LIST, 2), 1),
        (Write.of("push", OWN_LIST, 1), Write.of("set", OWN_ROW, OWN_LIST), 2),
        (Write.of("push", OWN_LIST, OTHER_ROW), Write.of("set", OWN_ROW, 1), 2),
    ],
    ids=["own output", "another's output", "two pushes", "a list's length", "writing what another read"],
)
def test_a_scan_waits_for_what_another_program_may_touch(first, second, launches):
    assert len(group([Scan(Slots(constant(1), TRUE, ZERO), (write,)) for write in (first, second)])) == launches


@pytest.mark.parametrize(("name", "launches"), [("yolov8", 4), ("yolox", 5), ("atss", 2), ("retinanet", 2)])
def test_launches_are_few(name, launches):
    scene = scene_of(name)
    signature = Batch(scene.priors(), scene.objects(), scene.predictions()).signature()
    assert len(group(batched(runner.trace(rule_of(name), "recipe", signature).plan).scans)) == launches


@pytest.mark.skipif(torch.cuda.is_available(), reason="the interpreter is off")
def test_cpu_tensors_are_refused_without_the_interpreter(monkeypatch):
    monkeypatch.setattr(program, "INTERPRETED", False)
    with pytest.raises(ValueError, match=r"needs tensors on a CUDA device.*TRITON_INTERPRET"):
        assign(da.get("atss"), scene_of("atss"), "triton")


def test_the_loops_around_a_gpus_loads_and_stores_change_nothing(monkeypatch):
    monkeypatch.setattr(source, "_ACCESS", "kernels")
    monkeypatch.setitem(source._FOLDS, "set", source._FOLDS["set"].replace("tl.store", "kernels.store"))
    rule = da.get("atss", topk=8)  # No other test has its kernels.
    assert_identical(assign(rule, scene_of("atss"), "triton"), assign(rule, scene_of("atss"), "numba"))
