import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.presets import ONE_PER_CLASS
from tests.support.running import EXHAUSTIVE

# A rule takes ten seconds or more to compile. Between them, these have every kind of scan and every fold.
CHOSEN = {80: ["centernet", "yolov8"], 90: ["fsaf", "tood", "loss:fcos", "rounds"]}
LOSSES = [f"loss:{name}" for name in ("yolov8", "yolov8_obb", "yolox", "atss", "ssd", "centernet", "autoassign")]


@pytest.mark.parametrize("capability", CHOSEN)
def test_every_kernel_compiles_once_with_exact_arithmetic(capability):
    names = [*ONE_PER_CLASS, *LOSSES, "rounds"] if EXHAUSTIVE else CHOSEN[capability]
    environment = {name: value for name, value in os.environ.items() if name != "TRITON_INTERPRET"}
    command = [sys.executable, "-m", "tests.backends.compile_for_gpu", str(capability), *names]
    done = subprocess.run(command, env=environment, cwd=Path(__file__).parents[2], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-4000:]
    report = json.loads(done.stdout)
    assert list(report) == names
    for name, found in report.items():
        assert found["launches"] > 0, name
        assert found["smallest_cubin"] > 0, name
        if not name.startswith("loss:"):
            assert found["recompiled"] == 0, name
        if not name.startswith(("loss:", "rounds")):
            assert found["inexact"] == [], name
