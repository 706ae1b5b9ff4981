"""More exact thresholds and ties with results worked out by hand: the point, cell and learned rules."""

import math

import pytest
import torch

import detassign as da
from detassign import BACKGROUND, IGNORED
from tests.support.running import assign, assign_in_full, exact_backends
from tests.support.scenes import Layout, one_image, predicting

pytestmark = exact_backends
ROW = Layout((8, 160), (8,))  # points at x = 4, 12, ..., 156


def positives(rule, scene, backend) -> list[int]:
    return assign(rule, scene, backend).positive[0].nonzero()[:, 0].tolist()


def pairs(rule, scene, backend) -> list[list[int]]:
    return assign(rule, scene, backend).pairs[:, 1:].tolist()


class TestFCOS:
    def test_a_point_on_a_side_is_background(self, backend):
        assert positives(da.get("fcos"), one_image(ROW, [[4, 0, 28, 8]]), backend) == [1, 2]

    @pytest.mark.parametrize(("name", "expected"), [("fcos_center", [8]), ("fcos_torchvision", [])])
    def test_a_distance_of_exactly_64_on_the_first_level(self, backend, name, expected):
        # The first level has one row, and the second no point inside the object.
        assert positives(da.get(name), one_image(Layout((8, 160), (8, 16)), [[4, 0, 132, 8]]), backend) == expected

    def test_a_point_exactly_on_the_radius_is_background(self, backend):
        assert positives(da.get("fcos_center"), one_image(ROW, [[0, 0, 48, 8]]), backend) == [2, 3]

    def test_the_smallest_object_wins_however_close_or_large_the_areas(self, backend):
        # The peers subtract areas from 1e8 in float32.
        assert assign(da.FCOS(), one_image(ROW, [[0, 0, 8.25, 8], [0, 0, 8, 8]] * 2), backend).matched[0, 0] == 1
        assert assign(da.FCOS(), one_image(ROW, [[-1e4, -1e4, 1e4, 1e4]]), backend).positive.all()


class TestCenterNet:
    MAP = Layout((64, 64), (4,), offset=0.0)

    @pytest.mark.parametrize(
        ("overlap", "formula", "radius"), [(0.7, "original", 27), (0.7, "corrected", 8), (0.3, "corrected", 22)]
    )
    def test_the_radius_of_a_square_of_100_cells(self, backend, overlap, formula, radius):
        result = assign(da.CenterNet(overlap, formula), one_image(self.MAP, [[-168, -168, 232, 232]]), backend)
        assert result.details["radius"].tolist() == [radius]

    def test_a_centre_on_the_far_edge_goes_to_the_last_cell(self, backend):
        assert positives(da.CenterNet(), one_image(self.MAP, [[56, 56, 72, 72]]), backend) == [255]

    def test_objects_in_one_cell_keep_their_peaks_and_the_last_is_shown(self, backend):
        result = assign_in_full(da.CenterNet(), one_image(self.MAP, [[0, 0, 2, 2], [1, 1, 3, 3]], [1, 3]), backend)
        assert (result.matched[0, 0], result.details["heatmap"][0, 0].tolist()) == (1, [0, 1, 0, 1])


class TestDarknet:
    CELLS = Layout((32, 64), (32,), [[(10, 10), (10, 40)]])

    def test_a_prediction_exactly_on_the_threshold_is_not_ignored(self, backend):
        scene = predicting(one_image(self.CELLS, [[0, 0, 10, 10]]), [[0, 0, 10, h] for h in (10, 10, 7, 7.1)])
        assert assign(da.get("yolov3"), scene, backend).matched.tolist() == [[0, IGNORED, BACKGROUND, IGNORED]]

    def test_yolov4_ignores_only_above_its_score_and_adds_only_above_its_iou(self, backend):
        scores = torch.tensor([[0, 0], [0, 0], [0.25, 0.25], [0, 0.26]])
        scene = predicting(one_image(self.CELLS, [[0, 0, 10, 10]]), [0, 0, 10, 10], scores)
        assert assign(da.get("yolov4"), scene, backend).matched.tolist() == [[0, 0, BACKGROUND, IGNORED]]
        assert positives(da.get("yolov4", extra_iou=0.25), scene, backend) == [0]

    @pytest.mark.parametrize(("name", "expected"), [("yolov1", [0]), ("yolov2", [1]), ("yolov3", [0, 1])])
    def test_who_keeps_a_shared_prior(self, backend, name, expected):
        scene = predicting(one_image(self.CELLS, [[0, 0, 10, 10]] * 2), [0, 0, 10, 10])
        assert pairs(da.get(name), scene, backend) == [[owner, 0] for owner in expected]


