from dataclasses import replace

import pytest

import detassign as da
from detassign.audit.fitting import fit_anchors
from detassign.audit.placing import Placed, Scaling
from tests.audit.sets import PLAIN, SIDE, crowds, read


def test_each_remedy_is_what_an_audit_with_that_change_finds(tmp_path):
    dataset, method = read(tmp_path, crowds(images=2)), da.Method.of("ssd")
    advice = da.audit(dataset, method, SIDE).advice
    fitted = fit_anchors(Placed(dataset, Scaling(SIDE)), (4, 6, 6, 6, 4, 4))
    changes = {
        "as it is": (method, SIDE),
        "at 192 px": (method, 192),
        "at 256 px": (method, 256),
        "with a stride-4 level": (method.with_strides((4, 8, 16, 32, 64, 100, 300)), SIDE),
        "with fitted anchors": (method.with_shapes(fitted), SIDE),
        "with EnsurePositives": (replace(method, rule=da.EnsurePositives(method.rule)), SIDE),
        "with yolox": ("yolox", SIDE),
        "with yolov5": ("yolov5", SIDE),
    }
    assert {remedy.change for remedy in (advice.baseline, *advice.remedies)} == set(changes)
    for remedy in (advice.baseline, *advice.remedies):
        worst = da.audit(dataset, *changes[remedy.change], advice_images=0).worst
        assert (remedy.lost["none"], remedy.priors) == pytest.approx((worst.lost_share, worst.priors))
    assert advice.remedies[0].lost["none"] < advice.baseline.lost["none"]


def test_the_sample_is_seeded_and_the_audit_is_whole(tmp_path):
    dataset = read(tmp_path, crowds(images=8, objects=10))
    first, again = (da.audit(dataset, "centernet_original", 32, advice_images=3, seed=1) for _ in range(2))
    assert (first.advice.images, first.advice.objects, len(first.worst.rows)) == (3, 30, 80)
    assert first.advice == again.advice


def test_a_change_that_the_rule_refuses_is_left_out(tmp_path):
    advice = da.audit(read(tmp_path, [[PLAIN, (10, 10, 12, 12)]]), "yolov5", SIDE, predictions="end").advice
    sentences = [advice.sentence(remedy) for remedy in advice.remedies]
    assert "at 256 px, 0% are lost, not 50.0%, with 4 times the priors" in sentences
    assert not any("EnsurePositives" in sentence or "anchors" in sentence for sentence in sentences)


def test_nothing_is_tried_where_nothing_is_lost(tmp_path):
    assert da.audit(read(tmp_path, [[PLAIN]]), "fcos", SIDE).advice.remedies == []


def test_a_larger_size_comes_with_its_limit(tmp_path):
    dataset = read(tmp_path, crowds(images=1), size=(SIDE, 2 * SIDE))
    advice = da.audit(dataset, "fcos", SIDE, side="short", max_size=160).advice
    (remedy,) = (remedy for remedy in advice.remedies if remedy.how == "--imgsz 256 --max-size 320")
    followed = da.audit(dataset, "fcos", 256, side="short", max_size=320, advice_images=0)
    assert remedy.lost["none"] == pytest.approx(followed.worst.lost_share)
