import math

import numpy as np
import pytest
import torch

import detassign as da
from detassign.anchors.sizes import summarise

COCO = [[(10, 13), (16, 30), (33, 23)], [(30, 61), (62, 45), (59, 119)], [(116, 90), (156, 198), (373, 326)]]


def around(centers, count: int, spread: float) -> np.ndarray:
    """`[len(centers), count, 2]`."""
    return np.array(centers)[:, None] * np.random.default_rng(0).lognormal(0, spread, (len(centers), count, 2))


def poles(count: int = 500) -> np.ndarray:
    """Too thin for COCO's anchors."""
    return around([(3, 60), (5, 200), (200, 4)], count, 0.3).reshape(-1, 2)


@pytest.mark.parametrize("count", [50, 10_000], ids=["exact", "summarised"])
@pytest.mark.parametrize("distance", ["iou", "euclidean"])
def test_kmeans_finds_the_means_of_separate_clusters(distance, count):
    clusters = around([(20, 30), (120, 40), (60, 160)], count, 0.04)
    shapes = da.kmeans_anchors(clusters[::-1].reshape(-1, 2), (2, 1), distance=distance)
    assert da.Grid((64, 64), (8, 16), shapes).layout.shapes_per_cell == (2, 1)
    np.testing.assert_allclose(shapes[0] + shapes[1], clusters.mean(1), rtol=1e-5)


def test_the_iou_distance_tells_small_objects_apart_where_the_euclidean_does_not():
    sizes = [(4, 4), (12, 12), (200, 200), (260, 260)]
    assert da.kmeans_anchors(sizes, (3,)) == [[(4, 4), (12, 12), (230, 230)]]
    assert da.kmeans_anchors(sizes, (3,), distance="euclidean") == [[(8, 8), (200, 200), (260, 260)]]


def test_kmeans_with_one_width_and_an_empty_box():
    assert da.kmeans_anchors([(8, 4), (8, 40), (0, 9)], (2,), distance="euclidean") == [[(8, 4), (8, 40)]]


def test_a_summary_is_small_and_keeps_the_fitness():
    sizes = around([(40, 40)], 200_000, 1.0)[0]
    sides, weights = summarise(sizes)
    assert len(weights) <= 2**14
    ratios = sides.T[:, None] / np.reshape(COCO, (-1, 2))
    best = np.minimum(ratios, 1 / ratios).min(2).max(1)
    assert (best * (best > 0.25)) @ weights == pytest.approx(da.anchor_fit(sizes, COCO).fitness, abs=1e-3)


def test_a_ratio_of_exactly_the_limit_does_not_suit():
    assert da.anchor_fit([(40, 10), (10, 2.5), (0, 10), (39, 10)], [[(10, 10)]]).best_possible_recall == 0.25


def test_evolution_climbs_to_the_best_shape_but_not_below_two_pixels():
    assert da.evolve_anchors([(30, 50)], [[(15, 90)]])[0][0] == pytest.approx((30, 50), rel=0.01)
    assert da.evolve_anchors([(1, 50)], [[(3, 50)]])[0][0][0] == 2


@pytest.mark.parametrize(
    "search",
    [
        lambda seed: da.kmeans_anchors(poles(), starts=1, seed=seed),
        lambda seed: da.evolve_anchors(poles(), COCO, rounds=30, seed=seed),
        lambda seed: da.auto_anchor(poles(100), COCO, rounds=30, seed=seed),
    ],
    ids=["kmeans", "evolution", "auto_anchor"],
)
def test_the_seed_decides(search):
    assert search(1) == search(1) != search(2)


def test_auto_anchor_keeps_shapes_that_suit():
    sizes = around([(40, 40)], 500, 0.5)[0]
    fit = da.anchor_fit(sizes, COCO)
    assert da.auto_anchor(sizes, COCO) == (COCO, False, fit, fit)
    # A search raises the fitness, but cannot raise a recall of 1.
    assert not da.auto_anchor(sizes, COCO, enough_recall=1, rounds=10).changed


def test_auto_anchor_replaces_shapes_that_do_not():
    sizes = torch.from_numpy(poles()).half()
    result = da.auto_anchor(sizes, torch.tensor(COCO), image=torch.arange(len(sizes)) // 7)
    assert result.changed
    assert result.before.best_possible_recall < 0.5 < 0.99 < result.after.best_possible_recall
    assert result.after == pytest.approx(da.anchor_fit(sizes, result.shapes))
    assert result.after.fitness > da.anchor_fit(sizes, da.kmeans_anchors(sizes, distance="euclidean")).fitness
    areas = np.prod(result.shapes, 2)
    assert areas.shape == (3, 3)
    assert (np.diff(areas.flatten()) >= 0).all()


def test_auto_anchor_with_fewer_sizes_than_shapes():
    assert da.auto_anchor([(600, 600)] * 3, [[(10, 10), (12, 12)], [(20, 20)]]).after.best_possible_recall == 1


def test_sizes_follow_each_image_to_the_training_size():
    sizes = da.object_sizes([[0, 0, 100, 40], [10, 10, 20, 30]], [(720, 1280), (160, 100)], training_size=320)
    assert sizes.tolist() == [[25, 10], [20, 40]]
    with pytest.raises(ValueError, match="training_size needs image_sizes"):
        da.object_sizes([[0, 0, 100, 40]], training_size=320)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: da.object_sizes([[0, 0, 5, 5], [9, 0, 5, 5]]), r"box 1 is \(-4.0, 5.0\)"),
        (lambda: da.object_sizes([[0, 0, 5, 5]], (0, 10)), "image size 0"),
        (lambda: da.anchor_fit([(1, math.nan)], COCO), "size 0 is"),
        (lambda: da.anchor_fit(np.ones((5, 4)), COCO), "object_sizes makes them"),
        (lambda: da.anchor_fit(np.ones((0, 2)), COCO), "at least one row"),
        (lambda: da.anchor_fit([(5, 5)], [(10, 13), (16, 30)]), "for each level a list"),
        (lambda: da.anchor_fit([(5, 5)], COCO, max_ratio=0.25), "max_ratio is 0.25"),
        (lambda: da.kmeans_anchors([(5, 5)] * 20), "1 different sizes; expected at least 9"),
        (lambda: da.kmeans_anchors(poles(), 9), "per_level is 9"),
        (lambda: da.kmeans_anchors(poles(), distance="l2"), "distance is 'l2'"),
        (lambda: da.auto_anchor([(0.1, 0.2)], COCO), "must be in pixels"),
        (lambda: da.auto_anchor(poles(), COCO, image=[0]), "image has shape"),
    ],
)
def test_wrong_input_is_refused_by_name(call, message):
    with pytest.raises(ValueError, match=message):
        call()
