"""Valid but unusual scenes, for every preset."""

import math

import torch

import detassign as da
from tests.support.presets import (
    SIZE,
    core_of,
    image_of,
    presets_on,
    result_of,
    rule_of,
    scene_of,
    takes_proposals,
)
from tests.support.running import (
    Result,
    assert_close,
    assert_identical,
    assign,
    call,
    placed,
    placed_rule,
)
from tests.support.scenes import centres, seeded

HEIGHT, WIDTH = SIZE


@presets_on("reference", "numba")
def test_result_is_well_formed(name, backend):
    scene, result = scene_of(name), result_of(name, backend)
    assert result.matched.shape == result.quality.shape == (scene.batch_size, len(scene.grid))
    assert (result.matched.dtype, result.quality.dtype) == (torch.int32, torch.float32)
    assert result.matched.min() >= da.IGNORED
    assert scene.image[result.matched[result.positive].long()].equal(result.positive.nonzero()[:, 0])
    assert (result.quality[~result.positive] == 0).all()
    assert ((result.quality >= 0) & (result.quality <= 1)).all()


@presets_on("reference", "numba", typical=["triton"])
def test_agrees_with_the_reference_and_repeats(name, backend):
    assert_close(result_of(name, backend), result_of(name, "reference"))
    assert_identical(assign(rule_of(name), scene_of(name), backend), result_of(name, backend))


@presets_on("numba")
def test_pairs_and_counts_agree_with_matched(name, backend):
    assignment, result = call(rule_of(name), scene_of(name), backend), result_of(name, backend)
    pairs = result.pairs.tolist()
    shown = {(image, result.matched[image, prior].item(), prior) for image, prior in result.positive.nonzero().tolist()}
    assert pairs == sorted(pairs)
    paired = {(image, prior) for image, _, prior in pairs}
    if isinstance(rule_of(name), da.UniformMatching):  # A later entry can make a prior ignored, and its pair stays.
        paired = {place for place in paired if result.matched[place] != da.IGNORED}
    assert paired == {(image, prior) for image, _, prior in shown}
    assert shown <= set(map(tuple, pairs))
    assert isinstance(assignment, da.PairAssignment) or len(pairs) == len(shown)
    assert assignment.positives_per_object().cpu().equal(result.pairs[:, 1].bincount(minlength=5))


@presets_on("reference", "numba")
def test_an_image_without_objects_is_background(name, backend):
    assert (result_of(name, backend).matched[1] == da.BACKGROUND).all()


@presets_on("numba", each_class=["reference", "triton"])
def test_a_batch_without_objects_is_background(name, backend):
    scene = scene_of(name).take(torch.arange(0))
    assignment = call(rule_of(name), scene, backend)
    shape = (scene.batch_size, len(scene.grid))
    torch.testing.assert_close(assignment.matched.cpu(), torch.full(shape, da.BACKGROUND, dtype=torch.int32))
    torch.testing.assert_close(assignment.quality.cpu(), torch.zeros(shape))
    torch.testing.assert_close(assignment.labels().cpu(), torch.full(shape, -1))
    torch.testing.assert_close(assignment.boxes().cpu(), torch.zeros(*shape, 4))
    assert assignment.pairs().shape == (0, 2)
    assert Result.of(assignment).details.keys() == result_of(name, "reference").details.keys()
    assert assignment.lost().shape == assignment.positives_per_object().shape == (0,)


@presets_on("numba")
def test_an_image_does_not_depend_on_the_others(name, backend):
    scene = scene_of(name)
    for image in range(scene.batch_size):
        alone = assign(rule_of(name), scene.alone(image), backend).renumbered((scene.image == image).nonzero()[:, 0])
        assert_close(alone, result_of(name, backend).image(image))


@presets_on("numba", each_class=["reference"], typical=["triton"])
def test_objects_may_come_in_any_order_of_images(name, backend):
    order = torch.tensor([3, 0, 1, 4, 2])
    assert_close(assign(rule_of(name), scene_of(name).take(order), backend).renumbered(order), result_of(name, backend))


@presets_on("numba", typical=["triton"])
def test_fewer_priors_than_k(name, backend):
    scene = image_of(name, [[1, 2, 15.5, 15]], size=(16, 16))
    result = assign(rule_of(name), scene, backend)
    assert result.matched.shape == (1, len(scene.grid))
    assert_close(result, assign(rule_of(name), scene, "reference"))


@presets_on("numba")
def test_a_box_partly_outside_gets_positives(name, backend):
    scene = image_of(name, [[-25, -21, 50, 47], [WIDTH - 50, HEIGHT - 47, WIDTH + 25, HEIGHT + 21]])
    if takes_proposals(name):  # As published, the objects are among the proposals.
        scene = scene.edit("prior_boxes", (0, slice(2)), scene.boxes)
    assert call(rule_of(name), scene, backend).lost().tolist() == [False, False]


