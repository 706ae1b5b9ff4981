import sys
from types import SimpleNamespace

import numpy as np
import pytest
import torch

import detassign as da


@pytest.mark.parametrize("quality", [False, True])
def test_selective_search_finds_a_rectangle(quality):
    image = np.full((60, 100, 3), 230, dtype=np.uint8)
    image[10:40, 50:90] = (200, 20, 20)
    proposals = da.selective_search(torch.from_numpy(image) if quality else image, quality=quality)
    assert proposals.dtype == torch.float32
    assert [0, 0, 100, 60] in proposals.tolist()
    assert (proposals - torch.tensor([50, 10, 90, 40])).abs().amax(1).min() <= 2


@pytest.mark.parametrize("shape_and_dtype", [((3, 8, 8), "uint8"), ((8, 8), "uint8"), ((8, 8, 3), "float32")], ids=str)
def test_a_wrong_image_is_refused(shape_and_dtype):
    with pytest.raises(ValueError, match=r"expected \[H, W, 3\] uint8"):
        da.selective_search(np.zeros(*shape_and_dtype))


@pytest.mark.parametrize(("cv2", "advice"), [(None, "selective-search"), (SimpleNamespace(), "opencv-contrib")])
def test_without_the_contrib_build_one_line_says_what_to_install(cv2, advice, monkeypatch):
    monkeypatch.setitem(sys.modules, "cv2", cv2)
    with pytest.raises(ImportError, match=rf"\A.*pip install .*{advice}.*\Z"):
        da.selective_search(np.zeros((8, 8, 3), dtype=np.uint8))


def test_objects_follow_the_proposals_of_their_image():
    boxes = torch.tensor([[0.0, 0, 9, 9], [20, 20, 30, 30], [5, 5, 5, 9], [40, 40, 50, 50], [1, 1, 7, 7]])
    valid = torch.tensor([True, True, True, True, False])
    objects = da.Objects(boxes, torch.zeros(5).long(), torch.tensor([2, 0, 0, 2, 1]), batch_size=3, valid=valid)
    proposals = [torch.tensor([[20, 20, 30, 28], [20, 20, 30, 22]]), torch.zeros(0, 4), torch.zeros(0, 4)]
    priors = da.proposal_priors(proposals, objects)
    assert priors.valid.tolist() == [[True, True, True], [False, False, False], [True, True, False]]
    assert da.get("fast_rcnn")(priors, objects).matched.tolist() == [[1, -1, 1], [-2, -2, -2], [0, 3, -2]]


def test_proposals_alone_as_one_tensor():
    proposals = torch.rand(2, 5, 4, requires_grad=True)
    priors = da.proposal_priors(proposals)
    assert priors.boxes().equal(proposals)
    assert not priors.boxes().requires_grad


def test_wrong_input_is_refused_by_name():
    objects = da.Objects(torch.tensor([[0.0, 0, 9, 9]]), torch.tensor([0]), torch.tensor([-4]), batch_size=1)
    with pytest.raises(ValueError, match="proposals has 2 images; expected 1"):
        da.proposal_priors([torch.ones(1, 4)] * 2, objects)
    with pytest.raises(ValueError, match=r"proposals\[0\] has shape \[1, 5\]"):
        da.proposal_priors([torch.ones(1, 5)], objects)
    with pytest.raises(da.LabelError):
        da.get("roi")(da.proposal_priors([torch.ones(1, 4)], objects), objects)
    with pytest.raises(ValueError, match="assigns proposals"):
        da.default_grid("roi", (64, 64))
