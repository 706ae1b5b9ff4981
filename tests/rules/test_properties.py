"""Seeded random scenes: windows miss nothing that a dense scan finds, and images do not affect one another."""

import zlib
from functools import cache

import pytest
import torch

import detassign as da
from tests.support.oracles import oracle
from tests.support.running import (
    EXHAUSTIVE,
    FAST_BACKENDS,
    assert_close,
    assert_identical,
    assert_same_matches,
    assign,
    assign_in_full,
    fast_backends,
)
from tests.support.scenes import (
    CLASSES,
    KINDS,
    Layout,
    Scene,
    random_boxes,
    random_scene,
    seeded,
    with_predictions,
    with_random_regions,
)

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
    "one level of points": Layout(SIZE, (4,), offset=0.0),
    "two points a cell": Layout(SIZE, ((100 / 7, 20),), [[(0, 0)] * 2], level_sizes=[(7, 7)]),
    # Anchors smaller than their cells leave gaps, and the levels differ in their number of shapes.
    "uneven shapes": Layout(SIZE, shapes=[[(5, 4)], [(12, 30), (30, 12)], [(20, 20), (50, 70), (90, 40)]], **UNEVEN),
}

ANCHORS = ("three shapes", "irrational shapes", "uneven shapes", "squares")
NEAREST = ("squares", "three shapes", "uneven shapes", "one level", "points")
POINTS = ("points", "corner points", "uneven points")


def trained_autoassign() -> da.AutoAssign:
    rule = da.AutoAssign(CLASSES, fallback_topk=3)
    mean, sigma = torch.rand(2, CLASSES, 2, generator=seeded(0))
    rule.load_state_dict({"center_mean": 4 * mean - 2, "center_sigma": 0.5 + 2 * sigma})
    return rule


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
    "aligned with all rivals": (da.get("yolov6"), POINTS),
    "atss with all rivals": (da.get("yolov6").warmup, ("points", "squares")),
    "fcos": (da.FCOS(), POINTS),
    "fcos given ranges": (da.FCOS(size_ranges=((0, 24), (16, 40), (32, None))), POINTS[::2]),
    "fcos center": (da.FCOS(center_radius=1.5, range_inclusive=False), POINTS),
    "centernet": (da.CenterNet(), ("one level of points",)),
    "centernet original": (da.get("centernet_original"), ("one level of points",)),
    "fsaf": (da.FSAF(), POINTS[:2]),
    "fsaf wide shadow": (da.FSAF(core_scale=0.3, shadow_scale=0.7, positive_beats_shadow=True), POINTS[::2]),
    "guided": (da.GuidedAnchoring(), ("corner points", "uneven points")),
    "guided first": (da.GuidedAnchoring(low_quality="claim_first", low_quality_iou=0, base_scale=2), POINTS[:1]),
    "freeanchor": (da.FreeAnchor(), ANCHORS),
    "freeanchor small bags": (da.FreeAnchor(bag_size=6, iou_threshold=0.3), ANCHORS[:3]),
    "autoassign": (da.AutoAssign(), POINTS[:2]),
    "autoassign trained": (trained_autoassign(), POINTS),
    "ota": (da.OTA(), POINTS[:2]),
    "ota narrow": (da.OTA(center_radius=1.2, iou_topk=5, sinkhorn_iterations=10), POINTS[::2]),
    "tood inside first": (da.TOOD(topk=5, alpha=0.5, beta=2, inside_first=True), POINTS[:1]),
    "tood": (da.TOOD(), POINTS),
    "yolov1": (da.YOLOv1(min_relative_size=0.02), ("two points a cell",)),
    "yolov2": (da.get("yolov2", ignore_iou=0.2, match_shape_of="prediction"), ANCHORS[:1]),
    "yolov3": (da.get("yolov3", ignore_iou=0.5), ANCHORS[1:3]),
    "yolov4 one level": (da.get("yolov4", extra_levels="best"), ANCHORS[::2]),
    "yolov4": (da.get("yolov4"), ANCHORS[::2]),
    "yolov5 wide": (da.ShapeRatio(max_ratio=3, neighbour_reach=1, conflict="max"), ANCHORS[::2]),
    "yolov5": (da.ShapeRatio(), ANCHORS[::2]),
    "yolov7 auxiliary": (da.get("yolov7_aux"), ANCHORS[:1]),
    "yolov7": (da.YOLOv7(), ANCHORS[::2]),
    "rtmdet own class": (da.DynamicSoftLabel(5, 1.0, 8.0, class_cost="own", k_from="all"), POINTS[::2]),
    "rtmdet": (da.DynamicSoftLabel(), (*POINTS, "one level of points")),
    "paa narrow": (da.PAA(candidate_iou=0.3, topk=3, allowed_border=40), ANCHORS[::2]),
    "paa": (da.PAA(), ("squares", "one level")),
    "yolof long lists": (da.UniformMatching(topk=11, positive_iou=0.3, ignore_iou=0.2, crowd_iof=0.5), ANCHORS[1:3]),
    "yolof": (da.UniformMatching(), ("three shapes", "one level")),
    "nwd any best": (da.NWD(0.5, 0.1, low_quality="claim_first", low_quality_iou=0, constant=30), ANCHORS[::2]),
    "nwd": (da.NWD(), ANCHORS[:3]),
    "nwd ranked": (da.RankedNWD(), ANCHORS),
    "rfla wasserstein": (da.RFLA("wasserstein", 7, 2, 0.7, 0.01, require_inside=True), ANCHORS[::2]),
    "rfla": (da.RFLA(), ANCHORS),
    "hungarian corners": (da.Hungarian("probability", 1, l1_format="xyxy"), POINTS[:1]),
    "hungarian": (da.Hungarian(), ("two points a cell",)),
}
# These choose cells by arithmetic, so they cannot take a list of priors.
ON_CELLS = (da.BestShape, da.CenterNet, da.GuidedAnchoring, da.ShapeRatio, da.YOLOv1, da.YOLOv7)
BY_SCORE = (da.DynamicSoftLabel, da.FSAF, da.OTA, da.PAA, da.SimOTA, da.TOOD, da.TaskAligned, da.YOLOv7)
VARIANTS = ("plain", "padded, with crowds", "listed and masked")
SETUPS = [(name, layout, variant) for name, (_, own) in RULES.items() for layout in own for variant in VARIANTS]
# Each rule meets each of its layouts and each variant, though not in every combination.
MIXED = [
    (name, own[turn % len(own)], VARIANTS[(turn + i) % 3])
    for i, (name, (_, own)) in enumerate(RULES.items())
    for turn in range(max(len(own), 3))
]
# Each rule meets one layout and variant, for the backends on which each costs seconds.
IN_TURN = [(name, own[i % len(own)], VARIANTS[i % 3]) for i, (name, (_, own)) in enumerate(RULES.items())]


