"""`audit`, `show` and `anchors`."""

import errno
import json
import re
import sys

import numpy as np
import pytest
import yaml
from matplotlib.image import imread
from PIL import Image

import detassign as da
from detassign.cli import main
from tests.audit.sets import BETWEEN_POINTS, HOSTILE, PLAIN, SIDE, crowds, write_coco, write_hostile

SMALL = ["set.json", "--imgsz", str(SIDE)]
QUICK = [*SMALL, "--advice-images", "0"]


@pytest.fixture(autouse=True)
def beside_a_small_set(piped, tmp_path):
    write_coco(tmp_path / "set.json", [[PLAIN], [PLAIN, BETWEEN_POINTS], [], [PLAIN]])


def cells(text, label):
    return next(
        line.strip().removeprefix(label).split() for line in text.splitlines() if line.strip().startswith(label)
    )


def test_methods_stand_side_by_side(capsys, tmp_path):
    assert main(["audit", *QUICK, "-m", "fcos", "-m", "retinanet", "--json", "a.json", "--csv", "a.csv"]) == 0
    out = capsys.readouterr().out
    assert (cells(out, "lost"), cells(out, "no candidate")) == (["25.0%", "0%"], ["1", "0"])
    assert [result["lost"] for result in json.loads((tmp_path / "a.json").read_text())["results"]] == [1, 0]
    assert len((tmp_path / "a.csv").read_text().splitlines()) == 5


def test_one_screen_of_text_whatever_the_names(capsys, tmp_path, monkeypatch):
    write_coco(tmp_path / "\x1b[2J.json", crowds(images=1), classes=HOSTILE[4:5])
    monkeypatch.setenv("FORCE_COLOR", "1")
    monkeypatch.setenv("TERM", "dumb")  # A terminal for which we write no escape codes ourselves.
    assert main(["audit", "\x1b[2J.json", "--imgsz", "64"]) == 0
    out = capsys.readouterr().out
    lines = out.split("\n")
    assert all(line.isprintable() and len(line) <= 80 for line in lines)
    assert len(lines) <= 40
    assert all(words in out for words in ("worst class: \\x1b]0;", "untrained head", "on 1 image (40 objects)"))


@pytest.mark.parametrize(("limit", "status"), [("25", 0), ("24.9", 1)])
def test_fail_above(capsys, tmp_path, limit, status):
    assert main(["audit", *QUICK, "-m", "retinanet", "-m", "fcos", "--fail-above", limit, "--csv", "a.csv"]) == status
    assert ("fcos loses 1 of 4 objects" in capsys.readouterr().err) == bool(status)
    assert (tmp_path / "a.csv").exists()


def test_options_reach_the_audit(capsys):
    options = ["--strides", "4", "8", "--min-side", "5", "--scale-range", "2", "2", "--predictions", "end"]
    assert main(["audit", *QUICK, *options]) == 0
    out = capsys.readouterr().out
    assert (cells(out, "priors"), cells(out, "dropped before assignment")) == (["1,280", "5,120"], ["1", "0"])


def test_a_rule_of_the_users(capsys, tmp_path, request):
    request.addfinalizer(lambda: sys.modules.pop("my_rules", None))
    (tmp_path / "my_rules.py").write_text("import detassign as da\nrescued = da.EnsurePositives(da.FCOS(), count=2)")
    assert main(["audit", *QUICK, "-m", "fcos", "-m", "my_rules:rescued"]) == 0
    out = capsys.readouterr().out
    assert (cells(out, "fcos"), cells(out, "lost")) == (["rescued"], ["25.0%", "0%"])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["audit", "absent\x1b.json"], "absent\\x1b.json does not exist"),
        (["audit", *SMALL, "-m", "yolo8"], "Did you mean 'yolov8'?"),
        (["audit", *SMALL, "-m", "absent_module:rule"], "No module named 'absent_module'"),
        (["audit", *SMALL, "-m", "detassign:ATSS"], "expected an instance of a Rule"),
        (["audit", *SMALL, "-m", "roi", "--strides", "8"], "has no grid"),
        (["audit", *SMALL, "-m", "centernet", "--strides", "4", "8"], "needs a grid of one level"),
        (["audit", *SMALL, "--strides", "0"], "a stride is 0"),
        (["audit", *SMALL, "--min-side", "nan"], "min_side is nan"),
        (["audit", *SMALL, "--fail-above", "nan"], "expected a percentage"),
        (["audit", *SMALL, "--json", "set.json"], "it is the data set"),
        (["audit", *SMALL, "--json", "a", "--csv", "./a"], "another output"),
        (["audit", *SMALL, "--json", "a.json", "--html", "absent/a.html"], "there is no folder"),
        (["show", *SMALL, "4"], "a number from 0 to 3"),
        (["show", *SMALL, "-o", "a.txt"], "must end in"),
        (["anchors", *SMALL, "-m", "yolov8"], "has no anchors"),
        (["anchors", *SMALL], "2 different sizes"),
    ],
)
def test_bad_input_is_one_line_and_writes_nothing(capsys, tmp_path, arguments, message):
    assert main(arguments) == 2
    out, err = capsys.readouterr()
    assert (out, len(err.splitlines())) == ("", 1)
    assert message in err
    assert [path.name for path in tmp_path.iterdir()] == ["set.json"]


