import copy
import pickle

import pytest
import torch

import detassign as da
from tests.support.scenes import Layout


def test_points_are_boxes_of_no_size_by_level_row_and_column():
    grid = da.Grid((16, 24), strides=(8, 16))
    points = [(4, 4), (12, 4), (20, 4), (4, 12), (12, 12), (20, 12), (8, 8), (24, 8)]
    torch.testing.assert_close(grid.boxes(), torch.tensor(points, dtype=torch.float32).repeat(1, 2))
    assert (len(grid), list(grid.counts)) == (8, [6, 2])


def test_shapes_vary_fastest_and_are_width_then_height():
    grid = da.Grid((8, 16), strides=(8,), shapes=[[(4, 2), (2, 6)]], offset=0)
    assert grid.boxes().tolist() == [[-2, -1, 2, 1], [-1, -3, 1, 3], [6, -1, 10, 1], [7, -3, 9, 3]]


def test_strides_and_level_sizes_are_rows_then_columns_like_the_size():
    grid = da.Grid((800, 1344), strides=[(61, 64)], offset=0, level_sizes=[(13, 21)])
    assert len(grid) == 13 * 21
    assert grid.boxes()[-1].tolist() == [20 * 64, 12 * 61] * 2


@pytest.mark.parametrize(
    "layout",
    [
        Layout((100, 141), (8, 16, 32, 256)),
        Layout((1280, 1280), (8,)),
        Layout((50, 70), (8, 16), [[(2**0.5, 3**0.5)], [(30.1, 7.7), (1, 90)]], offset=0.0),
        Layout((50, 70), ((7, 9), (13, 17)), [[(5, 4)], [(12, 30)]], level_sizes=((8, 7), (3, 5))),
    ],
)
def test_boxes_are_exact_in_float32_even_under_autocast(layout):
    with torch.autocast("cpu", torch.bfloat16):
        boxes = layout.grid.boxes()
    torch.testing.assert_close(boxes, layout.boxes, rtol=0, atol=0)
    assert list(layout.grid.counts) == layout.level.bincount().tolist()


def test_writing_to_the_boxes_does_not_change_the_grid():
    grid = da.Grid((8, 8), strides=(8,))
    grid.boxes().zero_()
    assert grid.boxes().tolist() == [[4, 4, 4, 4]]


def test_a_grid_survives_pickling_and_copying():
    grid = da.Grid((32, 48), strides=(8, 16), shapes=[[(4, 2)], [(8, 8), (6, 12)]], offset=0.25)
    for twin in (pickle.loads(pickle.dumps(grid)), copy.deepcopy(grid)):
        assert twin.boxes().equal(grid.boxes())


@pytest.mark.parametrize(
    ("wrong", "word"),
    [
        ({"size": (0, 64)}, "size"),
        ({"size": (3, 64, 64)}, "size"),
        ({"strides": ()}, "stride"),
        ({"strides": (8, 0)}, "stride"),
        ({"shapes": [[(8, 8)]]}, "shape"),
        ({"shapes": [[(8, 8)], []]}, "shape"),
        ({"shapes": [[(8, 8)], [(8, -1)]]}, "shape"),
        ({"level_sizes": [(8, 8)]}, "level_sizes"),
    ],
    ids=str,
)
def test_a_wrong_grid_is_refused(wrong, word):
    with pytest.raises(ValueError, match=word):
        da.Grid(**{"size": (64, 64), "strides": (8, 16), **wrong})


@pytest.mark.parametrize(
    ("wrong", "word"),
    [
        ({"boxes": torch.zeros(6, 2)}, "boxes"),
        ({"boxes": torch.zeros(1, 1, 6, 4)}, "boxes"),
        ({"level_sizes": (4, 3)}, "level_sizes"),
        ({"level_sizes": (4, 2), "strides": (8, 16, 32)}, "strides"),
        ({"valid": torch.ones(5, dtype=torch.bool)}, "valid"),
        ({"valid": torch.ones(6, dtype=torch.bool, device="meta")}, "meta"),
    ],
)
def test_wrong_priors_are_refused(wrong, word):
    with pytest.raises(ValueError, match=word):
        da.Priors(**{"boxes": torch.zeros(6, 4), **wrong})


def objects_in(batch_size: int) -> da.Objects:
    return da.Objects.from_list([torch.tensor([[0.0, 0, 10, 10]])] * batch_size, [torch.tensor([0])] * batch_size)


def test_priors_for_another_batch_size_are_refused():
    with pytest.raises(ValueError, match=r"[Pp]riors"):
        da.MaxIoU()(da.Priors(torch.zeros(3, 6, 4)), objects_in(2))


def test_one_mask_serves_every_image():
    priors = da.Priors(torch.tensor([[0.0, 0, 10, 10], [0, 0, 10, 9]]), valid=torch.tensor([False, True]))
    assert da.MaxIoU()(priors, objects_in(2)).matched.tolist() == [[da.IGNORED, 0], [da.IGNORED, 1]]


def test_no_priors_at_all():
    assignment = da.MaxIoU(low_quality="claim")(da.Priors(torch.zeros(0, 4)), objects_in(2))
    assert assignment.matched.shape == (2, 0)
    assert assignment.lost().tolist() == [True, True]


def test_a_rule_that_needs_strides_says_so():
    predictions = da.Predictions(logits=torch.zeros(1, 6, 2), boxes=torch.zeros(1, 6, 4))
    with pytest.raises(ValueError, match="strides"):
        da.SimOTA()(da.Priors(torch.zeros(6, 4)), objects_in(1), predictions)
