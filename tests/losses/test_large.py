import psutil
import pytest
import torch

import detassign as da
from tests.support.running import EXHAUSTIVE


@pytest.mark.skipif(not EXHAUSTIVE or psutil.virtual_memory().available < 12 * 2**30, reason="takes 9 GiB")
def test_logits_of_more_than_2_to_the_31_elements():
    """All images are alike, so the last one's gradient must be the first one's."""
    images, classes, grid = 214, 1203, da.default_grid("yolo26", (640, 640))
    assert images * len(grid) * classes > 2**31
    objects = da.Objects.from_list([torch.tensor([[500.0, 500, 630, 630]])] * images, [torch.tensor([1202])] * images)
    logits = torch.full((images, len(grid), classes), -6.0, dtype=torch.bfloat16, requires_grad=True)
    losses = da.criterion("yolo26")(grid, objects, da.HeadOutputs(logits, torch.full((images, len(grid), 4), 2.0)))
    losses.total.backward()
    assert (losses.assignment.positives_per_object() == 10).all()
    assert (logits.grad[-1] < 0).any()
    assert logits.grad[-1].equal(logits.grad[0])