@pytest.mark.parametrize(
    "arguments",
    [
        "audit . --json set.json",
        "audit set.json --json other/val.json",
        "audit set.json --image-sizes sizes.csv --csv sizes.csv",
        "audit set.json --weights best.pt --html best.pt",
        "show set.json 0 -o 0.png",
        "show set.json 0 -o unread.png",
        "audit set.json --csv train.txt",
    ],
)
def test_no_output_replaces_an_input(capsys, tmp_path, arguments):
    Image.new("RGB", (SIDE, SIDE)).save(tmp_path / "0.png")
    (tmp_path / "sizes.csv").write_text("name,width,height\n0.png,128,128")
    Image.new("RGB", (SIDE, SIDE)).save(tmp_path / "unread.png")
    (tmp_path / "train.txt").write_text("0.png")
    (tmp_path / "best.pt").write_text("weights")
    if "other" in arguments:
        (tmp_path / "other").mkdir()
        write_coco(tmp_path / "other/val.json", [[PLAIN]])
    output = tmp_path / arguments.split()[-1]
    before = output.read_bytes()
    assert main(arguments.split()) == 2
    assert re.search("cannot write .*: it (is one of the inputs|holds annotations|may belong)", capsys.readouterr().err)
    assert output.read_bytes() == before


def test_earlier_outputs_are_replaced_and_not_read(tmp_path):
    arguments = ["audit", ".", "-m", "fcos", "--advice-images", "0", "--json", "a.json", "--csv", "a.csv"]
    for size in (SIDE, 2 * SIDE):
        assert main([*arguments, "--imgsz", str(size)]) == 0
        assert json.loads((tmp_path / "a.json").read_text())["settings"]["imgsz"] == size


@pytest.mark.parametrize("name", ["a.png", "a.jpg"])
def test_an_earlier_picture_is_replaced(name):
    assert [main(["show", *SMALL, "-m", "fcos", "-o", name]) for _ in range(2)] == [0, 0]


def share_of(picture, color):
    return (np.abs(imread(picture)[..., :3] * 255 - color).max(2) < 12).mean()


def test_show_marks_the_worst_image_on_a_blank_canvas(capsys):
    assert main(["show", *SMALL, "-m", "fcos", "-o", "a.png"]) == 0
    assert "image 1, 1.png" in capsys.readouterr().out
    assert share_of("a.png", (248, 249, 251)) > 0.4


def test_show_draws_the_photo_even_without_objects(tmp_path):
    Image.new("RGB", (SIDE, SIDE), (0, 255, 0)).save(tmp_path / "2.png")
    assert main(["show", *SMALL, "2.png", "-m", "fcos", "-m", "yolov8", "--predictions", "end", "-o", "a.png"]) == 0
    assert share_of("a.png", (99, 253, 100)) > 0.4


def test_show_takes_a_name_as_text(tmp_path):
    write_hostile(tmp_path / "set.json")
    assert main(["show", *SMALL, HOSTILE[-1], "-m", "centernet", "-o", "a.svg"]) == 0


def test_anchors_can_be_pasted_and_give_the_recall_printed(capsys, tmp_path):
    dataset = da.read_dataset(write_coco(tmp_path / "set.json", crowds()))
    assert main(["anchors", "set.json", "--imgsz", "64"]) == 0
    out, pasted = capsys.readouterr().out, {}
    exec(re.search(r"(?ms)^shapes = .*?^]", out)[0], pasted)
    shapes = pasted["shapes"]
    assert yaml.safe_load(out[out.index("anchors:") :])["anchors"] == np.reshape(shapes, (3, 6)).tolist()
    before, after = (float(cell[:-1]) for cell in cells(out, "best possible recall"))
    assert before < after
    assert after == round(100 * da.anchor_fit(da.object_sizes(dataset.boxes) / 2, shapes).best_possible_recall, 1)


@pytest.mark.parametrize("fault", [KeyboardInterrupt(), OSError(errno.ENOSPC, "No space left on device")], ids=repr)
@pytest.mark.parametrize(
    "command",
    [
        *(["audit", *QUICK, option, "kept.png"] for option in ("--json", "--csv", "--html")),
        ["show", *SMALL, "--output", "kept.png"],
        ["demo", "--method", "atss", "--output", "kept.png"],
    ],
    ids=lambda command: command[0] + command[-2],
)
def test_ctrl_c_or_a_full_disk_while_writing_keeps_the_old_file(command, fault, tmp_path, monkeypatch, capsys):
    def fail(*_):
        raise fault

    (tmp_path / "kept.png").write_text("old")
    monkeypatch.setattr("pathlib.Path.replace", fail)
    if isinstance(fault, OSError):
        assert main(command) == 2
        assert "cannot write kept.png: No space left" in capsys.readouterr().err
    else:
        with pytest.raises(SystemExit, match="130"):
            main(command)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["kept.png", "set.json"]
    assert (tmp_path / "kept.png").read_text() == "old"
