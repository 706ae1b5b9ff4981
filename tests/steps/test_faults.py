"""The record through which a GPU reports wrong labels late, driven here on the CPU."""

import pytest
import torch

import detassign as da
from detassign import backends
from detassign.steps import faults, runner
from detassign.structures.batch import Batch


def record_into(watch, boxes, image):
    objects = da.Objects(torch.tensor(boxes), torch.zeros(len(boxes), dtype=torch.int64), torch.tensor(image), 3)
    batch = Batch(da.default_grid("atss", (64, 64)), objects)
    traced = runner.trace(da.get("atss"), "recipe", batch.signature())
    shapes = zip(traced.outputs, traced.shapes(batch.sizes), strict=True)
    outputs = {output.name: torch.zeros(shape, dtype=output.dtype) for output, shape in shapes}
    tensors = batch.tensors | outputs | {"faults": watch.record.expand(3, -1)}
    backends.build("reference", traced.plan)([tensors[name] for name in traced.arguments], batch.sizes)
    watch.refresh()


def test_a_fault_outlives_good_calls_and_is_raised_once():
    watch, good, swapped = faults.Watch(torch.device("cpu")), [0.0, 0, 30, 30], [30.0, 0, 0, 30]
    record_into(watch, [good], [0])
    watch.raise_if_seen()
    record_into(watch, [good, swapped, swapped], [0, 2, 1])
    record_into(watch, [good], [0])
    with pytest.raises(da.LabelError, match=r"image 2, object 1: .*swapped.*earlier call"):
        watch.raise_if_seen()
    watch.raise_if_seen()
    watch.check()
