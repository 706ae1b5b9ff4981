"""Ultralytics' trainer from end to end, on a few generated images."""

import pickle
import re
import shutil
import zipfile
from dataclasses import dataclass
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
import yaml
from PIL import Image
from ultralytics import YOLO
from ultralytics.models.yolo.detect import DetectionTrainer
from ultralytics.nn.tasks import torch_safe_load
from ultralytics.utils import LOGGER
from ultralytics.utils.tal import TaskAlignedAssigner

import detassign as da
from detassign.integrations.ultralytics import lost_objects, patch, unpatch
from detassign.recipes import finish, inside, probiou

GUIDE = Path(__file__).parents[2] / "docs" / "hosts" / "ultralytics.md"
CHEAP = {"imgsz": 64, "batch": 4, "workers": 0, "plots": False, "device": "cpu", "mosaic": 0.0, "deterministic": False}
TWO_HEADS = {
    "nc": 2,
    "end2end": True,
    "reg_max": 1,
    "backbone": [[-1, 1, "Conv", [16, 3, 2]] for _ in range(5)],
    "head": [[[2, 3, 4], 1, "Detect", ["nc"]]],
}


class Interrupted(Exception):
    pass


@pytest.fixture(autouse=True)
def cheap(tmp_path, monkeypatch):
    """A data set in the working folder, and small runs by default. The host's assigner must never see them."""
    monkeypatch.chdir(tmp_path)
    for folder in ("images", "labels"):
        Path(folder).mkdir()
    for number in range(4):
        image = Image.new("RGB", (64, 48))
        image.paste((255, 60 * number, 0), (16, 12, 48, 36))
        image.save(f"images/{number}.png")
        Path(f"labels/{number}.txt").write_text(f"{number // 3} 0.5 0.5 0.5 0.5\n")
    data = {"path": str(tmp_path), "train": "images", "val": "images", "names": ["one", "other"]}
    Path("data.yaml").write_text(yaml.safe_dump(data))
    Path("two_heads.yaml").write_text(yaml.safe_dump(TWO_HEADS))

    train, settings = YOLO.train, CHEAP | {"project": str(tmp_path / "runs")}
    monkeypatch.setattr(YOLO, "train", lambda self, **given: train(self, **settings | given))
    monkeypatch.setattr("ultralytics.data.utils.check_font", lambda name: None)  # It would download one.
    forward = TaskAlignedAssigner.forward

    def only_on_trial(self, scores, *rest):
        assert len(scores) < CHEAP["batch"]
        return forward(self, scores, *rest)

    monkeypatch.setattr(TaskAlignedAssigner, "forward", only_on_trial)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")  # The host sets it, and the number of threads, for a CPU run.
    monkeypatch.setattr(torch, "set_num_threads", lambda count: None)
    monkeypatch.setattr("gc.collect", lambda: 0)  # Several times an epoch, it would take most of the time.
    with da.backend("reference"), torch.random.fork_rng(devices=[]):
        yield settings


@pytest.fixture
def lines(monkeypatch):
    logged = []
    for level in ("info", "warning"):
        monkeypatch.setattr(LOGGER, level, lambda text, *_: logged.append(str(text)))
    return logged


def mentions_our_code(checkpoint):
    with zipfile.ZipFile(checkpoint) as archive:
        return b"detassign." in archive.read(next(name for name in archive.namelist() if name.endswith("data.pkl")))


def interrupt(trainer):
    raise Interrupted


def test_the_guide_trains_yolo11n(lines):
    (code,) = re.findall(r"(?ms)^```py\n(.*?)^```", GUIDE.read_text(encoding="utf-8"))
    names = {}
    exec(code, names)
    model = names["model"]
    history = lost_objects(model).history
    assert [(counts.epoch, sum(counts.objects.values())) for counts in history] == [(0, 4), (1, 4)]
    assert [line for line in lines if "got no positive" in line] == [str(counts) for counts in history]
    assert all(loss > 0 for loss in model.trainer.read_results_csv()["val/cls_loss"])
    assert not mentions_our_code(model.trainer.best)


def test_resuming_keeps_the_rule_the_epoch_and_the_mix_of_heads(monkeypatch):
    # The host turns autocast on only for a GPU.
    monkeypatch.setattr("ultralytics.engine.trainer.autocast", lambda *_, device: torch.autocast(device))
    rule, seen = da.TOOD(warmup=da.ATSS(), warmup_epochs=1), []
    model = patch(YOLO("two_heads.yaml"), rule)
    model.add_callback("on_model_save", interrupt)
    with pytest.raises(Interrupted):
        model.train(data="data.yaml", epochs=3, multi_scale=0.5, cls_pw=1.0)
    last = shutil.copy(model.trainer.last, "last.pt")
    assert not mentions_our_code(last)

    with pytest.raises(ValueError, match=r"was trained with TOOD\("):
        patch(YOLO(last)).train(resume=True)

    resumed = patch(YOLO(last), rule)
    resumed.add_callback("on_train_batch_end", lambda trainer: seen.append(trainer.model.criterion.o2m))
    resumed.train(resume=True)
    assert seen == pytest.approx([0.45, 0.1])
    assert [counts.epoch for counts in lost_objects(resumed).history] == [1, 2]


