import pytest

from detassign.sampling import ranking, uniform
from tests.support.running import needs_gpu


@pytest.fixture(params=["cpu", "cpu as a device", pytest.param("cuda", marks=needs_gpu)])
def device(request, monkeypatch) -> str:
    """Where to put the tensors. The second runs the code for accelerators, so that it is tested without one."""
    if request.param == "cpu as a device":
        for module in (ranking, uniform):
            monkeypatch.setattr(module, "on_host", lambda tensor: False)
    return request.param.split()[0]
