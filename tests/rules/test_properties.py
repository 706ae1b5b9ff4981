"""Seeded random scenes: windows miss nothing that a dense scan finds, and images do not affect one another."""

import zlib
from functools import cache

import pytest
import torch

import detassign as da
from tests.support.oracles import oracle
from tests.support.running import (
    FAST_BACKENDS,
    assert_close,
    assert_identical,
    assert_same_matches,
    assign,
    fast_backends,
)
from tests.support.scenes import KINDS, Layout, Scene, random_scene, seeded, with_predictions, with_random_regions

SIZE = (100, 140)  # No stride divides both sides.
STRIDES = (8, 16, 32)
# Rows and columns differ in stride, and the last levels do not cover the image.
UNEVEN = {"strides": ((7, 8), (14, 17), (25, 35)), "level_sizes": ((15, 18), (7, 8), (4, 4))}


def scaled(*shapes, strides=STRIDES):
    return [[(w * stride, h * stride) for w, h in shapes] for stride in strides]


LAYOUTS = {
    "points": Layout(SIZE, STRIDES),
    "corner points": Layout(SIZE, (8, 16, 32, 64, 128), offset=0.0),
    "uneven points": Layout(SIZE, **UNEVEN),
    "squares": Layout(SIZE, (8, 16, 32, 64, 128), scaled((8, 8), strides=(8, 16, 32, 64, 128)), offset=0.0),
    "one level": Layout(SIZE, (8,), [[(24, 24)]]),
    # Equal areas in half pixels, so that IoUs tie exactly.
    "three shapes": Layout(SIZE, STRIDES, scaled((4.5, 2), (3, 3), (2, 4.5))),
    # Rounding of the corners splits ties.
    "irrational shapes": Layout(SIZE, STRIDES, scaled((32**0.5, 8**0.5), (4, 4), (8**0.5, 32**0.5)), offset=0.0),
    # Anchors smaller than their cells leave gaps, and the levels differ in their number of shapes.
    "uneven shapes": Layout(SIZE, shapes=[[(5, 4)], [(12, 30), (30, 12)], [(20, 20), (50, 70), (90, 40)]], **UNEVEN),
}

ANCHORS = ("three shapes", "irrational shapes", "uneven shapes", "squares")
NEAREST = ("squares", "three shapes", "uneven shapes", "one level", "points")
POINTS = ("points", "corner points", "uneven points")

RULES = {
    "thresholds": (da.MaxIoU(0.45, 0.3, ignore_below_iou=0.05, low_quality="none"), ANCHORS),
    "own best": (da.MaxIoU(low_quality="own_best", ignore_padding=False), ANCHORS),
    "own best within the border": (
        da.MaxIoU(0.7, 0.3, low_quality="own_best", allowed_border=0, border_inclusive=True),
        ANCHORS,
    ),
    "claim": (da.MaxIoU(low_quality="claim"), ANCHORS),
    "claim above a minimum": (
        da.MaxIoU(0.7, 0.3, low_quality="claim", low_quality_iou=0.1, crowd_iof=0.3, crowd_over="region"),
        ANCHORS,
    ),
    "claim first": (da.MaxIoU(0.5, 0.5, low_quality="claim_first", allowed_border=8), ANCHORS),
    "atss": (da.ATSS(), NEAREST),
    "atss top 4 within the border": (da.ATSS(topk=4, anchor_scale=3.0, allowed_border=8), NEAREST),
    "atss top 20 with padding": (da.ATSS(topk=20, anchor_scale=5.0, ignore_padding=False), NEAREST),
    "simota center": (da.SimOTA(candidates="center", center_radius=1.5), POINTS),
    "simota narrow center": (da.SimOTA(candidates="center", center_radius=0.5, iou_topk=20), POINTS),
    "simota box or center": (da.SimOTA(candidates="box_or_center", center_radius=2.5), POINTS),
    "aligned": (da.TaskAligned(), POINTS[:2]),
    "aligned classic": (da.TaskAligned(topk=13, alpha=1.0, beta=4.0, enlarge_below=0, enlarge_to=0), POINTS),
    "aligned top 1": (da.TaskAligned(topk=1), POINTS[:2]),
    "aligned top 7 then 2": (da.TaskAligned(topk=7, final_topk=2, enlarge_below=8, enlarge_to=24), POINTS),
}
SETUPS = [(rule, layout) for rule, (_, layouts) in RULES.items() for layout in layouts]
VARIANTS = ("plain", "padded, with crowds", "listed and masked")

every_setup = pytest.mark.parametrize(("name", "layout"), SETUPS)
every_rule = pytest.mark.parametrize(("name", "layout"), [(rule, layouts[0]) for rule, (_, layouts) in RULES.items()])


