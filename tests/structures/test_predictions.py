import pytest
import torch

import detassign as da

LOGITS, BOXES = torch.zeros(2, 6, 3), torch.zeros(2, 6, 4)


@pytest.mark.parametrize(
    ("wrong", "word"),
    [
        ({"scores": LOGITS}, "scores"),
        ({"logits": LOGITS[0]}, "logits"),
        ({"logits": LOGITS.long()}, "logits"),
        ({"boxes": BOXES.mT}, "boxes"),
        ({"boxes": BOXES[:1]}, "boxes"),
        ({"boxes": BOXES[:, :5]}, "boxes"),
        ({"boxes": BOXES.to("meta")}, "meta"),
        ({"objectness": torch.zeros(2, 5)}, "objectness"),
        ({"background_column": 3}, "background_column"),
    ],
)
def test_wrong_shapes_dtypes_and_devices_fail_at_once(wrong, word):
    with pytest.raises(ValueError, match=word):
        da.Predictions(**{"logits": LOGITS, "boxes": BOXES, **wrong})


@pytest.mark.parametrize("column", [0, 2])
def test_the_background_column_is_not_a_class(column):
    objects = da.Objects(torch.tensor([[0.0, 0, 10, 10]]), torch.tensor([2]), torch.tensor([1]), batch_size=2)
    predictions = da.Predictions(logits=LOGITS, boxes=BOXES, background_column=column)
    with pytest.raises(ValueError, match=r"image 1, object 0: label 2 is outside 0\.\.1"):
        da.SimOTA()(da.Grid((16, 24), (8,)), objects, predictions)
