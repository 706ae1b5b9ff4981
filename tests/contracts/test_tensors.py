"""Dtypes, layouts in memory and autograd, for every preset."""

import math

import pytest
import torch
from torch import Tensor

from tests.support.presets import (
    presets_on,
    result_of,
    rule_of,
    scene_of,
)
from tests.support.running import (
    BACKENDS,
    assert_close,
    assert_identical,
    assign,
    assign_in_full,
    call,
    placed,
)
from tests.support.scenes import Scene

INPUTS = ("boxes", "logits", "predicted_boxes", "objectness", "ignore_boxes")


def full_scene(name: str) -> Scene:
    """Has every optional input of `Objects`."""
    scene = scene_of(name).with_regions([[50, 2, 126, 70], [2, 2, 62, 90]], image=[2, 0])
    return scene.replace(valid=torch.arange(5) != 1, image_sizes=torch.tensor([[96, 128], [60, 70], [96, 120]]))


def in_float32(scene: Scene) -> Scene:
    return scene.map(lambda tensor: tensor.float() if tensor.is_floating_point() else tensor)


def scattered(tensor: Tensor) -> Tensor:
    """The same values with the axes reversed in memory, gaps between them, and an offset."""
    axes = list(range(tensor.ndim))[::-1]
    storage = tensor.new_full([2 * side + 1 for side in tensor.shape[::-1]], 77)
    return storage[(slice(1, None, 2),) * tensor.ndim].permute(axes).copy_(tensor)


@presets_on("reference", each_class=["numba", "triton"])
def test_everything_awkward_at_once(name, backend):
    """Mixed dtypes, strides, masks, regions, useless boxes and NaNs in one call, which is compiled only once."""
    useless = [[60, 44, 60, 44], [900, 900, 950, 950], [50, 50, 53, 53], [math.nan] * 4]
    scene = full_scene(name).append(useless, image=[0, 1, 2, 99], labels=[0, 1, 2, -1])
    scene = scene.replace(valid=torch.tensor([1, 0, 1, 1, 1, 1, 1, 1, 0]).bool(), labels=scene.labels.int())
    scene = scene.take(torch.tensor([3, 8, 0, 5, 1, 7, 4, 2, 6]))
    for start, (key, value) in enumerate(zip(INPUTS[1:4], (math.nan, math.inf, -math.inf), strict=True)):
        scene = scene.edit(key, (0, slice(start, None, 7)), value)
    dtypes = (torch.float64, torch.bfloat16, torch.float16, torch.float64, torch.float16)
    scene = scene.replace(**{key: getattr(scene, key).to(dtype) for key, dtype in zip(INPUTS, dtypes, strict=True)})
    expected = assign_in_full(rule_of(name), in_float32(scene), "reference")
    assert expected.positive.any()
    assert all(value.isfinite().all() for value in (expected.quality, *expected.details.values()))

    given = placed(scene, backend).map(scattered)
    assert_close(assign_in_full(rule_of(name), given, backend), expected)
    torch.testing.assert_close(given.tensors(), scene.tensors(), rtol=0, atol=0, equal_nan=True, check_device=False)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float64], ids=str)
@presets_on(each_class=["reference"], typical=["numba"])
def test_any_float_dtype_gives_the_result_of_its_values_in_float32(name, backend, dtype):
    scene = scene_of(name).map(lambda tensor: tensor.to(dtype) if tensor.is_floating_point() else tensor)
    expected = assign(rule_of(name), in_float32(scene), "numba")
    assert expected.positive.any()
    assert_close(assign(rule_of(name), scene, backend), expected)


@presets_on(each_class=["reference"], typical=["numba"])
def test_int32_labels_and_images(name, backend):
    scene = scene_of(name)
    assignment = call(rule_of(name), scene.replace(labels=scene.labels.int(), image=scene.image.int()), backend)
    assert assignment.matched.cpu().equal(result_of(name, backend).matched)
    assert assignment.labels().dtype == torch.int64


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16], ids=str)
@presets_on("numba", typical=["reference"])
def test_autocast_changes_nothing(name, backend, dtype):
    scene = placed(scene_of(name), backend)
    with torch.autocast(scene.boxes.device.type, dtype):
        result = assign(rule_of(name), scene, backend)
    assert_identical(result, result_of(name, backend))


