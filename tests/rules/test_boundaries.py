"""Inputs that sit exactly on a threshold or a tie, with results worked out by hand."""

import pytest
import torch

import detassign as da
from detassign import BACKGROUND, IGNORED
from tests.support.oracles import oracle
from tests.support.running import assert_close, assign, exact_backends, fast_backends
from tests.support.scenes import Layout, Scene, one_image, predicting, random_scene

SQUARE = [0, 0, 10, 10]


def matches(rule, scene: Scene, backend: str) -> list[int]:
    return assign(rule, scene, backend).matched[0].tolist()


def positives(rule, scene: Scene, backend: str) -> dict[int, int]:
    return {prior: owner for prior, owner in enumerate(matches(rule, scene, backend)) if owner >= 0}


@exact_backends
class TestMaxIoU:
    def test_both_thresholds_belong_to_the_range_above(self, backend):
        scene = one_image([[0, 0, 10, 5], [0, 0, 10, 2.5], [0, 0, 10, 2.4]], [SQUARE])
        assert matches(da.MaxIoU(0.5, 0.25, low_quality="none"), scene, backend) == [0, IGNORED, BACKGROUND]

    def test_thresholds_compare_in_float32(self, backend):
        # As float32, 0.7 is below the double 0.7.
        scene = one_image([[0, 0, 10, 7], [0, 0, 10, 3], [0, 0, 10, 1], [0, 0, 10, 0.9]], [SQUARE])
        rule = da.MaxIoU(0.7, 0.3, ignore_below_iou=0.1, low_quality="none")
        assert matches(rule, scene, backend) == [0, IGNORED, BACKGROUND, IGNORED]

    @pytest.mark.parametrize(("low_quality", "owner"), [("none", 0), ("own_best", 0), ("claim", 1), ("claim_first", 1)])
    def test_the_same_object_twice(self, backend, low_quality, owner):
        scene = one_image([[0, 0, 10, 8]], [SQUARE, SQUARE])
        assert matches(da.MaxIoU(0.5, 0.5, low_quality=low_quality), scene, backend) == [owner]

    @pytest.mark.parametrize(("low_quality", "expected"), [("claim", [1, BACKGROUND]), ("own_best", [0, BACKGROUND])])
    def test_two_objects_with_one_best_prior(self, backend, low_quality, expected):
        # Object 0 has IoUs of 0.45 and 0 with the priors, object 1 of 0.4 and 0.3.
        scene = one_image([SQUARE, [0, 8.8, 10, 10]], [[0, 0, 10, 4.5], [0, 6, 10, 10]])
        assert matches(da.MaxIoU(0.5, 0.5, low_quality=low_quality), scene, backend) == expected

    def test_a_claim_overrides_a_better_iou_from_its_minimum_up(self, backend):
        scene = one_image([SQUARE, [20, 0, 30, 10]], [SQUARE, [0, 0, 10, 1], [20, 0, 30, 0.9]])
        rule = da.MaxIoU(0.7, 0.3, low_quality="claim", low_quality_iou=0.1)
        assert matches(rule, scene, backend) == [1, BACKGROUND]

    def test_a_prior_exactly_half_in_a_crowd_stays(self, backend):
        scene = one_image([SQUARE, [0, 0, 10, 9]], [SQUARE]).with_regions([0, 0, 10, 5], [0])
        assert matches(da.MaxIoU(crowd_iof=0.5), scene, backend) == [0, IGNORED]

    def test_crowds_do_not_add_up(self, backend):
        scene = one_image([SQUARE], [SQUARE]).with_regions([[0, 0, 10, 4], [0, 6, 10, 10]], [0, 0])
        assert matches(da.MaxIoU(crowd_iof=0.5), scene, backend) == [0]

    @pytest.mark.parametrize(("inclusive", "last"), [(False, IGNORED), (True, BACKGROUND)])
    def test_an_anchor_that_ends_on_the_border(self, backend, inclusive, last):
        scene = one_image(Layout((9, 16), (8,), [[(8, 8)]], level_sizes=[(1, 2)]), [[0, 0, 8, 8]])
        assert matches(da.MaxIoU(allowed_border=0, border_inclusive=inclusive), scene, backend) == [0, last]

    def test_no_prior_within_the_border(self, backend):
        scene = one_image(Layout((8, 16), (8,), [[(32, 32)]]), [[0, 0, 8, 8]])
        assert matches(da.MaxIoU(low_quality="claim", allowed_border=0), scene, backend) == [IGNORED, IGNORED]

    def test_an_image_without_objects_skips_crowds_and_the_lower_bound(self, backend):
        scene = one_image([SQUARE], []).with_regions(SQUARE, [0])
        assert matches(da.MaxIoU(0.7, 0.3, ignore_below_iou=0.1), scene, backend) == [BACKGROUND]

    @pytest.mark.parametrize("low_quality", ["own_best", "claim", "claim_first"])
    def test_an_object_between_the_anchors_takes_none(self, backend, low_quality):
        scene = one_image(Layout((8, 16), (8,), [[(4, 4)]]), [[6, 2, 10, 6]])
        assert matches(da.MaxIoU(0.5, 0.5, low_quality=low_quality), scene, backend) == [BACKGROUND, BACKGROUND]


