import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.presets import PRESETS


@pytest.mark.parametrize("capability", [80, 90])
def test_every_kernel_compiles_once_with_exact_arithmetic(capability):
    environment = {name: value for name, value in os.environ.items() if name != "TRITON_INTERPRET"}
    command = [sys.executable, "-m", "tests.backends.compile_for_gpu", str(capability), *PRESETS]
    done = subprocess.run(command, env=environment, cwd=Path(__file__).parents[2], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-4000:]
    report = json.loads(done.stdout)
    assert list(report) == PRESETS
    for name, found in report.items():
        assert found["launches"] > 0, name
        assert found["smallest_cubin"] > 0, name
        assert found["recompiled"] == 0, name
        assert found["inexact"] == [], name
