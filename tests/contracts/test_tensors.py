"""Dtypes, layouts in memory and autograd, for every preset."""

import pytest
import torch
from torch import Tensor

import detassign as da
from tests.support.presets import every_preset, every_preset_and_backend, result_of, scene_of
from tests.support.running import assert_close, assert_identical, assign, call, fast_backends, placed
from tests.support.scenes import Scene

INPUTS = ("boxes", "logits", "predicted_boxes", "objectness", "ignore_boxes")


def full_scene(name: str) -> Scene:
    """Has every optional input of `Objects`."""
    scene = scene_of(name).with_regions([[50, 2, 126, 70], [2, 2, 62, 90]], image=[2, 0])
    return scene.replace(valid=torch.arange(5) != 1, image_sizes=torch.tensor([[96, 128], [60, 70], [96, 120]]))


def assert_dtypes_do_not_matter(name: str, backend: str, dtypes) -> None:
    scene = full_scene(name)
    cast = {key: getattr(scene, key).to(dtype) for key, dtype in zip(INPUTS, dtypes, strict=True)}
    expected = assign(da.get(name), scene.replace(**{key: value.float() for key, value in cast.items()}), backend)
    assert expected.positive.any()
    assert_close(assign(da.get(name), scene.replace(**cast), backend), expected)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float64], ids=str)
@fast_backends
@every_preset
def test_any_float_dtype_gives_the_result_of_its_values_in_float32(name, backend, dtype):
    assert_dtypes_do_not_matter(name, backend, [dtype] * len(INPUTS))


@every_preset_and_backend
def test_inputs_may_differ_in_dtype(name, backend):
    assert_dtypes_do_not_matter(
        name, backend, (torch.float64, torch.bfloat16, torch.float16, torch.float64, torch.half)
    )


@fast_backends
@every_preset
def test_int32_labels_and_images(name, backend):
    scene = scene_of(name)
    assignment = call(da.get(name), scene.replace(labels=scene.labels.int(), image=scene.image.int()), backend)
    assert assignment.matched.cpu().equal(result_of(name, backend).matched)
    assert assignment.labels().dtype == torch.int64


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16], ids=str)
@fast_backends
@every_preset
def test_autocast_changes_nothing(name, backend, dtype):
    scene = placed(scene_of(name), backend)
    with torch.autocast(scene.boxes.device.type, dtype):
        result = assign(da.get(name), scene, backend)
    assert_identical(result, result_of(name, backend))


@fast_backends
@every_preset
def test_the_default_dtype_changes_nothing(name, backend):
    scene, expected = scene_of(name), result_of(name, backend)
    torch.set_default_dtype(torch.float64)
    try:
        result = assign(da.get(name), scene, backend)
    finally:
        torch.set_default_dtype(torch.float32)
    assert_identical(result, expected)


def scattered(tensor: Tensor) -> Tensor:
    """The same values with the axes reversed in memory, gaps between them, and an offset."""
    axes = list(range(tensor.ndim))[::-1]
    storage = tensor.new_full([2 * side + 1 for side in tensor.shape[::-1]], 77)
    return storage[(slice(1, None, 2),) * tensor.ndim].permute(axes).copy_(tensor)


@every_preset_and_backend
def test_strided_inputs(name, backend):
    scene = placed(full_scene(name), backend)
    assert_close(assign(da.get(name), scene.map(scattered), backend), assign(da.get(name), scene, backend))


@every_preset_and_backend
def test_expanded_inputs(name, backend):
    scene = placed(scene_of(name), backend)
    scene = scene.replace(
        labels=scene.labels[:1].expand(5),
        logits=scene.logits[:1, :, :1].expand_as(scene.logits),
        predicted_boxes=scene.predicted_boxes[:1].expand_as(scene.predicted_boxes),
        objectness=scene.objectness[:1, :1].expand_as(scene.objectness),
    )
    assert_close(assign(da.get(name), scene, backend), assign(da.get(name), scene.map(Tensor.contiguous), backend))


@every_preset_and_backend
def test_offsets_beyond_32_bits(name, backend):
    scene = placed(scene_of(name), backend)
    small = scene.logits.half()
    # The stride fits 32 bits and twice the stride does not. Pages that are never written take no memory.
    stride = 2**30 + 64
    storage = small.new_empty(2 * stride + small[0].numel())
    far = storage.as_strided(small.shape, (stride, small.shape[2], 1)).copy_(small)
    expected = assign(da.get(name), scene.replace(logits=small), backend)
    assert_close(assign(da.get(name), scene.replace(logits=far), backend), expected)


@every_preset_and_backend
def test_inputs_are_not_modified(name, backend):
    # A box to enlarge, one to drop and a NaN to skip are the temptations.
    scene = full_scene(name).edit("boxes", 0, [50, 50, 53, 53]).edit("boxes", 2, [900, 900, 950, 950])
    scene = placed(scene.edit("logits", (2, slice(0, None, 3)), torch.nan), backend)
    before = scene.map(Tensor.clone)
    assign(da.get(name), scene, backend)
    torch.testing.assert_close(scene.tensors(), before.tensors(), rtol=0, atol=0, equal_nan=True)


@fast_backends
@every_preset
def test_results_do_not_share_memory_between_calls(name, backend):
    first = call(da.get(name), scene_of(name), backend)
    call(da.get(name), scene_of(name, seed=1), backend)
    assert first.matched.cpu().equal(result_of(name, backend).matched)
    assert first.quality.cpu().equal(result_of(name, backend).quality)


@fast_backends
@every_preset
def test_no_gradient_flows_through_an_assignment(name, backend):
    scene = scene_of(name).map(lambda tensor: tensor.clone().requires_grad_(tensor.is_floating_point()))
    result = assign(da.get(name), scene, backend)
    assert not result.quality.requires_grad
    assert_identical(result, result_of(name, backend))


@fast_backends
@every_preset
def test_inference_mode_changes_nothing(name, backend):
    with torch.inference_mode():
        result = assign(da.get(name), scene_of(name).map(Tensor.clone), backend)
    assert_identical(result, result_of(name, backend))


@every_preset_and_backend
def test_scores_stand_in_for_logits(name, backend):
    scene = scene_of(name)
    result = assign(da.get(name), scene.replace(logits=None, scores=scene.logits.sigmoid()), backend)
    assert_close(result, result_of(name, backend))


@pytest.mark.parametrize("column", [0, 4])
@fast_backends
@every_preset
def test_a_background_column_means_softmax(name, backend, column):
    scene = scene_of(name)
    logits = torch.cat([scene.logits, torch.zeros_like(scene.logits[..., :1])], -1)
    expected = assign(da.get(name), scene.replace(logits=None, scores=logits.softmax(-1)[..., :4]), backend)
    scene = scene.replace(logits=logits.roll(1 if column == 0 else 0, -1), background_column=column)
    assert_close(assign(da.get(name), scene, backend), expected)
