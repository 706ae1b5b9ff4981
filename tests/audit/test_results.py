import pickle
from dataclasses import replace

import numpy as np
import pytest
import torch

import detassign as da
from detassign import Cause
from detassign.audit import trial
from detassign.audit.placing import Placed, Scaling
from tests.audit.sets import BETWEEN_POINTS, PLAIN, SIDE, crowds, read


def only_result(dataset, method, **options):
    (result,) = da.audit(dataset, method, **{"imgsz": SIDE, "advice_images": 0, "predictions": "end"} | options).results
    return result


@pytest.mark.parametrize(
    ("method", "stage", "box", "cause"),
    [
        ("fcos", "end", (50, 50, 50, 70), Cause.DROPPED),
        ("fcos", "end", (200, 200, 240, 240), Cause.DROPPED),
        ("yolov8", "end", (10, 10, 12, 30), Cause.DROPPED),
        ("fcos", "end", BETWEEN_POINTS, Cause.NO_CANDIDATE),
        ("atss", "end", BETWEEN_POINTS, Cause.NO_CANDIDATE),
        ("rpn", "end", BETWEEN_POINTS, Cause.UNDER_THRESHOLD),
        ("yolov5", "end", (10, 10, 12, 12), Cause.UNDER_THRESHOLD),
        ("yolov8", "start", (8, 8, 16, 16), Cause.NEGLIGIBLE),
        ("yolov8", "end", (8, 8, 16, 16), Cause.NONE),
    ],
)
def test_causes(tmp_path, method, stage, box, cause):
    result = only_result(read(tmp_path, [[PLAIN], [], [PLAIN, box]]), method, predictions=stage)
    assert result.cause.tolist() == [Cause.NONE, Cause.NONE, cause]
    assert (result.positives[2] > 0) == (cause in (Cause.NONE, Cause.NEGLIGIBLE))


@pytest.mark.parametrize("method", ["atss", "fcos", "yolov1", "roi", "fsaf"])
def test_the_neighbour_is_named_by_its_row(tmp_path, method):
    crowd, other = (0, 0, 9, 9, 0, 1), (0, 100, 28, 128)
    result = only_result(read(tmp_path, [[PLAIN], [crowd, other, PLAIN, PLAIN]]), method)
    assert result.rows.tolist() == [0, 2, 3, 4]
    assert (result.cause[3], result.neighbour[3]) == (Cause.NEIGHBOUR, 3)


def test_the_neighbour_is_the_one_that_holds_the_prior(tmp_path):
    lost, holder, most_alike = (11, 11, 19, 13), (11.5, 11.5, 12.5, 12.5), (11, 13, 19, 15)
    result = only_result(read(tmp_path, [[most_alike, holder, lost]]), "fcos")
    assert result.neighbour.tolist() == [-1, -1, 1]


def test_an_ignore_region_is_a_cause_of_its_own(tmp_path):
    result = only_result(read(tmp_path, [[PLAIN, (-500, -500, 500, 500, 0, 1)], [PLAIN]]), da.MaxIoU(crowd_iof=0.01))
    assert result.cause.tolist() == [Cause.IGNORE_REGION, Cause.NONE]


def test_fsaf_sees_the_classes(tmp_path):
    near = (41, 41, 102, 102)
    result = only_result(read(tmp_path, [[PLAIN, near], [PLAIN, (*near, 1)]], classes="ab"), "fsaf")
    assert result.lost[[0, 2]].tolist() == [True, False]


@pytest.mark.parametrize("method", ["atss", "yolov5", "rpn"])
def test_counts_are_the_rules_own(tmp_path, method):
    dataset, grid = read(tmp_path, crowds()), da.default_grid(method, (SIDE, SIDE))
    assignment = da.get(method)(grid, da.Objects(dataset.boxes, dataset.labels, dataset.image, len(dataset)))
    result, (owner, prior) = only_result(dataset, method), assignment.pairs().T
    expected = np.zeros_like(result.level_positives)
    np.add.at(expected, (owner, grid.at(None, prior).level), 1)
    assert np.array_equal(result.level_positives, expected)
    quality = assignment.quality[dataset.image[owner], prior]
    assert np.allclose(result.weight, torch.zeros(len(expected)).index_add(0, owner, quality))
    assert np.allclose(result.target, torch.zeros(len(expected)).scatter_reduce(0, owner, quality, "amax"))


