import runpy
from pathlib import Path
from statistics import mean

import pytest

EXAMPLE = Path(__file__).parents[2] / "examples" / "train_head.py"


@pytest.mark.parametrize("method", ["atss", "yolox"])
def test_the_loss_falls(method):
    totals = runpy.run_path(str(EXAMPLE))["train"](method, steps=40)
    assert mean(totals[-5:]) < 0.75 * mean(totals[:5])
