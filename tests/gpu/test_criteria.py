"""What only a GPU can show of a criterion."""

import pytest
import torch

import detassign as da
from tests.losses.heads import KINDS, assert_same, every_criterion, head_for, mapped, outcome, usual, waits
from tests.support.presets import random_scene_of, scene_of
from tests.support.running import needs_gpu, placed

pytestmark = needs_gpu
WITHOUT_DRAWS = [name for name in KINDS if not isinstance(da.criterion(name).assigner, da.Sampled)]


def on_gpu(outputs):
    return mapped(outputs, lambda tensor: tensor.cuda().requires_grad_())


def total_and_gradients(criterion, scene, outputs):
    total = criterion(scene.priors(), scene.objects(), outputs).total
    return total.detach(), *torch.autograd.grad(total, [tensor for tensor in outputs if tensor is not None])


@every_criterion
def test_a_gpu_agrees_and_is_not_waited_for(name):
    scene, outputs, expected = usual(name)
    scene, outputs, criterion = placed(scene, "triton"), mapped(outputs, torch.Tensor.cuda), da.criterion(name).cuda()
    result = outcome(criterion, scene, outputs, "triton")
    if not isinstance(criterion.assigner, da.Sampled):  # Its draws differ by device.
        assert_same(result, expected)
    outputs = mapped(outputs, torch.Tensor.requires_grad_)
    torch.cuda.set_sync_debug_mode("default" if waits(name) else "error")
    try:
        criterion(scene.priors(), scene.objects(), outputs).total.backward()
    finally:
        torch.cuda.set_sync_debug_mode("default")


@pytest.mark.parametrize("name", WITHOUT_DRAWS)
def test_a_crowded_step_repeats_to_the_last_bit(name):
    scene = random_scene_of(name, (256, 256), [("tiny", 100), ("crowded", 100)])
    criterion, outputs = da.criterion(name).cuda(), on_gpu(head_for(da.criterion(name), scene))
    first, *others = (total_and_gradients(criterion, placed(scene, "triton"), outputs) for _ in range(4))
    for other in others:
        torch.testing.assert_close(other, first, rtol=0, atol=0)


@pytest.mark.parametrize("name", [name for name in WITHOUT_DRAWS if not waits(name)])
def test_a_cuda_graph_replays_both_passes_on_new_objects(name):
    first, second = (placed(scene_of(name, seed), "triton") for seed in (0, 1))
    criterion, outputs, stream = da.criterion(name), on_gpu(usual(name)[1]), torch.cuda.Stream()
    torch.cuda.synchronize()
    with torch.cuda.stream(stream):
        expected = total_and_gradients(criterion, second, outputs)
        total_and_gradients(criterion, first, outputs)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph, stream=stream):
        result = total_and_gradients(criterion, first, outputs)
    for key, tensor in first.tensors().items():
        tensor.copy_(getattr(second, key))
    graph.replay()
    torch.testing.assert_close(result, expected)


@pytest.mark.parametrize("name", ["yolov8", "retinanet"])
def test_inductor_compiles_it_whole(name):
    scene, outputs, expected = usual(name)
    torch.compiler.reset()
    compiled = torch.compile(da.criterion(name), fullgraph=True)
    assert_same(outcome(compiled, placed(scene, "triton"), on_gpu(outputs), "triton"), expected)