@presets_on("numba", each_class=["reference"])
def test_the_default_dtype_changes_nothing(name, backend):
    rule, scene, expected = rule_of(name), scene_of(name), result_of(name, backend)
    torch.set_default_dtype(torch.float64)
    try:
        result = assign(rule, scene, backend)
    finally:
        torch.set_default_dtype(torch.float32)
    assert_identical(result, expected)


@presets_on("numba")
def test_strided_inputs(name, backend):
    assert_close(
        assign(rule_of(name), placed(scene_of(name), backend).map(scattered), backend), result_of(name, backend)
    )


@presets_on("numba", typical=["reference", "triton"])
def test_expanded_inputs(name, backend):
    scene = placed(scene_of(name), backend)
    scene = scene.replace(
        labels=scene.labels[:1].expand(5),
        logits=scene.logits[:1, :, :1].expand_as(scene.logits),
        predicted_boxes=scene.predicted_boxes[:1].expand_as(scene.predicted_boxes),
        objectness=scene.objectness[:1, :1].expand_as(scene.objectness),
    )
    assert_close(assign(rule_of(name), scene, backend), assign(rule_of(name), scene.map(Tensor.contiguous), backend))


@presets_on(typical=BACKENDS)
def test_offsets_beyond_32_bits(name, backend):
    scene = placed(scene_of(name), backend)
    small = scene.logits.half()
    # The stride fits 32 bits and twice the stride does not. Pages that are never written take no memory.
    stride = 2**30 + 64
    storage = small.new_empty(2 * stride + small[0].numel())
    far = storage.as_strided(small.shape, (stride, small.shape[2], 1)).copy_(small)
    expected = assign(rule_of(name), scene.replace(logits=small), backend)
    assert_close(assign(rule_of(name), scene.replace(logits=far), backend), expected)


@presets_on("numba", typical=["reference"])
def test_inputs_are_not_modified(name, backend):
    # A box to enlarge, one to drop and a NaN to skip are the temptations.
    scene = scene_of(name).edit("boxes", 0, [50, 50, 53, 53]).edit("boxes", 2, [900, 900, 950, 950])
    scene = placed(scene.edit("logits", (2, slice(0, None, 3)), torch.nan), backend)
    before = scene.map(Tensor.clone)
    assign(rule_of(name), scene, backend)
    torch.testing.assert_close(scene.tensors(), before.tensors(), rtol=0, atol=0, equal_nan=True)


@presets_on("numba", typical=["reference"])
def test_results_do_not_share_memory_between_calls(name, backend):
    first = call(rule_of(name), scene_of(name), backend)
    call(rule_of(name), scene_of(name, seed=1), backend)
    assert first.matched.cpu().equal(result_of(name, backend).matched)
    assert first.quality.cpu().equal(result_of(name, backend).quality)


@presets_on("numba", typical=["reference"])
def test_no_gradient_flows_through_an_assignment(name, backend):
    scene = scene_of(name).map(lambda tensor: tensor.clone().requires_grad_(tensor.is_floating_point()))
    result = assign(rule_of(name), scene, backend)
    assert not result.quality.requires_grad
    assert_identical(result, result_of(name, backend))


@presets_on("numba", typical=["reference"])
def test_inference_mode_changes_nothing(name, backend):
    with torch.inference_mode():
        result = assign(rule_of(name), scene_of(name).map(Tensor.clone), backend)
    assert_identical(result, result_of(name, backend))


@presets_on("reference", typical=["numba"])
def test_scores_stand_in_for_logits(name, backend):
    scene = scene_of(name)
    result = assign(rule_of(name), scene.replace(logits=None, scores=scene.logits.sigmoid()), backend)
    assert_close(result, result_of(name, backend))


@pytest.mark.parametrize("column", [0, 4])
@presets_on(each_class=["reference"], typical=["numba"])
def test_a_background_column_means_softmax(name, backend, column):
    scene = scene_of(name)
    logits = torch.cat([scene.logits, torch.zeros_like(scene.logits[..., :1])], -1)
    expected = assign(rule_of(name), scene.replace(logits=None, scores=logits.softmax(-1)[..., :4]), backend)
    scene = scene.replace(logits=logits.roll(1 if column == 0 else 0, -1), background_column=column)
    assert_close(assign(rule_of(name), scene, backend), expected)
