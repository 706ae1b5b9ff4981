"""The `compare` command."""

import errno
import json
import linecache
import os
import shutil
import subprocess
import sys

import pytest
import timm
import torch

import detassign as da
from detassign.cli import main
from detassign.training.run import Run

SMALL = [
    "--backbone",
    "test_resnet",
    "--no-pretrained",
    "--imgsz",
    "64",
    "--batch",
    "2",
    "--epochs",
    "2",
    "--device",
    "cpu",
]


@pytest.fixture
def compare(scenes, tmp_path):
    def run(*words, out="out", path=scenes, **changed):
        options = [*SMALL]
        for name, value in changed.items():
            options[options.index(f"--{name}") + 1] = str(value)
        with da.backend("reference"):
            return main(["compare", str(path), *options, "--out", str(tmp_path / out), *words])

    return run


def checkpoint(folder, name="atss-seed0.pt"):
    return torch.load(folder / name, weights_only=True)


def test_gives_a_table_json_and_a_page(compare, scenes, tmp_path, capsys):
    path = shutil.copytree(scenes, tmp_path / "<b>set")
    assert compare("-m", "atss", "-m", "yolov8+ensure", "--seeds", "2", path=path) == 0
    printed, results = capsys.readouterr().out, json.loads((tmp_path / "out" / "results.json").read_text())
    assert (results["format"], results["version"]) == ("detassign-compare", 1)
    assert [method["name"] for method in results["methods"]] == ["atss", "yolov8+ensure"]
    for method in results["methods"]:
        first, second = method["runs"]
        assert len(first) == 2
        assert first[-1]["loss"] != second[-1]["loss"]
        assert method["scores"]["AP"]["mean"] == pytest.approx(
            (first[-1]["scores"]["AP"] + second[-1]["scores"]["AP"]) / 2
        )
        assert f"{100 * method['scores']['AP50']['mean']:.1f} ±" in printed
    assert results["methods"][1]["parts"]["rule"].startswith("EnsurePositives(rule=TaskAligned")
    page = (tmp_path / "out" / "results.html").read_text()
    assert page.count("<svg") == 4
    assert "&lt;b&gt;set" in page
    assert "<b>set" not in page


def test_with_a_fixed_loss_only_the_rule_differs(compare, capsys):
    assert compare("-m", "atss", "-m", "yolox", "--loss", "yolov8", epochs=1) == 0
    assert "The methods differ in: rule.\n" in capsys.readouterr().out


def test_an_interrupted_run_resumes_exactly_and_a_finished_one_is_left_alone(compare, tmp_path, monkeypatch):
    train = Run.train_epoch

    def interrupted(run, on_step):
        train(run, on_step)
        if len(run.history) == 2:
            raise KeyboardInterrupt

    assert compare("-m", "atss", "--workers", "1", out="whole") == 0
    with monkeypatch.context() as patch:
        patch.setattr(Run, "train_epoch", interrupted)
        assert compare("-m", "atss") == 130
    assert len(checkpoint(tmp_path / "out")["history"]) == 1
    assert compare("-m", "atss") == 0
    torch.testing.assert_close(
        checkpoint(tmp_path / "out")["model"], checkpoint(tmp_path / "whole")["model"], rtol=0, atol=0
    )

    before = (tmp_path / "out" / "atss-seed0.pt").stat()
    assert compare("-m", "atss", "-m", "fcos") == 0
    after = (tmp_path / "out" / "atss-seed0.pt").stat()
    assert (after.st_ino, after.st_mtime_ns) == (before.st_ino, before.st_mtime_ns)


def test_other_settings_data_or_a_damaged_checkpoint_are_refused_by_name(compare, scenes, tmp_path, capsys):
    assert compare("-m", "atss", epochs=1) == 0
    assert compare("-m", "fcos", epochs=3) == 2
    assert "epochs was 1 and is now 3" in capsys.readouterr().err

    moved = shutil.copytree(scenes, tmp_path / "moved")
    assert compare("-m", "atss", epochs=1, path=moved) == 0
    (moved / "labels" / "train" / "0.txt").write_text("0 0.5 0.5 0.2 0.2")
    assert compare("-m", "atss", epochs=1, path=moved) == 2
    assert "annotations was" in capsys.readouterr().err

    os.truncate(tmp_path / "out" / "atss-seed0.pt", 1000)
    assert compare("-m", "atss", epochs=1) == 2
    assert "atss-seed0.pt is damaged" in capsys.readouterr().err


OWN_RULE = """
from dataclasses import dataclass
import detassign as da
from detassign.recipes import finish, iou, near_center

RADIUS = 1.5

def pool(scene):
    return near_center(scene, RADIUS)

@dataclass(frozen=True)
class Own(da.Rule):
    overlap: object = iou

    def recipe(self, scene):
        finish(pool(scene).best_object(by=self.overlap(scene.pair.object, scene.pair.predicted)))

rule = Own(lambda a, b: iou(a, b))
"""