@pytest.mark.parametrize("method", da.list_methods())
def test_every_preset_can_be_audited(tmp_path, method):
    dataset = read(tmp_path, [[(8, 8, 56, 56)]], size=(64, 64))
    assert only_result(dataset, method, imgsz=64).positives[0] > 0


def test_batches_threads_and_backends_change_nothing(tmp_path, monkeypatch):
    dataset = read(tmp_path, crowds(images=6, objects=80))
    whole = only_result(dataset, "yolov8")
    monkeypatch.setattr(trial, "_BATCH_PRIORS", 8000)
    monkeypatch.setattr(torch, "get_num_threads", lambda: 2)
    with da.backend("numba"):
        split = only_result(dataset, "yolov8")
    assert (whole.cause == Cause.NEIGHBOUR).any()
    for field in ("level_positives", "cause", "neighbour"):
        assert np.array_equal(getattr(whole, field), getattr(split, field))


@pytest.mark.parametrize(
    "method",
    [
        "rpn",
        da.MaxIoU(low_quality="own_best", low_quality_iou=0.05),
        da.MaxIoU(low_quality="claim_first", low_quality_iou=0.05),
        "roi",
        da.get("nwd", low_quality_iou=0.7),
        da.MaxIoU(0.05, 0.02, low_quality="none", crowd_iof=0.01),
    ],
    ids=["rpn", "own_best", "claim_first", "proposals", "nwd", "thresholds"],
)
def test_ruling_objects_out_together_changes_no_cause(tmp_path, monkeypatch, method):
    images = [[*boxes, *boxes[:2], (0, 0, 50, 50, 0, 1)] for boxes in crowds(images=2, objects=30)]
    dataset = read(tmp_path, images)
    together = only_result(dataset, method)
    monkeypatch.setattr(trial, "_rules_out_together", lambda rule: False)
    each = only_result(dataset, method)
    assert each.lost.any()
    assert np.array_equal(together.cause, each.cause)
    assert np.array_equal(together.neighbour, each.neighbour)


def test_hopeless_objects_are_not_run_one_by_one(tmp_path):
    result = only_result(read(tmp_path, [[PLAIN, BETWEEN_POINTS, BETWEEN_POINTS, PLAIN]]), "rpn")
    step = next(result.trial.steps(np.array([0])))
    assert [part.tolist() for part, _ in result.trial.alone(step, np.array([0, 1, 2]), regions=True)] == [[0]]


def test_the_start_uses_the_warm_up(tmp_path):
    dataset = read(tmp_path, crowds())
    start, warm_up = only_result(dataset, "tood", predictions="start"), only_result(dataset, "atss")
    assert np.array_equal(start.level_positives, warm_up.level_positives)


def test_a_wrapper_is_run_and_not_just_its_core(tmp_path):
    assert not only_result(read(tmp_path, [[BETWEEN_POINTS]]), da.EnsurePositives(da.get("fcos"))).lost.any()


def test_a_rule_takes_the_priors_and_head_of_the_preset_most_like_it():
    method, preset = da.Method.of(da.get("yolov8", topk=13)), da.Method.of("yolov8")
    assert (method.grid, method.head) == (preset.grid, preset.head)
    own = da.Method.of("fcos", grid=da.Grid((32, 32), (4, 8), offset=0))
    assert own.grid((64, 96)) == da.Grid((64, 96), (4, 8), offset=0)


@pytest.mark.parametrize(
    ("rule", "preset"),
    [
        (da.get("retinanet", negative_iou=0.5), "retinanet"),
        (da.get("retinanet", positive_iou=0.4, negative_iou=0.3), "retinanet"),
        (da.EnsurePositives(da.get("ssd", positive_iou=0.4, negative_iou=0.4)), "ssd"),
        (da.get("roi", positive_iou=0.7), "roi"),
        (da.get("yolo26"), "yolo26"),
        (da.get("yolov8"), "yolov8"),
        (da.MaxIoU(0.4, 0.3), "retinanet"),
        (da.MaxIoU(0.5, 0.5), "retinanet"),
        (da.TaskAligned(topk=13), "yolov8"),
    ],
)
def test_a_changed_parameter_does_not_change_the_detector(rule, preset):
    method, named = da.Method.of(pickle.loads(pickle.dumps(rule))), da.Method.of(preset)
    assert (method.grid, method.head, method.loss) == (named.grid, named.head, preset)