@dataclass(frozen=True)
class Closest(da.Rule):
    formula: object

    def recipe(self, scene):
        box = scene.pair.rotated_object
        value = self.formula(box, scene.pair.rotated_predicted)
        finish(inside(scene, box).top(2, by=value).best_object(by=value), quality=value)


def test_an_obb_model_trains_a_users_rule_and_counts_a_repeated_epoch_once(monkeypatch):
    for labels in Path("labels").glob("*.txt"):
        labels.write_text("0 0.3 0.2 0.8 0.4 0.7 0.8 0.2 0.6\n")
    layers = TWO_HEADS | {"end2end": False, "reg_max": 16, "head": [[[2, 3, 4], 1, "OBB", ["nc", 1]]]}
    Path("rotated.yaml").write_text(yaml.safe_dump(layers))
    repeats = iter([True, False])  # As after a NaN.
    monkeypatch.setattr(DetectionTrainer, "_handle_nan_recovery", lambda self, epoch: next(repeats))
    model = patch(YOLO("rotated.yaml", task="obb"), Closest(probiou))
    model.train(data="data.yaml", epochs=1)
    assert [(counts.epoch, sum(counts.objects.values())) for counts in lost_objects(model).history] == [(0, 4)]
    results = model.trainer.read_results_csv()
    assert min(results["train/angle_loss"] + results["val/angle_loss"]) > 0
    assert not mentions_our_code(model.trainer.best)
    assert model.model.detassign_rule == "Closest(formula=<function probiou>)"  # No address, or resuming would warn.


def test_resuming_a_plain_run_with_another_rule_warns(lines):
    YOLO("two_heads.yaml").save("plain.pt")
    model = patch(YOLO("plain.pt"), "atss")
    trainer = SimpleNamespace(model=model.model, resume=True, args=SimpleNamespace(resume="plain.pt"))
    model.callbacks["on_train_start"][-1](trainer)
    assert "detassign: until now, this run was trained with the rule of the model" in lines


def test_patching_the_model_inside_a_yolo_warns_that_train_would_lose_it(lines):
    model = patch(YOLO("two_heads.yaml"))
    assert not lines
    patch(model.model)
    assert "patch the YOLO" in lines[-1]


def test_a_worker_gets_the_rule_and_the_epoch_from_pickled_callbacks(cheap, monkeypatch):
    """As a DDP worker does: it has a new trainer, and nothing else of the process that called `patch`."""
    callbacks = pickle.dumps(patch(YOLO("two_heads.yaml"), da.get("tood", warmup_epochs=1)).callbacks)
    overrides = cheap | {"model": "two_heads.yaml", "data": "data.yaml", "epochs": 2}
    trainer = DetectionTrainer(overrides=overrides, _callbacks=pickle.loads(callbacks))
    used, assign = [], da.Rule.assign

    def noting(rule, *arguments):
        if not isinstance(rule, da.TaskAligned) and arguments[0].objects.batch_size == 4:
            used.append(type(rule))
        return assign(rule, *arguments)

    monkeypatch.setattr(da.Rule, "assign", noting)
    trainer.train()
    assert used == [da.ATSS, da.ATSS, da.TOOD, da.TOOD]  # Each epoch trains, then validates.
    assert len(lost_objects(trainer).history) == 2


def test_a_trainer_can_be_patched_and_a_bypass_is_noticed(cheap):
    trainer = patch(DetectionTrainer(overrides=cheap | {"model": "two_heads.yaml", "data": "data.yaml", "epochs": 1}))

    def bypass(trainer):
        trainer.model.criterion = lambda preds, batch: (preds["one2many"]["scores"].mean(), {"own": torch.ones(())})

    trainer.add_callback("on_train_batch_start", bypass)
    with pytest.raises(RuntimeError, match="replaced or bypassed the criterion"):
        trainer.train()


def test_a_yolo_saves_without_us_and_unpatches():
    model = YOLO("two_heads.yaml")
    callbacks = {event: list(each) for event, each in model.callbacks.items()}
    patch(patch(model), "atss").save("saved.pt")
    assert torch_safe_load("saved.pt", safe_only=True)
    assert lost_objects(model.model) is lost_objects(model)
    assert not mentions_our_code("saved.pt")
    assert patch(YOLO("saved.pt")).predict("images/0.png", imgsz=64, verbose=False)
    with pytest.raises(RuntimeError, match="call unpatch first"):
        model.tune()
    assert unpatch(model).callbacks == callbacks
    assert model.tune.__func__ is YOLO.tune
