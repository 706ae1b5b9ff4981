"""Wrong labels raise, and diverged predictions do no harm, for every preset."""

import math
from functools import cache

import pytest
import torch

import detassign as da
from tests.support.presets import (
    every_bounded_preset,
    every_preset,
    presets_on,
    result_of,
    rule_of,
    scene_of,
)
from tests.support.running import (
    CPU_BACKENDS,
    Result,
    assert_close,
    assert_identical,
    assign,
    call,
    needs_gpu,
)
from tests.support.scenes import Scene

# Object 3 is the first of image 2.
WRONG = {
    "NaN": ("boxes", (3, 1), math.nan, "image 2, object 3: "),
    "infinity": ("boxes", (3, 2), math.inf, "image 2, object 3: "),
    "minus infinity": ("boxes", (3, 0), -math.inf, "image 2, object 3: "),
    "swapped x": ("boxes", 3, [60, 10, 20, 50], "image 2, object 3: "),
    "swapped y": ("boxes", 3, [20, 50, 60, 10], "image 2, object 3: "),
    "both swapped": ("boxes", 3, [60, 50, 20, 10], "image 2, object 3: "),
    "label C": ("labels", 3, 4, r"image 2, object 3: label 4 is outside 0\.\.3"),
    "label -1": ("labels", 3, -1, "image 2, object 3: label -1 "),
    "label that wraps to 0": ("labels", 3, 2**32, r"image 2, object 3: label \d+ (or beyond )?is outside"),
    "image B": ("image", 3, 3, "object 3"),
    "image -1": ("image", 3, -1, "object 3"),
    "image that wraps to 0": ("image", 3, 2**32, "object 3"),
}
PREDICTIONS = ("logits", "predicted_boxes", "objectness")
# These choose by geometry, and read predictions only to weigh their choice. So no prior replaces one that has diverged.
NO_SECOND_CHOICE = ("autoassign", "yolov5", "yolov6+warmup")


@presets_on("numba", typical=["reference"])
def test_wrong_labels_raise_at_once_on_a_cpu(name, backend):
    run = call if backend in CPU_BACKENDS else assign
    for *change, message in WRONG.values():
        with pytest.raises(ValueError, match=message):
            run(rule_of(name), scene_of(name).edit(*change), backend)
    assert_identical(assign(rule_of(name), scene_of(name), backend), result_of(name, backend))


@pytest.mark.parametrize("fault", WRONG)
def test_wrong_labels_raise_by_the_next_check_with_triton(fault):
    name = "fcos"  # Every rule starts with the same check, and this one is the quickest to interpret.
    *change, message = WRONG[fault]
    with pytest.raises(ValueError, match=message):
        assign(rule_of(name), scene_of(name).edit(*change), "triton")
    da.check()  # Raising has cleared the flag.


@needs_gpu
@every_bounded_preset
def test_wrong_labels_do_not_block_a_gpu_step(name):
    for *change, message in WRONG.values():
        assignment = call(rule_of(name), scene_of(name).edit(*change), "triton")
        with pytest.raises(ValueError, match=message):
            da.check()
        assert not (assignment.matched == 3).any()
        assert assignment.quality.isfinite().all()


@pytest.mark.parametrize(
    ("box", "image"),
    [([0, 0, math.nan, 50], 0), ([60, 0, 20, 50], 0), ([0, 0, 50, 50], 3), ([0, 0, 50, 50], -1)],
    ids=["NaN", "swapped", "image B", "image -1"],
)
@presets_on(typical=["reference", "numba"])
def test_a_wrong_ignore_region_raises(name, backend, box, image):
    with pytest.raises(ValueError, match=r"ignore|region"):
        assign(rule_of(name), scene_of(name).with_regions(box, [image]), backend)


@cache
def reads(name: str, field: str) -> bool:
    """Whether the preset's result depends on this prediction."""
    scene, usual = scene_of(name), result_of(name, "numba")
    for values in (getattr(scene_of(name, seed=1), field), getattr(scene, field) - 20):
        try:
            assert_identical(assign(rule_of(name), scene.replace(**{field: values}), "numba"), usual)
        except AssertionError:
            return True
    return False


