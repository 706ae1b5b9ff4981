"""A rule that a user writes."""

import math
from dataclasses import dataclass

import numpy as np
import pytest
import torch

import detassign as da
from detassign.recipes import centered_in, exp, finish, maximum, sqrt, squared_distance
from tests.losses.heads import head_for, outcome
from tests.support.presets import scene_of
from tests.support.running import assert_close, assign, call, every_backend


def similarity(a, b):
    return exp(-sqrt(squared_distance(a.center, b.center) + squared_distance(a.size, b.size) / 4) / 12.8)


@dataclass(frozen=True)
class Closest(da.Rule):
    formula: object = similarity

    def recipe(self, scene):
        value = self.formula(scene.pair.object, scene.pair.predicted)
        finish(centered_in(scene, scene.pair.object).top(3, by=value).best_object(by=value), quality=value)


@every_backend
def test_it_runs_on_every_backend_and_its_formula_on_tensors(backend):
    scene = scene_of("yolov8")
    result = call(Closest(), scene, backend)
    assert result.positive.any()
    boxes = (da.recipes.Box(*x[result.positive.cpu()].unbind(1)) for x in (result.boxes().cpu(), scene.predicted_boxes))
    torch.testing.assert_close(result.quality[result.positive].cpu(), similarity(*boxes))
    assert_close(assign(Closest(), scene, backend), assign(Closest(), scene, "reference"))


def test_it_goes_under_a_criterion():
    scene, criterion = scene_of("yolov8"), da.criterion("yolov8", Closest())
    assert outcome(criterion, scene, head_for(criterion, scene)).is_finite()


def test_it_needs_no_source_file_and_may_be_defined_again():
    """As in a notebook."""
    cell = """
@dataclass(frozen=True)
class Mine(da.Rule):
    def recipe(self, scene):
        finish(centered_in(scene, scene.pair.object).top({}, by=0.0).best_object())
"""
    scene, names = scene_of("yolov8").take(torch.tensor([0])), dict(globals())
    for k in (1, 2):
        exec(cell.format(k), names)
        assert assign(names["Mine"](), scene, "reference").positive.sum() == k


@pytest.mark.parametrize(
    "formula",
    [
        lambda a, b: math.exp(a.width),
        lambda a, b: torch.exp(a.width),
        lambda a, b: np.exp(a.width),
        lambda a, b: a.width if a.width > b.width else b.width,
        lambda a, b: max(a.width, b.width),
        lambda a, b: a.width.clamp(min=0),
        lambda a, b: a.width**b.width,
        lambda a, b: a.width % 2,
        lambda a, b: maximum(a.width, torch.tensor(2.0)),
    ],
)
def test_a_formula_that_cannot_be_compiled_is_named_with_what_is_allowed(formula):
    line = formula.__code__.co_firstlineno
    with pytest.raises(da.FormulaError, match=rf"(?s)test_own_rule.py, line {line},.*lambda a, b.*sqrt.*where"):
        call(Closest(formula), scene_of("yolov8"), "reference")


def test_a_rule_that_could_change_is_refused():
    class Loose(Closest):
        def __init__(self):
            pass

    with pytest.raises(TypeError, match="frozen=True"):
        call(Loose(), scene_of("yolov8"), "reference")


def test_a_new_recipe_does_not_inherit_the_bounds_of_the_old():
    @dataclass(frozen=True)
    class Wider(da.TaskAligned):
        def recipe(self, scene):
            Closest().recipe(scene)

    assert Wider().most_positives(scene_of("yolov8").grid.layout) is None
    assert Wider().window(None) is None


def test_a_compiled_rule_without_a_plan_has_its_objects_checked():
    @dataclass(frozen=True)
    class Nothing(da.Rule):
        def assign(self, batch, generator, epoch):
            return da.Assignment(torch.full((1, len(batch.priors)), -1, dtype=torch.int32), batch.objects)

    grid, zero = da.Grid((64, 64), (8,)), torch.zeros(1, dtype=torch.int64)

    def matched(boxes):
        return Nothing()(grid, da.Objects(boxes, zero, zero, 1)).matched

    torch.compiler.reset()
    with pytest.raises(da.LabelError, match="swapped corners"):
        torch.compile(matched, fullgraph=True, backend="aot_eager")(torch.tensor([[9.0, 9, 1, 1]]))


@pytest.mark.parametrize("name", ["boxes", "faults", "matched"])
def test_an_output_may_not_take_the_name_of_another_tensor(name):
    @dataclass(frozen=True)
    class Exporting(Closest):
        def recipe(self, scene):
            super().recipe(scene)
            scene.export_objects(**{name: scene.pair.object.area})

    with pytest.raises(ValueError, match=f"Exporting names an output '{name}'"):
        call(Exporting(), scene_of("yolov8"), "numba")


def test_a_recipe_that_does_not_finish_is_told_so():
    @dataclass(frozen=True)
    class Unfinished(da.Rule):
        def recipe(self, scene):
            return centered_in(scene, scene.pair.object).best_object()

    with pytest.raises(ValueError, match=r"Unfinished\.recipe must end with finish"):
        call(Unfinished(), scene_of("yolov8"), "reference")
