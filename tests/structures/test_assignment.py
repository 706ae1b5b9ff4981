import pytest
import torch

import detassign as da

LEFT, MIDDLE, RIGHT, NOWHERE = [0.0, 0, 10, 10], [20.0, 0, 30, 10], [40.0, 0, 50, 10], [0.0, 0, 0, 0]


@pytest.fixture(scope="module")
def assignment() -> da.Assignment:
    """Object 2 meets no prior and object 3 is masked. Object 4 comes last, where an index of -1 would land."""
    objects = da.Objects(
        torch.tensor([RIGHT, RIGHT, MIDDLE, LEFT, LEFT]),
        labels=torch.tensor([5, 6, 7, 8, 9]),
        image=torch.tensor([1, 0, 0, 1, 0]),
        batch_size=2,
        valid=torch.tensor([True, True, True, False, True]),
    )
    priors = da.Priors(torch.tensor([LEFT, [0, 0, 10, 4.5], RIGHT, [0, 0, 10, 9]]))
    return da.MaxIoU(0.5, 0.4)(priors, objects)


def test_constants():
    assert (da.BACKGROUND, da.IGNORED) == (-1, -2)


def test_matched_positive_and_hard_quality(assignment):
    matched = torch.tensor([[4, -2, 1, 4], [-1, -1, 0, -1]], dtype=torch.int32)
    torch.testing.assert_close(assignment.matched, matched)
    torch.testing.assert_close(assignment.positive, matched >= 0)
    torch.testing.assert_close(assignment.quality, (matched >= 0).float())


def test_labels_do_not_wrap(assignment):
    torch.testing.assert_close(assignment.labels(), torch.tensor([[9, -1, 6, 9], [-1, -1, 5, -1]]))
    assert assignment.labels(fill=80).tolist() == [[9, 80, 6, 9], [80, 80, 5, 80]]


def test_boxes_do_not_wrap(assignment):
    assert assignment.boxes().tolist() == [[LEFT, NOWHERE, RIGHT, LEFT], [NOWHERE, NOWHERE, RIGHT, NOWHERE]]


def test_pairs_are_sorted_by_object_then_prior(assignment):
    assert assignment.pairs().tolist() == [[0, 2], [1, 2], [4, 0], [4, 3]]


def test_positives_per_object(assignment):
    assert assignment.positives_per_object().tolist() == [1, 1, 0, 0, 2]


def test_a_masked_object_is_not_lost(assignment):
    torch.testing.assert_close(assignment.lost(), torch.tensor([False, False, True, False, False]))


def test_junk_in_a_masked_slot_does_not_reach_the_gathers():
    boxes, valid = torch.tensor([[[torch.nan] * 4, LEFT]]), torch.tensor([[False, True]])
    objects = da.Objects.from_padded(boxes, torch.tensor([[-7, 3]]), valid)
    assignment = da.MaxIoU()(da.Priors(torch.tensor([RIGHT, LEFT])), objects)
    assert assignment.boxes().tolist() == [[NOWHERE, LEFT]]
    assert assignment.labels().tolist() == [[-1, 3]]