def test_the_report_names_the_priors_that_a_rule_was_lent(tmp_path):
    report = da.audit(read(tmp_path, [[PLAIN]]), ["fcos", da.MaxIoU(0.4, 0.3)], SIDE, advice_images=0)
    assert report.assumptions() == {"MaxIoU": "priors based on those of retinanet"}
    with pytest.raises(OSError, match="one of the inputs"):
        report.write_json(tmp_path / "set.json")


def test_rotated_boxes_reach_the_rules_that_take_them(tmp_path):
    dataset = read(tmp_path, [[(20, 20, 236, 236)]], size=(256, 256))
    dataset = replace(dataset, oriented=torch.tensor([[128.0, 128, 300, 8, np.pi / 4]]))
    rotated, upright = only_result(dataset, "yolov8_obb"), only_result(dataset, "yolov8")
    assert (rotated.sides.tolist(), upright.sides.tolist()) == ([[150, 4]], [[108, 108]])
    step = next(rotated.trial.steps(np.array([0])))
    x, y = step.priors.centers()[step.positives().prior].T
    assert len(x) > 0
    assert ((x - y).abs() <= 8 * 2**0.5).all()


@pytest.mark.parametrize(
    ("scaling", "size", "canvas"),
    [
        (Scaling(200), [100, 200], [200, 200]),
        (Scaling(100, "short", 1000), [100, 200], [128, 224]),
        (Scaling(120, "short"), [100, 200], [128, 224]),
        (Scaling(100, scale_range=(2, 2)), [100, 200], [100, 100]),
    ],
)
def test_scaling(tmp_path, scaling, size, canvas):
    placed = Placed(read(tmp_path, [[(-40, 20, 80, 400)]], size=(200, 400)), scaling)
    assert (placed.image_sizes.tolist(), placed.canvases.tolist()) == ([size], [canvas])
    assert placed.boxes.tolist() == [[0, 10, 40, 100]]


def test_augmentation_adds_results_and_crops_nothing(tmp_path):
    dataset = read(tmp_path, crowds())
    plain, scaled = da.audit(dataset, "fcos", SIDE, scale_range=(2, 2), advice_images=0).results
    assert (plain.name, scaled.name) == ("fcos", "fcos scaled")
    assert np.array_equal(scaled.cause, only_result(dataset, "fcos", imgsz=2 * SIDE).cause)


def test_summaries_agree_with_the_arrays(tmp_path):
    images = [[(*box, number % 2) for number, box in enumerate(own)] for own in crowds()]
    report = da.audit(read(tmp_path, images, classes="abc"), "fcos", SIDE, advice_images=0)
    (result,), (summary,) = report.results, report.summaries
    for groups in (summary.by_size, summary.by_shape, summary.by_class):
        assert sum(group.lost for group in groups) == result.lost.sum() == sum(summary.overall.causes.values())
    for group, own in ((summary.by_class[1], slice(1, None, 2)), (summary.by_size[1], result.sides.prod(1) // 16)):
        own = own if isinstance(own, slice) else (own >= 1) & (own < 4)
        assert (group.objects, group.lost) == (len(result.lost[own]), result.lost[own].sum())
        expected = np.median(result.target[own]), result.weight[own].mean(), result.positives[own].mean()
        assert (group.median_target, group.mean_weight, group.mean_positives) == pytest.approx(expected, rel=1e-5)
    assert summary.by_class[2].objects == 0
    assert sum(level.positives for level in summary.by_level) == result.positives.sum()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"method": []}, "method is empty"),
        ({"imgsz": 0}, "imgsz is 0"),
        ({"imgsz": 10**6}, "the limit is 8192"),
        ({"side": "wide"}, "side is 'wide'"),
        ({"max_size": 900}, "side='short'"),
        ({"scale_range": (2, 1)}, "scale_range is"),
        ({"scale_range": (1, float("inf"))}, "scale_range is"),
        ({"predictions": "middle"}, "predictions is"),
        ({"negligible": float("nan")}, "negligible is"),
        ({"advice_images": -1}, "advice_images is"),
    ],
)
def test_wrong_settings_are_refused_before_reading(options, message):
    with pytest.raises(ValueError, match=message):
        da.audit("no such file", **options)


def test_a_set_needs_objects_and_sizes(tmp_path):
    with pytest.raises(ValueError, match="no objects"):
        da.audit(read(tmp_path, [[(*PLAIN, 0, 1)]]))
    with pytest.raises(da.DatasetError, match="--image-sizes"):
        da.audit(read(tmp_path, [[PLAIN]], size=(0, 0)))