@exact_backends
class TestATSS:
    # Anchors this large contain the objects below, so all IoUs equal the threshold.
    ROW = Layout((8, 32), (8,), [[(128, 128)]])

    def test_an_iou_on_the_threshold_passes_and_a_centre_near_a_side_does_not(self, backend):
        scene = one_image(self.ROW, [[4 - 1 / 128, 0, 28 + 1 / 64, 8]])
        assert matches(da.ATSS(), scene, backend) == [BACKGROUND, 0, 0, 0]

    def test_a_tie_in_distance_goes_to_the_first_prior_and_one_in_iou_to_the_first_object(self, backend):
        scene = one_image(self.ROW, [[2, 0, 30, 8]] * 2)
        assert matches(da.ATSS(topk=3), scene, backend) == [0, 0, 0, BACKGROUND]

    def test_a_single_candidate_has_no_threshold(self, backend):
        scene = one_image(Layout((8, 8), (8,), [[(8, 8)]]), [[0, 0, 8, 8]])
        assert matches(da.ATSS(), scene, backend) == [BACKGROUND]

    def test_the_search_reaches_inwards_from_a_corner(self, backend):
        scene = one_image(Layout((8, 128), (8,), [[(512, 512)]]), [[-100, 0, 100, 8]])
        assert positives(da.ATSS(), scene, backend) == dict.fromkeys(range(9), 0)

    def test_the_search_moves_past_a_crowd(self, backend):
        scene = one_image(Layout((8, 256), (8,), [[(8, 8)]]), [[0, 0, 256, 8]]).with_regions([16, 0, 248, 8], [0])
        assert matches(da.ATSS(topk=3), scene, backend) == [0, 0, *[IGNORED] * 29, 0]