@presets_on("numba", each_class=["reference"])
def test_a_box_of_no_area_or_wholly_outside_gets_nothing_and_disturbs_nothing(name, backend):
    useless = [
        [60, 44, 60, 44],  # on a prior's centre
        [20, 44, 100, 44],
        [60, 10, 60, 80],
        [900, 900, 950, 950],
        [1e30, 0, 2e30, 50],  # its cells' numbers overflow an integer
        [WIDTH + 1, 20, WIDTH + 40, 60],  # anchors and centre radii reach these two
        [20, -40, 60, 0],
    ]
    scene = scene_of(name).append([*useless, useless[3]], image=[0] * len(useless) + [1])
    assignment, usual = call(rule_of(name), scene, backend, generator=seeded(0)), result_of(name, backend)
    result = Result.of(assignment)
    first_rows = {key: value[: len(usual.details[key])] for key, value in result.details.items()}
    assert_close(result._replace(details=first_rows), usual)
    assert assignment.lost()[5:].all()


@presets_on("reference", typical=["numba"])
def test_masked_objects_are_absent_whatever_they_hold(name, backend):
    junk = [[30, 30, 90, 70], [math.nan] * 4, [90, 70, 30, 30], [10, 10, 50, 50]]
    scene = scene_of(name).append(junk, image=[1, 0, 2, 99], labels=[0, -1, 1 << 40, 0])
    order = torch.tensor([5, 0, 6, 1, 2, 7, 3, 4, 8])
    scene = scene.replace(valid=torch.arange(9) < 5).take(order)
    assert_close(assign(rule_of(name), scene, backend).renumbered(order), result_of(name, backend))


@presets_on(each_class=["reference"], typical=["numba"])
def test_a_batch_of_masked_objects_is_background(name, backend):
    assignment = call(rule_of(name), scene_of(name).replace(valid=torch.zeros(5, dtype=torch.bool)), backend)
    assert (assignment.matched == da.BACKGROUND).all()
    assert not assignment.lost().any()


@presets_on(typical=["reference", "numba"])
def test_from_padded_gives_the_same_result(name, backend):
    scene = scene_of(name)
    slots = torch.tensor([0, 1, 2, 6, 7])
    boxes, labels, valid = torch.zeros(9, 4), torch.full((9,), -1), torch.zeros(9, dtype=torch.bool)
    boxes[slots], labels[slots], valid[slots] = scene.boxes, scene.labels, True
    scene = placed(scene.replace(boxes=boxes, labels=labels, valid=valid), backend)
    objects = da.Objects.from_padded(scene.boxes.view(3, 3, 4), scene.labels.view(3, 3), scene.valid.view(3, 3))
    with da.backend(backend):
        assignment = placed_rule(rule_of(name), scene.boxes.device)(scene.priors(), objects, scene.predictions())
    assert_close(Result.of(assignment), result_of(name, backend).renumbered(slots))


def has_crowd_test(rule) -> bool:
    return getattr(rule, "crowd_iof", None) is not None


@presets_on("reference")
def test_ignore_regions(name, backend):
    rule, region = rule_of(name), torch.tensor([49.0, 1.0, 127.0, 95.0])
    scene = scene_of(name).with_regions(region.repeat(2), image=[1, 0])
    result, plain = assign(rule, scene, backend), result_of(name, backend)
    assert_identical(result.image(2), plain.image(2))

    priors = scene.priors().boxes().expand(scene.batch_size, -1, 4)
    if isinstance(rule, da.Hungarian):  # A query lies where its prediction does.
        priors = scene.predicted_boxes
    if has_crowd_test(core_of(name)):
        within = ((priors[0, :, :2] >= region[:2]) & (priors[0, :, 2:] <= region[2:])).all(1)
        assert within.any()
        assert (result.matched[0, within] == da.IGNORED).all()
        # The published crowd tests do not run on an image without objects.
        assert (result.matched[1] == da.BACKGROUND).all()
    else:
        centred = ((centres(priors) > region[:2]) & (centres(priors) < region[2:])).all(-1)
        hidden = centred & (plain.matched == da.BACKGROUND) & torch.tensor([[True], [True], [False]])
        assert_close(result, plain._replace(matched=plain.matched.masked_fill(hidden, da.IGNORED), details=None))


@presets_on("reference")
def test_ignore_regions_in_a_batch_without_objects(name, backend):
    scene = scene_of(name).with_regions([49, 1, 127, 95], image=[1])
    empty = assign(rule_of(name), scene.take(torch.arange(0)), backend)
    assert_identical(empty.image(1), assign(rule_of(name), scene, backend).image(1))


@presets_on(each_class=["reference"], typical=["numba"])
def test_an_empty_list_of_regions_changes_nothing(name, backend):
    assert_identical(assign(rule_of(name), scene_of(name).with_regions([], []), backend), result_of(name, backend))
