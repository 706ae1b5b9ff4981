import subprocess
import sys

import pytest
from matplotlib.image import imread

import detassign as da
from detassign.cli import main
from detassign.demo.predictions import stand_in_predictions
from detassign.demo.scene import KINDS, SIZE, crowded_scene
from detassign.rules.presets import PRESETS


@pytest.fixture(autouse=True)
def timed_once(piped, monkeypatch):
    monkeypatch.setattr("detassign.demo.trials.TIMED_CALLS", 1)


def rows_by_method(text):
    return {line.split()[0]: line for line in text.splitlines() if line.split(" ")[0] in PRESETS}


def one_of_each_kind():
    scene = crowded_scene()
    rows = [scene.labels.tolist().index(label) for label in range(len(KINDS))]
    return da.Objects.from_list([scene.boxes[rows]], [scene.labels[rows]])


def test_version(capsys):
    assert main(["--version"]) == 0
    assert capsys.readouterr().out.strip() == da.__version__


@pytest.mark.parametrize(("arguments", "words"), [([], ["demo", "methods"]), (["demo"], ["--method", "--output"])])
def test_help(capsys, arguments, words):
    assert main([*arguments, "--help"]) == 0
    assert set(words) <= set(capsys.readouterr().out.split())


def test_piped_methods_have_one_whole_line_each(capsys):
    assert main(["methods"]) == 0
    rows = rows_by_method(capsys.readouterr().out)
    assert list(rows) == da.list_methods()
    for name, preset in PRESETS.items():
        assert all(part in rows[name] for part in (type(preset.rule).__name__, preset.paper, preset.peer))


def test_methods_fit_a_narrow_terminal(capsys, monkeypatch):
    monkeypatch.setenv("FORCE_COLOR", "1")
    monkeypatch.setenv("TERM", "dumb")  # A terminal without escape codes.
    assert main(["methods"]) == 0
    out = capsys.readouterr().out
    assert max(map(len, out.splitlines())) <= 80
    assert list(rows_by_method(out)) == da.list_methods()
    assert all(word in out for preset in PRESETS.values() for word in f"{preset.paper} {preset.peer}".split())


def test_demo_reports_and_draws_every_preset(capsys, monkeypatch):
    monkeypatch.setattr("detassign.cli.demo.crowded_scene", one_of_each_kind)
    sheets = []  # Rendering them all is slow, and other tests render.
    monkeypatch.setattr("detassign.cli.demo.save", lambda figure, path: sheets.append((figure, path.name)))
    assert main(["demo"]) == 0
    out, err = capsys.readouterr()
    assert list(rows_by_method(out)) == da.list_methods()
    assert "compiles" in err
    [(figure, name)] = sheets
    assert name == "detassign-demo.png"
    titled = [name for axes in figure.axes for name in axes.get_title("left").replace(",", " ").split()]
    assert sorted(titled) == sorted(da.list_methods())
    assert all(any(len(line.get_xdata()) for line in axes.lines) for axes in figure.axes)


def test_demo_notes_what_positives_leave_unsaid(capsys, tmp_path):
    notes = {"fast_rcnn": "16 + 48 sampled", "centernet": "heat map", "yolov3": "47 pairs", "autoassign": "weighted"}
    assert main(["demo", *(f"--method={name}" for name in notes)]) == 0
    rows = rows_by_method(capsys.readouterr().out)
    assert all(note in rows[name] for name, note in notes.items())
    assert [path.name for path in tmp_path.iterdir()] == ["detassign-demo.png"]
    assert imread("detassign-demo.png").std() > 0


def test_a_new_preset_joins_both_commands(capsys, monkeypatch):
    monkeypatch.setitem(PRESETS, "newcomer", PRESETS["tood"]._replace(grid=None))
    for command in (["methods"], ["demo", "-m", "newcomer"]):
        assert main(command) == 0
        assert "newcomer" in rows_by_method(capsys.readouterr().out)


def test_demo_gives_the_counts_of_the_chosen_methods(capsys, tmp_path):
    assert main(["demo", "--method", "yolov8", "--method", "atss", "-m", "yolov8", "--output", "two.svg"]) == 0
    rows = rows_by_method(capsys.readouterr().out)
    assert list(rows) == ["yolov8", "atss"]
    for name, row in rows.items():
        grid, objects = da.default_grid(name, SIZE), crowded_scene()
        assignment = da.get(name)(grid, objects, stand_in_predictions(grid, objects, len(KINDS)))
        _, priors, positives, _, lost, *_ = row.replace(",", "").split()
        assert [int(priors), int(positives), int(lost)] == [
            len(grid),
            assignment.positive.sum(),
            assignment.lost().sum(),
        ]
    assert "<svg" in (tmp_path / "two.svg").read_text()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["demo", "--method", "atss", "--method", "yolo8"], "unknown method 'yolo8'. Did you mean 'yolov8'?"),
        (["demo", "--output", "missing/a.png"], "cannot write missing/a.png: there is no folder"),
        (["demo", "--output", "."], "it is a folder"),
        (["demo", "--output", "a.txt"], "must end in one of .png"),
        (["demo", "--output", "a" * 300 + ".png"], "too long"),
        (["demo", "--method"], "--method"),
        (["demo", "--colour"], "--colour"),
        (["dmeo"], "dmeo"),
    ],
)
def test_bad_input_is_one_line_before_any_work(capsys, tmp_path, monkeypatch, arguments, message):
    monkeypatch.setattr("detassign.cli.demo.run_trial", lambda *_: pytest.fail("the work began"))
    assert main(arguments) == 2
    out, err = capsys.readouterr()
    assert out == ""
    assert len(err.splitlines()) == 1
    assert message in err
    assert not list(tmp_path.iterdir())


def test_module_passes_on_the_status_and_imports_nothing_heavy():
    script = """
import runpy, sys
from detassign.cli import main
main(["--help"]), main(["methods"])
try:
    runpy.run_module("detassign", run_name="__main__")
finally:
    print(sorted({"matplotlib", "numba"} & set(sys.modules)))
"""
    result = subprocess.run([sys.executable, "-c", script, "demo", "-m", "nothing"], capture_output=True, text=True)
    assert (result.returncode, result.stdout.splitlines()[-1]) == (2, "[]"), result.stderr
