"""The benchmark runs, and its table says what was measured. Nothing here depends on how long anything takes."""

import json
from dataclasses import replace

import pytest

import detassign as da
from benchmarks import agreement, baselines, report, timing, workloads
from benchmarks.__main__ import main
from benchmarks.rules import MEASURED_AS, RULES

TINY = workloads.generate(replace(workloads.STANDARD["small"], batch_size=3, classes=3))


def test_every_preset_has_a_row():
    presets = {rule.preset for rule in RULES.values()}
    assert presets | set(MEASURED_AS) == set(da.list_methods())
    assert set(MEASURED_AS.values()) <= presets


def test_command_prints_one_table_and_saves_its_rows(monkeypatch, capsys, tmp_path):
    saved = tmp_path / "rows.json"
    options = "--measure time --rules yolov1 ssd_torchvision --on small batch1 --allow-busy --seconds 0 --json"
    monkeypatch.setattr("sys.argv", ["benchmarks", *options.split(), str(saved)])
    main()

    table = [line for line in capsys.readouterr().out.splitlines() if line.startswith("|")]
    assert [line.split()[1] for line in table[2:]] == ["`yolov1`", "`ssd_torchvision`"]
    rows = json.loads(saved.read_text())["time"]
    assert len(rows) == 6
    assert all(row["positives"] and row["differing"] == 0 for row in rows)


@pytest.mark.parametrize("name", ["yolov8", "ssd_torchvision"], ids=["padded", "image by image"])
def test_peer_without_time_is_compared_on_one_image(name):
    rule = RULES[name]
    inputs = rule.inputs(TINY, rule.states[-1], "cpu")
    ours, peer = rule.ours(inputs)(), rule.peer(inputs)
    peer.shorten(-1)
    result, images = peer.within(-1)
    assert images == 1
    assert agreement.count_differing(ours, peer, result, TINY, images) == 0

    ours["matched"][:, :3] = da.IGNORED
    assert agreement.count_differing(ours, peer, result, TINY, images) == 3


@pytest.mark.parametrize(
    ("peer", "ratios", "lower_bound", "cells"),
    [
        ("peer", (80, 60), False, ["2.00 / 120", "60.0x"]),
        ("peer", (20, 60), False, ["2.00 / 40.0", "20.0x **misses 50x**"]),
        ("peer", (60,), True, ["2.00 / ≥ 120", "≥ 60.0x"]),
        ("peer", (20,), True, ["2.00 / ≥ 40.0", "≥ 20.0x **does not show 50x**"]),
        (baselines.NAME, (60,), False, ["2.00 / 120", "(60.0x)"]),
    ],
)
def test_table_shows_the_worse_state(peer, ratios, lower_bound, cells):
    def row(ratio):
        ours, theirs = (timing.Times(ms, ms, ms, 3) for ms in (2, 2 * ratio))
        return timing.Row("rule", peer, "drone", None, 50, ours, 1, theirs, ratio=ratio, lower_bound=lower_bound)

    line = report.timing_table([row(ratio) for ratio in ratios]).splitlines()[-1]
    assert [cell.strip() for cell in line.split("|")][3:5] == cells