def poison_is_contained(name: str, backend: str, poisons: list[tuple[str, float]]) -> tuple[Scene, Result]:
    """Poisons the positives of image 0, with each (prediction, value) in turn."""
    scene, usual = scene_of(name), result_of(name, backend)
    hit = []
    for turn, prior in enumerate(usual.positive[0].nonzero()[:, 0].tolist()):
        field, value = poisons[turn % len(poisons)]
        # Of a box, one coordinate is enough.
        scene = scene.edit(field, (0, prior, turn % 4) if field == "predicted_boxes" else (0, prior), value)
        hit += [prior] if reads(name, field) else []

    result = assign(rule_of(name), scene, backend)
    if not hit:
        assert_identical(result, usual)
    assert not result.positive[0, hit].any()
    if name in NO_SECOND_CHOICE:
        assert result.positive[0].equal(usual.positive[0].index_fill(0, torch.tensor(hit, dtype=torch.int64), False))
    else:
        assert (result.pairs[:, 0] == 0).any()
    assert all(value.isfinite().all() for value in (result.quality, *result.details.values()))
    assert_identical(result.image(2), usual.image(2))
    return scene, result


@pytest.mark.parametrize("value", [math.nan, math.inf, -math.inf])
@presets_on("numba")
def test_a_non_finite_prediction_cannot_match_and_does_not_spread(name, backend, value):
    for field in PREDICTIONS:
        poison_is_contained(name, backend, [(field, value)])


@presets_on("numba", typical=["triton"])
def test_a_mixture_of_non_finite_predictions(name, backend):
    poisons = [(field, value) for value in (math.inf, math.nan, -math.inf) for field in PREDICTIONS]
    scene, result = poison_is_contained(name, backend, poisons)
    assert_close(result, assign(rule_of(name), scene, "reference"))


@presets_on("numba", each_class=["reference"], typical=["triton"])
def test_a_wholly_diverged_model(name, backend):
    scene = scene_of(name)
    scene = scene.replace(**{field: torch.full_like(getattr(scene, field), math.nan) for field in PREDICTIONS})
    result = assign(rule_of(name), scene, backend)
    if any(reads(name, field) for field in PREDICTIONS):
        assert not result.positive.any()
        assert not result.quality.any()
    else:
        assert_identical(result, result_of(name, backend))


@presets_on("numba", typical=["reference"])
def test_saturated_logits_are_ordinary(name, backend):
    scene = scene_of(name)
    scene = scene.replace(logits=scene.logits.sign() * 200, objectness=torch.full_like(scene.objectness, 200))
    result = assign(rule_of(name), scene, backend)
    assert result.positive.any()
    assert result.quality.isfinite().all()


@presets_on("reference")
def test_predictions_are_needed_only_where_they_are_read(name, backend):
    scene = scene_of(name).replace(logits=None, predicted_boxes=None, objectness=None)
    if isinstance(rule_of(name), da.ShapeRatio):  # It reads them for `quality` alone, and can do without.
        usual = result_of(name, backend)
        assert_identical(assign(rule_of(name), scene, backend), usual._replace(quality=usual.positive.float()))
    elif any(reads(name, field) for field in PREDICTIONS):
        with pytest.raises(ValueError, match="predictions"):
            call(rule_of(name), scene, backend)
    else:
        assert_identical(assign(rule_of(name), scene, backend), result_of(name, backend))


@pytest.mark.parametrize("cut", [(slice(0, 2),), (slice(None), slice(1, None))], ids=["images", "priors"])
@every_preset
def test_predictions_of_another_size_raise_where_they_are_read(name, cut):
    scene = scene_of(name)
    scene = scene.replace(**{field: getattr(scene, field)[cut] for field in PREDICTIONS})
    if any(reads(name, field) for field in PREDICTIONS):
        with pytest.raises(ValueError, match=str(len(scene.grid)) if len(cut) == 2 else "3"):
            call(rule_of(name), scene, "numba")
    else:
        assert_identical(assign(rule_of(name), scene, "numba"), result_of(name, "numba"))


def test_predictions_on_another_device_raise():
    scene = scene_of("yolov8")
    scene = scene.replace(**{field: getattr(scene, field).to("meta") for field in PREDICTIONS})
    with pytest.raises(ValueError, match="meta"):
        da.get("yolov8")(scene.priors(), scene.objects(), scene.predictions())
