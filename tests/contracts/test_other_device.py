"""The code around the kernels, as a GPU runs it, on tensors that have no values.

Meta tensors raise where a GPU would be waited for. Nothing else shows that, or a stray CPU tensor, without a GPU.
"""

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

import detassign as da
from tests.losses.heads import KINDS, head_for, mapped, waits
from tests.support.presets import scene_of

_TRANSFERS = (torch.ops.aten._to_copy.default, torch.ops.aten.copy_.default)


def assert_on_device(*arguments):
    assert all(leaf.is_meta for leaf in tree_leaves(arguments) if isinstance(leaf, torch.Tensor))


class OneDevice(TorchDispatchMode):
    """CUDA's operators take a CPU tensor only if it is one number."""

    def __torch_dispatch__(self, operator, types, args=(), keywords=None):
        tensors = [leaf for leaf in tree_leaves((args, keywords)) if isinstance(leaf, torch.Tensor)]
        if operator not in _TRANSFERS and any(tensor.is_meta for tensor in tensors):
            assert all(tensor.is_meta or not tensor.ndim for tensor in tensors), f"{operator} mixes devices"
        return operator(*args, **keywords or {})


@pytest.fixture(autouse=True)
def meta_as_gpu(monkeypatch):
    monkeypatch.setattr(torch.Tensor, "is_cuda", property(lambda tensor: tensor.is_meta), raising=False)
    for launch in ("triton.program.Kernels.__call__", "triton.rounds.launch", "dense.triton.launch"):
        monkeypatch.setattr(f"detassign.backends.{launch}", assert_on_device)
    monkeypatch.setattr("detassign.steps.faults.raise_any", assert_on_device)  # A GPU's record is read later.


def step(name):
    criterion, scene = da.criterion(name), scene_of(name).with_regions([50, 2, 126, 70], [0])
    outputs = mapped(head_for(criterion, scene), lambda tensor: tensor.to("meta").requires_grad_())
    scene = scene.map(lambda tensor: tensor.to("meta"))
    with da.backend("triton"), OneDevice():
        criterion(scene.priors(), scene.objects(), outputs).total.backward()
    return outputs


@pytest.mark.parametrize("name", [name for name in KINDS if not waits(name)])
def test_a_step_reads_no_value_and_stays_on_its_device(name):
    assert all(tensor.grad.shape == tensor.shape for tensor in step(name) if tensor is not None)


def test_a_step_that_waits_is_noticed():
    with pytest.raises(RuntimeError, match="meta tensor"):
        step("hungarian")
