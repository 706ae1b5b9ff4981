"""The steps as an author may combine them, rightly or by mistake."""

import math
from dataclasses import dataclass

import numpy as np
import pytest

import detassign as da
from detassign.recipes import centered_in, finish, iou, near_center, nearest_per_level, touching
from tests.support.presets import scene_of
from tests.support.running import assert_identical, assign, every_backend


@dataclass(frozen=True)
class Steps(da.Rule):
    """`steps(scene, near, overlap)` gives the arguments of `finish`."""

    steps: object

    def recipe(self, scene):
        finish(*self.steps(scene, near_center(scene, 2.5), iou(scene.pair.object, scene.pair.predicted)))


def result(steps, backend="reference", scene=None):
    return assign(Steps(steps), scene or scene_of("yolov8"), backend)


@every_backend
def test_a_limit_holds_on_each_level(backend):
    limited = result(lambda s, near, q: [near.top(7, by=q, per_level=True, limit=2).best_object(by=q)], backend)
    assert_identical(limited, result(lambda s, near, q: [near.top(2, by=q, per_level=True).best_object(by=q)]))


@every_backend
def test_a_limit_that_is_nan_is_one(backend):
    def steps(scene, near, q):
        none = near.where(q > 2)
        return [none.then(near).top(9, by=q, limit=none.sum(q, 1) / none.count()).best_object(by=q)]

    assert_identical(result(steps, backend), result(lambda s, near, q: [near.top(1, by=q).best_object(by=q)]))


def test_a_quality_that_reads_a_diverged_prediction_is_zero():
    scene = scene_of("yolov8")
    scene = scene.replace(predicted_boxes=scene.predicted_boxes * math.nan)
    found = result(lambda s, near, q: [near.best_object(), q], scene=scene)
    assert found.positive.any()
    assert (found.quality == 0).all()


def test_numbers_may_come_from_numpy():
    given = result(lambda s, near, q: [near_center(s, np.float32(1.5)).top(np.int64(3), by=q).best_object()])
    assert_identical(given, result(lambda s, near, q: [near_center(s, 1.5).top(3, by=q).best_object()]))


MISTAKES = {
    "cannot depend on the prior": [
        lambda s, near, q: [centered_in(s, s.pair.predicted).best_object()],
        lambda s, near, q: [near.top(5, by=q, limit=5 * q).best_object()],
    ],
    "cannot depend on the object": [lambda s, near, q: [touching(s, s.pair.object).best_object()]],
    "cannot read an object": [lambda s, near, q: [near.best_object(), None, q > 0.3]],
    "only in the set that it returned": [
        lambda s, near, q: [(best := near.top(5, by=q)).best_object(), best.value],
        lambda s, near, q: [near.best_object(by=near.top(5, by=q).value)],
        lambda s, near, q: [(best := near.top(5, by=q)).top(2, by=0.0).where(best.value > 0.5).best_object()],
        lambda s, near, q: [near.best_object(by=near.top(5, by=q).stored(q))],
    ],
    "must be true or false": [
        lambda s, near, q: [near.where(s.pair.level).best_object()],
        lambda s, near, q: [near.best_object().where(q)],
        lambda s, near, q: [near.best_object(), None, s.pair.stride.x],
    ],
    "in brackets": [lambda s, near, q: [near.where(q > 0.1 & q < 0.5).best_object()]],
    "takes a matching": [lambda s, near, q: [near]],
    "limit=": [lambda s, near, q: [near.top(near.count(), by=q).best_object()]],
}


@pytest.mark.parametrize(("cause", "steps"), [(cause, each) for cause, some in MISTAKES.items() for each in some])
def test_a_mistake_is_named_with_its_line(cause, steps):
    with pytest.raises(da.FormulaError, match=rf"test_own_steps\.py, line \d+, .*{cause}"):
        result(steps)


@pytest.mark.parametrize(
    ("name", "steps"),
    [
        ("k", lambda s, near, q: near.top(0, by=q)),
        ("k", lambda s, near, q: near.top(3.0, by=q)),
        ("k", lambda s, near, q: nearest_per_level(s, -1)),
        ("radius", lambda s, near, q: near_center(s, math.nan)),
        ("at_most", lambda s, near, q: near.sum(q, 0)),
        ("at_most", lambda s, near, q: near.sum(q, 1e10)),
    ],
)
def test_a_number_out_of_range_is_named(name, steps):
    with pytest.raises(ValueError, match=f"{name} is .*; expected"):
        result(steps)


def test_a_field_that_could_change_is_named():
    with pytest.raises(TypeError, match=r"Steps: steps is \[1\].*tuple"):
        result([1])
