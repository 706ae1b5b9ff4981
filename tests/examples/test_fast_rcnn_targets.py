import re
import runpy
import sys
from pathlib import Path

import pytest
from PIL import Image

SCRIPT = Path(__file__).parents[2] / "examples" / "fast_rcnn_targets.py"


@pytest.fixture
def run(monkeypatch, capsys):
    def run(*arguments) -> str:
        monkeypatch.setattr(sys, "argv", [str(part) for part in (SCRIPT, *arguments)])
        runpy.run_path(str(SCRIPT), run_name="__main__")
        return capsys.readouterr().out

    return run


def test_a_photograph_fills_both_quotas(run):
    output = run()
    assert int(re.match(r"(\d+) proposals and 3 objects", output)[1]) > 200
    assert "sampled: 16 positive, 48 background" in output
    assert len(re.findall(r"^region .* class [123] ", output, re.MULTILINE)) == 16


def test_an_object_is_its_own_positive_in_a_blank_picture(run, tmp_path):
    Image.new("L", (60, 40)).save(tmp_path / "blank.png")
    output = run(tmp_path / "blank.png", "--object", 5, 5, 30, 30, 6)
    assert "class 7  deltas +0.00 +0.00 +0.00 +0.00" in output


def test_a_missing_file_is_named(run, tmp_path, capsys):
    with pytest.raises(SystemExit, match="1"):
        run(tmp_path / "absent.jpg")
    assert "absent.jpg" in capsys.readouterr().err
