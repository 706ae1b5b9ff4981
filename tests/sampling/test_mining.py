import math

import pytest
import torch
from torchvision.ops import nms

import detassign as da
from tests.sampling.matches import assignment_of, shuffled
from tests.support.running import needs_gpu

COUNTS = [(10, 280), (0, 300), (100, 50), (3, 200), (0, 0)]
PRIORS = 300

WITHOUT_WAITING = {
    "ssd": da.mine_hard_negatives,
    "split": lambda assignment, loss: da.ohem_split(assignment, loss, 32, 0.25, 4),
    "joint": lambda assignment, loss: da.ohem_joint(assignment, loss, None, 40, nms_iou=None),
}


def awkward_losses(dtype=torch.float32) -> torch.Tensor:
    """Full of ties, with a few values that are not finite."""
    values = torch.tensor([*range(-3, 30), math.nan, math.inf, -math.inf], dtype=dtype)
    return values[torch.randint(len(values), (len(COUNTS), PRIORS), generator=torch.Generator().manual_seed(0))]


def by_falling_loss(loss: torch.Tensor, candidates: torch.Tensor) -> list[int]:
    keys = [math.inf if math.isnan(value) else value for value in loss.flatten().tolist()]
    return sorted(indices(candidates), key=lambda index: -keys[index])


def indices(mask: torch.Tensor) -> list[int]:
    return mask.flatten().nonzero()[:, 0].tolist()


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16, torch.float64], ids=str)
@pytest.mark.parametrize("ratio", [3, 0.5, 0, 1e20])
def test_hard_negatives(ratio, dtype, device):
    assignment, loss = shuffled(COUNTS, PRIORS, device), awkward_losses(dtype).to(device).requires_grad_()
    sampled = da.mine_hard_negatives(assignment, loss, ratio).sampled
    for image, (positives, _) in enumerate(COUNTS):
        negatives = by_falling_loss(loss[image], assignment.background[image])[: int(ratio * positives)]
        assert indices(sampled[image]) == sorted(indices(assignment.positive[image]) + negatives)
    torch.testing.assert_close(loss.cpu(), awkward_losses(dtype), equal_nan=True)


@pytest.mark.parametrize("settings", [(32, 0.25), (32, 0.25, 2), (1000, 0.5)], ids=str)
def test_split_fills_the_quotas_of_random_sampling(settings, device):
    assignment, loss = shuffled(COUNTS, PRIORS, device), awkward_losses().to(device)
    sampled = da.ohem_split(assignment, loss, *settings).sampled
    for image, (positives, negatives) in enumerate(da.sample_randomly(assignment, *settings).num_sampled().tolist()):
        expected = by_falling_loss(loss[image], assignment.positive[image])[:positives]
        expected += by_falling_loss(loss[image], assignment.background[image])[:negatives]
        assert indices(sampled[image]) == sorted(expected)


@pytest.mark.parametrize("shared", [False, True], ids=["proposals", "anchors"])
@pytest.mark.parametrize(("size", "nms_iou"), [(16, 0.7), (40, 0.1), (100, 0.0), (5000, 0.5), (40, None)])
def test_joint_equals_nms_of_everything_then_the_hardest(size, nms_iou, shared, device):
    assignment, loss = shuffled(COUNTS, PRIORS, device), awkward_losses().to(device)
    corners = torch.rand(len(COUNTS), PRIORS, 4, generator=torch.Generator().manual_seed(1)) * 30
    corners += torch.tensor([0, 0, 31, 31])
    priors = da.Priors((corners[0] if shared else corners).to(device))
    order = by_falling_loss(loss, ~assignment.ignored)
    if nms_iou is not None:
        boxes, order = priors.boxes("cpu").expand_as(corners).flatten(0, 1), torch.tensor(order)
        groups = assignment.labels().flatten().cpu()[order] + 10 * (order // PRIORS)
        survivors = set()
        for group in groups.unique():
            own = order[groups == group]
            survivors.update(own[nms(boxes[own], -torch.arange(len(own)).float(), nms_iou)].tolist())
        order = [index for index in order.tolist() if index in survivors]
    assert indices(da.ohem_joint(assignment, loss, priors, size, nms_iou).sampled) == sorted(order[:size])


def test_joint_drops_only_above_the_threshold():
    priors, loss = da.Priors(torch.tensor([[0.0, 0, 10, 10], [0, 0, 10, 5], [0, 0, 10, 6]])), torch.ones(1, 3)
    result = da.ohem_joint(assignment_of([[-1, -1, -1]]), loss, priors, nms_iou=0.5)
    assert result.sampled.tolist() == [[True, True, False]]


def test_mining_replaces_an_earlier_sample():
    assignment, loss = shuffled(COUNTS, PRIORS), awkward_losses()
    result = da.mine_hard_negatives(da.sample_randomly(assignment, 4), loss)
    assert result.sampled.equal(da.mine_hard_negatives(assignment, loss).sampled)
    assert result.source is assignment


@pytest.mark.parametrize("priors", [0, 3])
def test_nothing_to_choose_from(priors, device):
    assignment, loss = shuffled([(0, 0)] * 2, priors, device), torch.zeros(2, priors, device=device)
    results = [mine(assignment, loss) for mine in WITHOUT_WAITING.values()]
    results.append(da.ohem_joint(assignment, loss, da.Priors(torch.ones(priors, 4, device=device))))
    assert [result.sampled.tolist() for result in results] == [[[False] * priors] * 2] * 4


@pytest.mark.parametrize("name", WITHOUT_WAITING)
def test_compiles_whole(name):
    assignment, loss = shuffled(COUNTS, PRIORS), awkward_losses()

    def sampled(loss):
        return WITHOUT_WAITING[name](assignment, loss).sampled

    torch.compiler.reset()
    assert torch.compile(sampled, fullgraph=True, backend="aot_eager")(loss).equal(sampled(loss))


@needs_gpu
@pytest.mark.parametrize("name", WITHOUT_WAITING)
def test_no_host_synchronisation(name):
    assignment, loss = shuffled(COUNTS, PRIORS, "cuda"), awkward_losses().cuda()
    torch.cuda.set_sync_debug_mode("error")
    try:
        result = WITHOUT_WAITING[name](assignment, loss)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert result.sampled.cpu().equal(WITHOUT_WAITING[name](shuffled(COUNTS, PRIORS), loss.cpu()).sampled)


def test_wrong_input_is_refused_by_name():
    assignment, loss = assignment_of([[0, -1, -1, -1]]), torch.ones(1, 4)
    with pytest.raises(ValueError, match=r"loss has shape \[1, 4, 2\]; expected \[1, 4\]"):
        da.ohem_split(assignment, torch.ones(1, 4, 2))
    with pytest.raises(ValueError, match="negatives_per_positive is -1"):
        da.mine_hard_negatives(assignment, loss, -1)
    with pytest.raises(ValueError, match="nms_iou is 70"):
        da.ohem_joint(assignment, loss, da.Priors(torch.ones(4, 4)), nms_iou=70)
    with pytest.raises(ValueError, match=r"boxes has shape \[5, 4\]; expected \[4, 4\]"):
        da.ohem_joint(assignment, loss, da.Priors(torch.ones(5, 4)))
    with pytest.raises(ValueError, match="the priors are points"):
        da.ohem_joint(assignment, loss, da.Grid((16, 16), [8]))
    with pytest.raises(TypeError, match="priors must be"):
        da.ohem_joint(assignment, loss, torch.ones(4, 4))