def test_a_users_rule_resumes_until_it_is_edited(compare, tmp_path, monkeypatch, capsys):
    def run(source):
        (tmp_path / "own_rule.py").write_text(source)
        linecache.clearcache()
        try:
            return compare("-m", "own_rule:rule", "--loss", "yolov8", epochs=1)
        finally:
            del sys.modules["own_rule"]

    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    assert run(OWN_RULE) == 0
    assert run(OWN_RULE + "another = da.ATSS()") == 0
    for old, new in [
        ("1.5", "2.5"),
        ("scene, RADIUS", "scene, 2 * RADIUS"),
        ("by=", "by=-"),
        ("iou(a, b)", "-iou(a, b)"),
    ]:
        assert run(OWN_RULE.replace(old, new)) == 2
        assert "another definition: code was" in capsys.readouterr().err

    state = checkpoint(tmp_path / "out", "rule-seed0.pt")
    del state["method"]["code"]
    torch.save(state, tmp_path / "out" / "rule-seed0.pt")
    assert run(OWN_RULE) == 0


def test_a_set_whose_val_is_its_train_is_divided(compare, scenes, tmp_path, capsys):
    path = shutil.copytree(scenes, tmp_path / "same") / "data.yaml"
    path.write_text("train: images/train\nval: images/train\nnc: 9")
    assert compare("-m", "atss", epochs=1, path=path) == 0
    assert "3 and 1 images (every fifth image scored" in capsys.readouterr().out


def test_results_outlive_their_checkpoints(compare, tmp_path):
    assert compare("-m", "atss", epochs=1) == 0
    (tmp_path / "out" / "atss-seed0.pt").unlink()
    assert compare("-m", "atss", epochs=2) == 2


def test_a_damaged_image_is_named_before_training(compare, scenes, tmp_path, capsys):
    path = shutil.copytree(scenes, tmp_path / "damaged")
    os.truncate(path / "images" / "val" / "2.png", 100)
    assert compare("-m", "atss", "--scorings", "1", path=path) == 2
    assert "2.png" in capsys.readouterr().err
    assert not list(tmp_path.glob("out/*.pt"))


def test_a_full_disk_leaves_no_part_of_a_checkpoint(compare, tmp_path, monkeypatch, capsys):
    rename = os.replace

    def full(source, target):
        if str(target).endswith(".pt"):
            raise OSError(errno.ENOSPC, "No space left on device")
        rename(source, target)

    monkeypatch.setattr(os, "replace", full)
    assert compare("-m", "atss") == 2
    assert "No space left" in capsys.readouterr().err
    assert os.listdir(tmp_path / "out") == ["settings.json"]


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["-m", "roi"], "cannot train roi: roi assigns proposals"),
        (["-m", "tood"], "warm-up would last all 2 epochs"),
        (["--lr", "0"], "lr is 0"),
        (["-m", "rpn"], "teaches no classes"),
        (["-m", "rfla", "--loss", "yolov8"], "cannot train rfla"),
        (["--score-split", "train"], "4 images are in both"),
        (["--score-split", "test"], "no split 'test'"),
        (["--seeds", "0"], "seeds is 0"),
    ],
)
def test_what_cannot_work_is_refused_before_any_training(compare, tmp_path, capsys, words, message):
    assert compare("-m", "atss", *words) == 2
    assert message in capsys.readouterr().err
    assert not list(tmp_path.glob("out/*.pt"))


def test_a_backbone_comes_from_a_folder_and_can_be_frozen(scenes, tmp_path):
    source = timm.create_model("test_resnet")
    timm.models._hub.save_for_hf(source, tmp_path / "backbone", safe_serialization=True)
    options = ["--backbone", str(tmp_path / "backbone"), "--freeze", *SMALL[3:], "--out", str(tmp_path / "out")]
    with da.backend("reference"):
        assert main(["compare", str(scenes), "-m", "atss", *options]) == 0
    for key in ("conv1.0.weight", "bn1.running_mean"):
        assert checkpoint(tmp_path / "out")["model"][f"detector.backbone.{key}"].equal(source.state_dict()[key])


def test_two_processes_train_one_model(scenes, tmp_path):
    """AutoAssign has parameters of its own, and averages its normalisers over the processes."""
    launch = [
        sys.executable,
        "-m",
        "torch.distributed.run",
        "--standalone",
        "--local-addr=127.0.0.1",
        "--nproc-per-node=2",
    ]
    command = [
        *launch,
        "-m",
        "--",
        "detassign",
        "compare",
        str(scenes),
        "--method",
        "autoassign",
        *SMALL,
        "--out",
        str(tmp_path),
    ]
    done = subprocess.run(command, capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, done.stderr[-3000:]
    assert done.stdout.count("Wrote") == 1
    assert json.loads((tmp_path / "results.json").read_text())["settings"]["processes"] == 2
    assert checkpoint(tmp_path, "autoassign-seed0.pt")["model"]["criterion.assigner.center_mean"].any()