@exact_backends
class TestSimOTA:
    ROW = Layout((8, 64), (8,))  # points at x = 4, 12, ..., 60

    def test_the_radius_is_strict_and_k_is_at_most_the_pool(self, backend):
        box = [0, 0, 48, 8]  # Points 12 and 36 are exactly 1.5 strides from its centre.
        assert positives(da.SimOTA(), predicting(one_image(self.ROW, [box]), box), backend) == {2: 0, 3: 0}

    def test_k_rounds_down_and_ties_go_to_the_first_priors(self, backend):
        scene = predicting(one_image(self.ROW, [[4, 0, 36, 8]]), [4, 0, 36, 7])
        result = assign(da.SimOTA(), scene, backend)
        assert result.quality[0].tolist() == [0, 0.875, 0.875, 0, 0, 0, 0, 0]

    def test_k_is_at_least_one(self, backend):
        scene = predicting(one_image(self.ROW, [[4, 0, 36, 8]]), [50, 0, 60, 8])
        assert positives(da.SimOTA(), scene, backend) == {1: 0}

    def test_the_penalty_does_not_round_costs_away(self, backend):
        # No point is strictly in the box, so none is preferred; a float32 penalty would tie all their costs.
        scores = 0.5 + 1e-4 * torch.tensor([0, 0, 1, 0, 0, 0, 0, 0])[:, None] * torch.tensor([1, 0])
        scene = predicting(one_image(self.ROW, [[12, 0, 20, 8]]), [12, 0, 20, 1], scores)
        assert positives(da.SimOTA(candidates="box_or_center", center_radius=2.5), scene, backend) == {2: 0}

    def test_a_class_logarithm_stops_at_minus_100(self, backend):
        # Every prior is certain of the wrong class, and the IoU still decides.
        boxes = [[4, 0, 36, 2 if prior == 3 else 1] for prior in range(8)]
        scene = predicting(one_image(self.ROW, [[4, 0, 36, 8]]), boxes, [0.0, 1.0])
        assert positives(da.SimOTA(), scene, backend) == {3: 0}

    def test_without_objectness_the_probability_is_the_score(self, backend):
        layout = Layout((64, 64), (8, 16))
        scene = random_scene(layout, layout.size, [("crowded", 5)], seed=0).replace(objectness=None)
        assert_close(assign(da.SimOTA(), scene, backend), oracle(da.SimOTA(), scene))


@exact_backends
class TestTaskAligned:
    ROW = Layout((8, 64), (8,))
    CLASSIC = da.TaskAligned(topk=13, alpha=1.0, beta=4.0, enlarge_below=0, enlarge_to=0)

    def test_a_point_on_a_side_is_outside(self, backend):
        box = [4, 0, 28, 8]
        assert positives(self.CLASSIC, predicting(one_image(self.ROW, [box]), box), backend) == {1: 0, 2: 0}

    def test_ties_go_to_the_first_prior_and_the_first_object(self, backend):
        box = [8, 0, 64, 8]
        rule = da.TaskAligned(topk=7, final_topk=2, enlarge_below=8, enlarge_to=24)
        assert positives(rule, predicting(one_image(self.ROW, [box, box]), box), backend) == {1: 0, 2: 0}

    @pytest.mark.parametrize(("width", "expected"), [(8, [2]), (7.5, [1, 2, 3])])
    def test_only_a_side_below_the_limit_is_enlarged(self, backend, width, expected):
        box = [20 - width / 2, 0, 20 + width / 2, 8]
        rule = da.TaskAligned(topk=7, enlarge_below=8, enlarge_to=24)
        assert list(positives(rule, predicting(one_image(self.ROW, [box]), box), backend)) == expected

    def test_a_score_of_zero_is_not_claimed(self, backend):
        box = [0, 0, 32, 8]
        scores = torch.tensor([0, 0.5, 0, 0.5, 0, 0, 0, 0])[:, None]
        assert positives(self.CLASSIC, predicting(one_image(self.ROW, [box]), box, scores), backend) == {1: 0, 3: 0}

    def test_targets_shrink_when_the_best_metric_is_near_the_guard(self, backend):
        box = [0, 0, 8, 8]
        result = assign(self.CLASSIC, predicting(one_image(self.ROW, [box]), box, 1e-9), backend)
        assert result.quality[0, 0].item() == pytest.approx(0.5, rel=1e-4)


@fast_backends
def test_task_aligned_enlarges_to_the_second_stride(backend):
    box = [13, 13, 15, 15]
    scene = predicting(one_image(Layout((32, 32), (4, 8, 16)), [box]), box)
    result = assign(da.TaskAligned(), scene, backend)
    assert_close(result, assign(da.TaskAligned(enlarge_below=8, enlarge_to=8), scene, backend))
    assert result.positive.sum() == 2  # (14, 14) on the first level and (12, 12) on the second
