"""Where RTMDet, PAA, the tiny-object rules and Hungarian matching meet what random scenes do not have."""

import math

import pytest
import torch

import detassign as da
from detassign.rules.mixture import fit_two_gaussians
from tests.support.oracles import oracle
from tests.support.oracles.further import weighted_densities
from tests.support.presets import scene_of
from tests.support.running import assert_close, assert_identical, assign, device_of, every_backend, fast_backends
from tests.support.scenes import Layout, one_image, random_scene, seeded, with_predictions


@fast_backends
def test_soft_label_orders_priors_whose_centre_term_overflows_float32(backend):
    # The first object holds no point, and the pool is over 70 strides away.
    scene = with_predictions(one_image(Layout((16, 640), (8,)), [[629, 5, 631, 7], [1, 1, 60, 15]]))
    result = assign(da.DynamicSoftLabel(iou_topk=1), scene, backend)
    assert (result.matched[0] == 0).nonzero().tolist() == [[6]]
    assert_close(result, oracle(da.DynamicSoftLabel(iou_topk=1), scene))


def test_ranking_takes_few_anchors_for_an_object_whose_similarity_underflows():
    scene = one_image(Layout((64, 64), (8,), [[(16, 16)]]), [[-2001, -2002, 2043, 2047]])
    assert assign(da.RankedNWD(), scene, "reference").positive.sum() == 2


@every_backend
def test_each_row_of_a_mixture_stops_in_its_own_round(backend):
    x = torch.randn(40, 30, generator=seeded(0), dtype=torch.float64).exp()
    present = torch.arange(30) < torch.randint(2, 31, (40, 1), generator=seeded(1))
    device = device_of(backend)
    with da.backend(backend):
        fitted = fit_two_gaussians(x.to(device), present.to(device)).cpu()
    for row, densities in enumerate(fitted.unbind(1)):
        torch.testing.assert_close(densities[:, present[row]], weighted_densities(x[row, present[row]]))


def three_objects(**options) -> da.Objects:
    boxes = torch.tensor([[0.0, 0, 10, 10], [20, 20, 30, 30], [40, 40, 50, 50]])
    return da.Objects(boxes, torch.tensor([0, 0, 1]), torch.zeros(3, dtype=torch.int64), batch_size=1, **options)


def test_hungarian_matches_as_many_as_it_can_when_few_queries_are_sound():
    objects, logits = three_objects(), torch.zeros(1, 4, 2)
    boxes = torch.cat([objects.boxes.flip(0), torch.full((1, 4), math.nan)])[None]
    logits[0, :, 1] = math.nan
    assignment = da.Hungarian()(da.Priors.queries(4, objects, (64, 64)), objects, da.Predictions(logits, boxes))
    assert assignment.matched.tolist() == [[-1, 1, 0, -1]]


def test_hungarian_without_queries_or_without_a_size():
    objects = three_objects()
    nothing = da.Predictions(torch.zeros(1, 0, 2), torch.zeros(1, 0, 4))
    assert da.Hungarian()(da.Priors.queries(0, objects, (64, 64)), objects, nothing).lost().all()
    with pytest.raises(ValueError, match="image_size"):
        da.Hungarian()(da.Priors(objects.boxes), objects, da.Predictions(torch.zeros(1, 3, 2), objects.boxes[None]))
    with pytest.raises(ValueError, match="count"):
        da.Priors.queries(-1, objects, (64, 64))


def test_queries_predict_in_shares_of_their_own_image():
    objects = three_objects(image_sizes=torch.tensor([[50, 100]]))
    shares = torch.tensor([[[0.45, 0.9, 0.1, 0.2], [0.05, 0.1, 0.1, 0.2], [0.25, 0.5, 0.2, 0.2]]])
    outputs = da.HeadOutputs(torch.zeros(1, 3, 2), shares)
    losses = da.criterion("hungarian")(da.Priors.queries(3, objects, (128, 128)), objects, outputs)
    assert losses.assignment.matched.tolist() == [[2, 0, 1]]
    torch.testing.assert_close(losses.terms["l1"], torch.tensor(5 * 0.1 / 3))


def test_hungarian_shares_images_among_threads(monkeypatch):
    scene = random_scene(Layout((256, 256), (8,)), (256, 256), [("mixed", 100)] * 6, seed=0)
    alone = assign(da.Hungarian(), scene, "numba")
    monkeypatch.setattr(torch, "get_num_threads", lambda: 3)
    assert_identical(assign(da.Hungarian(), scene, "numba"), alone)


def test_hungarian_runs_between_compiled_graphs():
    objects = three_objects()

    def matched(boxes):
        predictions = da.Predictions(torch.zeros(1, 3, 2), boxes)
        return da.Hungarian()(da.Priors.queries(3, objects, (64, 64)), objects, predictions).matched

    torch.compiler.reset()
    assert torch.compile(matched, backend="eager")(objects.boxes.flip(0)[None]).tolist() == [[2, 1, 0]]


def test_yolov7_takes_the_largest_iou_topk():
    scene = scene_of("yolov7").take(torch.tensor([0]))
    largest, enough = (assign(da.get("yolov7", iou_topk=k), scene, "reference") for k in (1024, 45))
    assert_identical(largest, enough)
