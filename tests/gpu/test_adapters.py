"""Real models on a GPU, patched beside stock."""

import pytest
import torch

import detassign as da
from benchmarks import workloads
from benchmarks.training.criteria import HOSTED
from tests.support.running import needs_gpu

pytestmark = needs_gpu


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
@pytest.mark.parametrize("name", ["yolov8", "yolox", "retinanet_torchvision"])
def test_a_step_under_autocast_is_the_hosts(name, dtype):
    workload, host = workloads.load("small", None).to("cuda"), HOSTED[name].host
    images = torch.rand(workload.batch_size, 3, *workload.size, device="cuda")
    totals = []
    for model in (host(workload, "cuda"), host(workload, "cuda").patched()):
        with torch.autocast("cuda", dtype, enabled=dtype != torch.float32):
            totals.append(model.forward(workload, images)())
        totals[-1].backward()
    da.check()
    # In half precision the hosts round their own boxes and losses.
    torch.testing.assert_close(totals[1], totals[0], rtol=1e-4 if dtype == torch.float32 else 3e-2, atol=0)
    assert all(parameter.grad is None or not parameter.grad.isnan().any() for parameter in model.model.parameters())