class TestShapeRatio:
    ROW = Layout((8, 48), (8,), [[(16, 8)]])

    @pytest.mark.parametrize(
        ("centre", "cells"),
        [(18, [1, 2]), (20, [2]), (22, [2, 3]), (16, [1, 2, 3]), (8, [1, 2]), (2, [0]), (-2, [0]), (50, [5])],
    )
    def test_neighbours(self, backend, centre, cells):
        assert positives(da.ShapeRatio(), one_image(self.ROW, [[centre - 8, 0, centre + 8, 8]]), backend) == cells

    @pytest.mark.parametrize(("width", "cells"), [(4, []), (4.5, [2]), (63, [2]), (64, [])])
    def test_the_ratio_is_open_at_both_ends(self, backend, width, cells):
        scene = one_image(self.ROW, [[20 - width / 2, 0, 20 + width / 2, 8]])
        assert positives(da.ShapeRatio(), scene, backend) == cells


class TestPredictionDriven:
    def test_in_tood_priors_outside_the_object_use_up_places(self, backend):
        box = [32, 0, 64, 8]
        scene = predicting(one_image(ROW, [box]), box)
        assert positives(da.TOOD(topk=5), scene, backend) == [4]
        assert positives(da.TOOD(topk=5, inside_first=True), scene, backend) == [4, 5, 6, 7]

    def test_in_ota_the_first_of_two_objects_with_one_best_prior_wins(self, backend):
        scene = predicting(one_image(ROW, [[0, 0, 8, 8], [0, 0, 8, 8], [13, 0, 15, 8]]), [0, 0, 8, 8])
        result = assign(da.OTA(), scene, backend)
        assert (result.pairs.tolist(), result.details["supply"].tolist()) == ([[0, 0, 0]], [1, 1, 0])

    def test_ota_stays_finite_where_objects_supply_more_than_there_are_priors(self, backend):
        scene = predicting(one_image(Layout((8, 16), (8,)), [[0, 0, 16, 8]] * 3), [0, 0, 16, 8])
        assert assign(da.OTA(), scene, backend).quality.tolist() == [[1, 1]]

    @pytest.mark.parametrize(
        ("labels", "beats", "expected"), [([0, 0], False, []), ([0, 0], True, [0]), ([0, 1], False, [0])]
    )
    def test_in_fsaf_two_objects_of_one_class_erase_each_other(self, backend, labels, beats, expected):
        scene = predicting(one_image(ROW, [[0, 0, 8, 8]] * 2, labels), [0, 0, 8, 8])
        assert positives(da.FSAF(positive_beats_shadow=beats), scene, backend) == expected


class TestLearned:
    def test_freeanchor_ties_go_to_the_first_anchors_and_a_best_iou_on_the_threshold_finds_nothing(self, backend):
        scene = predicting(
            one_image(Layout((8, 32), (8,), [[(128, 128)]]), [[10, 0, 20, 5]]), [10, 0, 20, 2.5], classes=4
        )
        result = assign_in_full(da.FreeAnchor(bag_size=2, iou_threshold=0.5), scene, backend)
        assert result.pairs[:, 2].tolist() == [0, 1]
        assert not result.details["object_probability"].any()

    def test_an_autoassign_bag_of_one_has_all_the_weight(self, backend):
        scene = predicting(one_image(ROW, [[0, 0, 12, 8]]), [0, 0, 12, 8])
        details = assign(da.AutoAssign(), scene, backend).details
        assert (details["positive_weight"].tolist(), details["negative_weight.value"].tolist()) == ([1], [0])
        assert details["center_weight"].item() == pytest.approx(math.exp(-(0.25**2) / 2))

    def test_guided_trials_of_equal_area_tie_exactly(self, backend):
        # The object lies inside a trial of side 32 if it is less than half the difference of their widths away.
        rule = da.GuidedAnchoring(low_quality_iou=0, scales_per_octave=1)
        assert positives(rule, one_image(ROW, [[73, 0, 87, 8]]), backend) == [8, 9, 10, 11]