@cache
def scene_for(layout: str, variant: str, small: bool = False) -> Scene:
    """An image for each kind of box and an empty one; or, for the interpreter, one box of each kind in two images."""
    seed = zlib.crc32(f"{layout} {variant}".encode())
    images = [(kind, 24 if kind == "crowded" else 7) for kind in KINDS] + [("mixed", 0)]
    padded = variant == "padded, with crowds"
    if small:
        images = [(kind, 1) for kind in (*KINDS, "crowded", "crowded")]
    scene = random_scene(LAYOUTS[layout], SIZE, images, seed, trained=not padded, padded=padded and not small)
    if small:
        sizes = torch.tensor([SIZE, (70, 101)]) if padded else None
        first = scene.boxes[:, :2].lt(torch.tensor([101, 70])).all(1) & (scene.image % 3 == 0)
        scene = scene.replace(image=first.long(), batch_size=2, image_sizes=sizes)
        scene = with_predictions(scene, seed, trained=not padded)
    if padded:
        scene = with_random_regions(scene, seed)
    if variant == "listed and masked":
        generator = seeded(seed)
        scene = scene.listed().replace(
            prior_valid=torch.rand(scene.batch_size, len(scene.grid), generator=generator) < 0.7,
            valid=torch.rand(len(scene.boxes), generator=generator) < 0.85,
        )
    return scene


@cache
def expected_for(name: str, layout: str, variant: str):
    return oracle(RULES[name][0], scene_for(layout, variant))


@fast_backends
@pytest.mark.parametrize("variant", VARIANTS)
@every_setup
def test_equals_the_dense_scan(name, layout, variant, backend):
    expected = expected_for(name, layout, variant)
    assert expected.positive.any()
    assert_close(assign(RULES[name][0], scene_for(layout, variant), backend), expected)


# Each rule meets one layout and variant in turn, which keeps the interpreter's share of the time small.
@pytest.mark.parametrize(
    ("name", "layout", "variant"),
    [(name, own[i % len(own)], VARIANTS[i % 3]) for i, (name, (_, own)) in enumerate(RULES.items())],
)
def test_triton_equals_the_dense_scan_of_a_small_scene(name, layout, variant):
    rule, scene = RULES[name][0], scene_for(layout, variant, small=True)
    expected = oracle(rule, scene)
    assert expected.positive.any()
    assert_close(assign(rule, scene, "triton"), expected)


@pytest.mark.parametrize("variant", VARIANTS)
@pytest.mark.parametrize(
    ("name", "layout"), [setup for setup in SETUPS if setup[1] in POINTS and "atss" not in setup[0]]
)
def test_scenes_have_no_near_ties(name, layout, variant):
    """Otherwise rounding, which differs between processors, could decide the comparisons above."""
    scene = scene_for(layout, variant)
    shaken = scene.replace(logits=scene.logits + 1e-5 * torch.randn(scene.logits.shape, generator=seeded(0)))
    assert_same_matches(oracle(RULES[name][0], shaken).matched, expected_for(name, layout, variant).matched)


@fast_backends
@every_rule
def test_priors_may_differ_between_images(name, layout, backend):
    scene = scene_for(layout, "plain")
    shift = torch.randint(-12, 13, (scene.batch_size, len(scene.grid), 2), generator=seeded(0)) / 4
    scene = scene.replace(prior_boxes=scene.layout.boxes + shift.repeat(1, 1, 2))
    assert_close(assign(RULES[name][0], scene, backend), oracle(RULES[name][0], scene))


@fast_backends
@every_rule
def test_an_image_does_not_depend_on_the_others(name, layout, backend):
    rule, scene = RULES[name][0], scene_for(layout, "padded, with crowds")
    together = assign(rule, scene, backend)
    for image in range(scene.batch_size):
        alone = assign(rule, scene.alone(image), backend).renumbered((scene.image == image).nonzero()[:, 0])
        assert_close(alone, together.image(image))


@fast_backends
@every_rule
def test_interleaving_the_images_changes_nothing(name, layout, backend):
    rule, scene = RULES[name][0], scene_for(layout, "padded, with crowds")
    # The order within an image stays, because it breaks ties.
    slots = scene.image[torch.randperm(len(scene.image), generator=seeded(0))]
    order = slots.argsort(stable=True).argsort()
    assert_close(assign(rule, scene.take(order), backend).renumbered(order), assign(rule, scene, backend))


@every_rule
def test_results_repeat_whatever_the_number_of_threads(name, layout):
    rule, scene = RULES[name][0], crowd_for(layout)
    threads = torch.get_num_threads()
    try:
        torch.set_num_threads(1)
        first = assign(rule, scene, "numba")
        torch.set_num_threads(3)
        for _ in range(3):
            assert_identical(assign(rule, scene, "numba"), first)
    finally:
        torch.set_num_threads(threads)


@every_rule
def test_backends_agree_on_a_crowd(name, layout):
    rule, scene = RULES[name][0], crowd_for(layout)
    expected = assign(rule, scene, "reference")
    for backend in FAST_BACKENDS[1:]:
        assert_close(assign(rule, scene, backend), expected)


@cache
def crowd_for(layout: str) -> Scene:
    """More objects in one image than any tile, chunk or peer's cap holds."""
    return random_scene(LAYOUTS[layout], SIZE, [("mixed", 300), ("tiny", 130), ("crowded", 1)], seed=1)
