import pytest
import torch

import detassign as da
from tests.losses.heads import assert_same, head_for, outcome
from tests.support.presets import SIZE, image_of, random_scene_of, scene_of
from tests.support.running import Result, assert_identical, assign, call, every_backend, fast_backends

NAMES = ["yolov8", "atss", "fcos", "retinanet_torchvision", "ota", "roi"]


def swarm(name, seed=0):
    return random_scene_of(name, SIZE, [("tiny", 25), ("mixed", 0), ("aligned", 8), ("edge", 6), ("thin", 5)], seed)


@fast_backends
@pytest.mark.parametrize("name", NAMES)
def test_every_object_gets_a_positive_and_none_loses_its_last(name, backend):
    scene = swarm(name)
    before, after = (call(rule, scene, backend) for rule in (da.get(name), da.EnsurePositives(da.get(name))))
    assert before.lost().any()
    assert not after.lost().any()
    assert after.rescue.added.equal(before.lost().int())
    changed = after.matched != before.matched
    assert changed.sum() == before.lost().sum()
    assert (after.quality[changed] >= 0.5).all()
    assert after.quality[~changed].equal(before.quality[~changed])


@every_backend
def test_backends_agree_on_a_larger_count(backend):
    rule, scene = da.EnsurePositives(da.get("fcos"), count=3), swarm("fcos")
    assert call(rule, scene, backend).positives_per_object().min() == 3
    assert_identical(assign(rule, scene, backend), assign(rule, scene, "reference"))


@pytest.mark.parametrize("name", ["yolov8", "atss"])
def test_nothing_changes_where_no_object_is_short(name):
    scene = image_of(name, [[10, 10, 70, 66], [60, 30, 120, 90]])
    result = call(da.EnsurePositives(da.get(name)), scene, "numba")
    assert not result.rescue.added.any()
    assert_identical(Result.of(result), assign(da.get(name), scene, "numba"))


def test_a_prior_is_taken_only_from_an_object_that_can_spare_it():
    def assign_on(size):
        boxes = torch.tensor([[0.0, 0, size[1], size[0]], [1, 1, 2, 2]])
        objects = da.Objects.from_list([boxes], [torch.tensor([0, 0])])
        return da.EnsurePositives(da.FCOS())(da.Grid(size, [8]), objects).matched.tolist()

    assert assign_on((8, 24)) == [[1, 0, 0]]
    assert assign_on((8, 8)) == [[0]]


def test_boxes_of_no_area_or_outside_stay_lost_and_removed_priors_stay_out():
    scene = image_of("atss", [[60, 44, 60, 44], [900, 900, 950, 950], [61, 61, 63.5, 63.5]])
    result = call(da.EnsurePositives(da.ATSS()), scene.replace(image_sizes=torch.tensor([[64, 64]])), "reference")
    assert result.lost().tolist() == [True, True, False]
    assert scene.grid.centers()[result.positive[0]].tolist() == [[56, 56]]
    assert result.rescue.outside.tolist() == [False, False, True]


@pytest.mark.parametrize("name", ["fcos_center", "yolov8"])
def test_a_distance_head_learns_the_smallest_box_that_holds_object_and_prior(name):
    scene = image_of(name, [[101, 61, 105, 65]])
    criterion = da.criterion(name, da.EnsurePositives(da.FCOS()))
    outputs = head_for(criterion, scene)
    assignment = criterion(scene.grid, scene.objects(), outputs).assignment
    assert scene.grid.centers()[assignment.positive[0]].tolist() == [[100, 60]]
    widened = da.Assignment(assignment.matched, image_of(name, [[99.5, 59.5, 105, 65]]).objects(), assignment.quality)
    expected = criterion.from_assignment(scene.grid, widened, outputs).terms
    result = outcome(criterion, scene, outputs)
    assert result.is_finite()
    torch.testing.assert_close(result.terms, expected)


def test_compiles_under_a_criterion_without_a_graph_break():
    scene, criterion = swarm("atss"), da.criterion("atss", da.EnsurePositives(da.ATSS()))
    outputs = head_for(criterion, scene)
    torch.compiler.reset()
    compiled = torch.compile(criterion, fullgraph=True, backend="eager")
    assert_same(outcome(compiled, scene, outputs), outcome(criterion, scene, outputs))


@pytest.mark.parametrize("name", ["yolov5", "centernet", "freeanchor", "autoassign"])
def test_a_rule_without_hard_matches_is_refused(name):
    with pytest.raises(ValueError, match="EnsurePositives"):
        call(da.EnsurePositives(da.get(name)), scene_of(name), "reference")


@pytest.mark.parametrize("count", [1, 3])
def test_backends_agree_on_listed_priors(count):
    """The rule and each round search the same boxes, among fewer and fewer priors."""
    rule, scene = da.EnsurePositives(da.get("roi").rule, count), swarm("roi")
    assert_identical(assign(rule, scene, "numba"), assign(rule, scene, "reference"))
