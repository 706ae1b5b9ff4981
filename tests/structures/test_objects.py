import pytest
import torch

import detassign as da

BOXES = torch.tensor([[0.0, 0, 10, 10], [20, 0, 30, 10], [40, 0, 50, 10]])
LABELS = torch.tensor([2, 0, 1])
IMAGE = torch.tensor([0, 0, 2])


def test_from_list_numbers_the_objects_in_order_and_keeps_empty_images():
    objects = da.Objects.from_list(list(BOXES.split([2, 0, 1, 0])), list(LABELS.split([2, 0, 1, 0])))
    assert objects.batch_size == 4
    assert objects.boxes.equal(BOXES)
    assert objects.labels.equal(LABELS)
    assert objects.image.tolist() == [0, 0, 2]


def test_from_list_takes_regions_and_sizes_by_image():
    objects = da.Objects.from_list(
        [BOXES[:1]] * 2,
        [LABELS[:1]] * 2,
        ignore_boxes=[BOXES[:0], BOXES[1:2]],
        image_sizes=torch.tensor([[10, 20], [10, 30]]),
    )
    matched = da.MaxIoU()(da.Grid((10, 30), (10,), shapes=[[(10, 10)]]), objects).matched
    assert matched.tolist() == [[0, da.BACKGROUND, da.IGNORED], [1, da.BACKGROUND, da.IGNORED]]


def test_from_padded_keeps_the_numbers_of_the_slots():
    valid = torch.tensor([[True, False, True], [False, True, False]])
    objects = da.Objects.from_padded(BOXES.expand(2, 3, 4), LABELS.expand(2, 3), valid)
    assert da.MaxIoU()(da.Priors(BOXES), objects).matched.tolist() == [[0, -1, 2], [-1, 4, -1]]


def test_from_padded_without_slots():
    objects = da.Objects.from_padded(torch.zeros(2, 0, 4), torch.zeros(2, 0).long(), torch.zeros(2, 0).bool())
    assert da.MaxIoU()(da.Priors(BOXES), objects).matched.tolist() == [[-1] * 3] * 2


@pytest.mark.parametrize(
    ("wrong", "word"),
    [
        ({"boxes": torch.zeros(3, 6)}, "boxes"),
        ({"boxes": BOXES[None]}, "boxes"),
        ({"boxes": BOXES.bool()}, "boxes"),
        ({"labels": LABELS[:2]}, "labels"),
        ({"labels": LABELS[:, None]}, "labels"),
        ({"labels": LABELS.float()}, "labels"),
        ({"labels": LABELS.to("meta")}, "meta"),
        ({"image": IMAGE[:2]}, "image"),
        ({"image": IMAGE.float()}, "image"),
        ({"batch_size": -1}, "batch_size"),
        ({"valid": torch.ones(2, dtype=torch.bool)}, "valid"),
        ({"ignore_boxes": BOXES}, "ignore_image"),
        ({"ignore_image": IMAGE}, "ignore_boxes"),
        ({"ignore_boxes": BOXES, "ignore_image": IMAGE[:2]}, "ignore_image"),
        ({"ignore_boxes": BOXES[:, :3], "ignore_image": IMAGE}, "ignore_boxes"),
        ({"image_sizes": torch.ones(2, 2, dtype=torch.int64)}, "image_sizes"),
    ],
)
def test_wrong_shapes_dtypes_and_devices_fail_at_once(wrong, word):
    with pytest.raises(ValueError, match=word):
        da.Objects(**{"boxes": BOXES, "labels": LABELS, "image": IMAGE, "batch_size": 3, **wrong})


@pytest.mark.parametrize("labels", [[LABELS], [LABELS[:1], LABELS[1:]]], ids=["fewer images", "same total"])
def test_from_list_refuses_labels_that_do_not_pair_with_the_boxes(labels):
    with pytest.raises(ValueError, match="labels"):
        da.Objects.from_list([BOXES[:2], BOXES[2:]], labels)


def test_from_padded_refuses_transposed_labels():
    with pytest.raises(ValueError, match="labels"):
        da.Objects.from_padded(BOXES.expand(2, 3, 4), LABELS.expand(2, 3).T, torch.ones(2, 3, dtype=torch.bool))