def last_of_each_class(setups: list[tuple]) -> list[tuple]:
    return setups if EXHAUSTIVE else list({type(RULES[setup[0]][0]): setup for setup in setups}.values())


every_class = pytest.mark.parametrize(("name", "layout", "variant"), last_of_each_class(IN_TURN))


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


def setup_of(name: str, layout: str, variant: str, small: bool = False) -> tuple[da.Rule, Scene]:
    rule, scene = RULES[name][0], scene_for(layout, variant, small)
    return rule, scene.replace(prior_boxes=None, prior_valid=None) if isinstance(rule, ON_CELLS) else scene


@pytest.mark.parametrize(
    ("name", "layout", "variant", "backend"),
    [(*setup, "reference") for setup in (SETUPS if EXHAUSTIVE else MIXED)]
    + [
        (*setup, backend)
        for backend in FAST_BACKENDS[1:]
        for setup in (SETUPS if EXHAUSTIVE else last_of_each_class(IN_TURN))
    ],
)
def test_equals_the_dense_scan(name, layout, variant, backend):
    rule, scene = setup_of(name, layout, variant)
    expected = oracle(rule, scene)
    assert expected.positive.any()
    assert_close(assign_in_full(rule, scene, backend), expected)


@pytest.mark.parametrize(("name", "layout", "variant"), IN_TURN if EXHAUSTIVE else IN_TURN[2::9])
def test_triton_equals_the_dense_scan_of_a_small_scene(name, layout, variant):
    rule, scene = setup_of(name, layout, variant, small=True)
    expected = oracle(rule, scene)
    assert expected.positive.any()
    assert_close(assign_in_full(rule, scene, "triton"), expected)


@pytest.mark.parametrize(
    ("name", "layout", "variant"),
    [setup for setup in dict.fromkeys(MIXED + IN_TURN) if isinstance(RULES[setup[0]][0], BY_SCORE)],
)
def test_scenes_have_no_near_ties(name, layout, variant):
    """Otherwise rounding, which differs between processors, could decide the comparisons above."""
    rule, scene = setup_of(name, layout, variant)
    shaken = scene.replace(logits=scene.logits + 1e-5 * torch.randn(scene.logits.shape, generator=seeded(0)))
    assert_same_matches(oracle(rule, shaken).matched, oracle(rule, scene).matched)


@pytest.mark.parametrize(
    ("name", "backend"),
    [(name, "reference") for name, (rule, _) in RULES.items() if not isinstance(rule, ON_CELLS)]
    + [("own best", backend) for backend in FAST_BACKENDS[1:]],
)
def test_priors_may_differ_between_images(name, backend):
    rule, scene = setup_of(name, RULES[name][1][0], "plain")
    shift = torch.randint(-12, 13, (scene.batch_size, len(scene.grid), 2), generator=seeded(0)) / 4
    scene = scene.replace(prior_boxes=scene.layout.boxes + shift.repeat(1, 1, 2))
    assert_close(assign_in_full(rule, scene, backend), oracle(rule, scene))


@fast_backends
@every_class
def test_interleaving_the_images_changes_nothing(name, layout, variant, backend):
    rule, scene = setup_of(name, layout, variant)
    # The order within an image stays, because it breaks ties.
    slots = scene.image[torch.randperm(len(scene.image), generator=seeded(0))]
    order = slots.argsort(stable=True).argsort()
    assert_close(assign(rule, scene.take(order), backend).renumbered(order), assign(rule, scene, backend))


@every_class
def test_backends_agree_on_a_crowd_whatever_the_number_of_threads(name, layout, variant, monkeypatch):
    rule, scene = setup_of(name, layout, variant)
    # More objects in one image than any tile, chunk or peer's cap holds.
    crowd = torch.cat(
        [random_boxes(kind, count, (55, 77), seeded(1)) for kind, count in [("mixed", 300), ("tiny", 130)]]
    )
    scene = scene.append(crowd, image=[0] * 300 + [1] * 130)
    if scene.valid is not None:
        scene = scene.replace(valid=torch.ones(len(scene.boxes), dtype=torch.bool))
    expected = assign(rule, scene, "reference")
    for backend in FAST_BACKENDS[1:]:
        for threads in (1, 3, 3):
            monkeypatch.setattr(torch, "get_num_threads", lambda threads=threads: threads)
            assert_identical(assign(rule, scene, backend), expected)
