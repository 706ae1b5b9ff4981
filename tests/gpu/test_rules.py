"""What only a GPU can show of a rule: waiting, graphs, streams, late errors and races."""

import pytest
import torch

import detassign as da
from tests.support.presets import (
    ONE_PER_CLASS,
    every_bounded_preset,
    random_scene_of,
    result_of,
    rule_of,
    scene_of,
)
from tests.support.running import Result, assert_identical, assert_same_matches, assign, needs_gpu, placed, step

pytestmark = needs_gpu


@every_bounded_preset
def test_no_host_synchronisation(name):
    scene = placed(scene_of(name), "triton")
    expected = result_of(name, "triton")
    torch.cuda.set_sync_debug_mode("error")
    try:
        result = step(rule_of(name), scene)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert_identical(Result(result.matched.cpu(), result.quality.cpu()), expected)


@every_bounded_preset
def test_cuda_graph_replays_on_new_objects(name):
    rule = rule_of(name)
    first, second = (placed(scene_of(name, seed).replace(valid=torch.arange(5) != seed), "triton") for seed in (0, 1))
    step(rule, first)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        result = step(rule, first)
    for key, tensor in first.tensors().items():
        tensor.copy_(getattr(second, key))
    graph.replay()
    assert_identical(Result(result.matched.cpu(), result.quality.cpu()), assign(rule, second, "triton"))


@pytest.mark.parametrize("name", ONE_PER_CLASS)
def test_thousands_of_objects_give_one_result_and_that_of_a_cpu(name):
    scene = random_scene_of(name, (384, 512), [("tiny", 1500), ("crowded", 200), ("mixed", 60)])
    first = assign(rule_of(name), scene, "triton")
    for _ in range(5):
        assert_identical(assign(rule_of(name), scene, "triton"), first)
    assert_same_matches(first.matched, assign(rule_of(name), scene, "numba").matched)


def test_a_new_grid_can_be_used_on_two_streams():
    rule, scene = da.get("atss"), random_scene_of("atss", (203, 317), [("mixed", 20)])
    expected, scene = assign(rule, scene, "reference"), placed(scene, "triton")
    assign(rule, scene_of("atss"), "triton")
    results = []
    for busy_cycles in (10**9, 0):  # The first stream makes the grid's tables, long after the second asks for them.
        with torch.cuda.stream(torch.cuda.Stream()):
            torch.cuda._sleep(busy_cycles)
            results.append(step(rule, scene))
    torch.cuda.synchronize()
    for result in results:
        assert_same_matches(result.matched.cpu(), expected.matched)


def test_a_wrong_label_is_raised_by_a_later_call():
    rule, good = da.get("yolov8"), placed(scene_of("yolov8"), "triton")
    step(rule, placed(scene_of("yolov8").edit("labels", 3, 99), "triton"))
    torch.cuda.synchronize()
    with pytest.raises(da.LabelError, match=r"object 3: label 99 .*earlier call"):
        step(rule, good)
    step(rule, good)
    da.check()
