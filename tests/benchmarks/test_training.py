"""The loss benchmark gives both sides the same work, and its tables say what was measured."""

import json
from dataclasses import replace

import pytest
import torch

import detassign as da
from benchmarks import layouts, memory, predictions, report, timing, workloads
from benchmarks.__main__ import main
from benchmarks.priors import Priors
from benchmarks.settings import Settings
from benchmarks.training import loss_timing, step
from benchmarks.training.criteria import CRITERIA

TINY = workloads.generate(replace(workloads.STANDARD["small"], batch_size=3, classes=3))
HURRIED = Settings("cpu", peers=True, seconds=0, peer_seconds=0, memory_gib=8)


def cells(line):
    return [cell.strip() for cell in line.split("|")[1:-1]]


def test_every_preset_has_a_criterion_row():
    assert set(CRITERIA) == set(da.list_methods())


def test_command_prints_a_table_with_peers_and_one_without(monkeypatch, capsys, tmp_path):
    saved = tmp_path / "rows.json"
    options = "--measure loss --rules yolov8 yolo11 --on small --allow-busy --seconds 0 --json"
    monkeypatch.setattr("sys.argv", ["benchmarks", *options.split(), str(saved)])
    main()

    lines = [cells(line) for line in capsys.readouterr().out.splitlines() if line.startswith("| `")]
    assert [(line[0], len(line)) for line in lines] == [("`yolov8`", 6), ("`yolo11`", 3)]
    rows = json.loads(saved.read_text())["loss"]
    assert [row["difference"] < 1e-4 for row in rows if row["peer"]] == [True, True]


def test_measure_without_any_of_the_rules_is_refused(monkeypatch, capsys):
    monkeypatch.setattr("sys.argv", ["benchmarks", "--measure", "step", "--rules", "atss"])
    with pytest.raises(SystemExit):
        main()
    assert "--measure step has none of those rules" in capsys.readouterr().err


@pytest.mark.parametrize("compare", [loss_timing.compare, loss_timing.compare_adapter])
def test_host_without_time_is_compared_on_one_image(compare):
    row = compare(CRITERIA["yolov8"], "tiny", TINY, "trained", HURRIED)
    assert (row.lower_bound, row.peer.stopped_after_images) == (True, 1)
    assert row.difference < 1e-4


@pytest.mark.parametrize("state", predictions.STATES)
def test_bin_logits_decode_to_the_generated_boxes(state):
    criterion = CRITERIA["yolov8"]
    batch, coder = criterion.batch(TINY, state, "cpu"), criterion.build(TINY).coder
    boxes = predictions.generate(TINY, Priors.of(batch.grid), criterion.rule.head, state)["boxes"]
    wanted = coder.encode(batch.grid, boxes).clamp(0, coder.bins - 1)
    assert (coder.summary(batch.outputs.regression) - wanted).abs().mean() < 0.01


@pytest.mark.parametrize("name", ["fcos", "retinanet"], ids=["one prior a cell", "nine"])
@pytest.mark.parametrize("layout", [layouts.ChannelsLast, layouts.ChannelsFirst, layouts.Maps])
def test_layout_keeps_the_values(layout, name):
    grid = da.default_grid(name, (64, 96))
    outputs = da.HeadOutputs(*(torch.rand(2, len(grid), *last) for last in ((3,), (4,), ())))
    joined = layout().outputs(layout().store(outputs, grid, 1, "cpu"), grid)
    assert all(torch.equal(got, whole[:1]) for got, whole in zip(joined, outputs, strict=True))


def test_loss_table_marks_a_missed_target():
    row = timing.Row("yolov8", "peer", "coco", "trained", 5, timing.Times.once(10), floor=timing.Times.once(2))
    row.add_peer(timing.Times.once(40))
    assert cells(report.loss_tables([row]).splitlines()[-1])[2:5] == ["10.0 / 40.0", "4.00x **misses 5x**", "2.00"]


def test_step_table_gives_no_ratio_without_both_times():
    patched = step.Side(100, memory.Peak(500, False, False), 1.0)
    stock = step.Side(float("inf"), memory.Peak(900, True, True), None)
    line = report.step_table([step.Row("model", "drone", 4, 1, stock, patched, None, False)]).splitlines()[-1]
    assert cells(line)[2:7] == ["4", "1", "100 / -", "", "500 / ≥ 900 (out of memory)"]
