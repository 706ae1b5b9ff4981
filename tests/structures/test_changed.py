"""Inputs that were changed after they were built must not reach a kernel, which would read out of bounds."""

import numpy as np
import pytest
import torch

import detassign as da


def inputs():
    grid = da.Grid((32, 32), (8,))
    objects = da.Objects.from_list([torch.tensor([[0.0, 0, 20, 20]] * 3)], [torch.tensor([0, 1, 2])])
    predictions = da.Predictions(torch.zeros(1, 16, 3), grid.boxes()[None])
    return {"priors": da.Priors(grid.boxes(), strides=(8,)), "objects": objects, "predictions": predictions}


@pytest.mark.parametrize(
    ("holder", "field", "value", "cause"),
    [
        ("objects", "boxes", torch.zeros(2, 4), "labels has shape"),
        ("objects", "labels", torch.zeros(3, dtype=torch.int64, device="meta"), "labels is on device"),
        ("objects", "image_sizes", torch.zeros(0, 2), "image_sizes has shape"),
        ("priors", "corners", torch.zeros(5, 4), "boxes has shape"),
        ("priors", "valid", torch.ones(5, dtype=torch.bool), "valid has shape"),
        ("predictions", "logits", torch.zeros(1, 16, 1), r"label 1 is outside 0\.\.0"),
        ("predictions", "boxes", torch.zeros(1, 16, 2), "boxes has shape"),
    ],
)
def test_a_replaced_field_is_checked(holder, field, value, cause):
    given = inputs()
    setattr(given[holder], field, value)
    with pytest.raises(ValueError, match=cause):
        da.TaskAligned()(**given)


def test_a_resized_tensor_is_checked():
    given = inputs()
    given["objects"].image.resize_(1)
    with pytest.raises(ValueError, match="image has shape"):
        da.TaskAligned()(**given)


def test_sizes_may_be_numpys_or_tensors():
    assert da.Grid((np.int64(32), torch.tensor(32)), (8,)) == da.Grid((32, 32), (8,))


def test_levels_in_the_wrong_form_are_named():
    with pytest.raises(ValueError, match="strides is 8"):
        da.Grid((32, 32), 8)
    with pytest.raises(ValueError, match="number of priors on each level"):
        da.Priors(torch.zeros(16, 4), level_sizes=[(4, 4)])
