"""Trains a patched model beside the stock one."""

import math

import pytest
import torch

import detassign as da

# Boxes that break some host's own assigner. The last two are wrong, and the others only odd.
_BREAKING = {
    "outside": [900, 900, 950, 950],
    "between points": [37, 37, 41, 41],
    "thin": [2, 37, 78, 38],
    "reaching outside": [-100, -100, 60, 60],
    "no area": [30, 30, 30, 50],
    "swapped": [50, 30, 30, 50],
    "NaN": [30, math.nan, 50, 50],
}
each_breaking_box = pytest.mark.parametrize("kind", _BREAKING)


def assert_copes(kind, losses_with, refusal=da.LabelError):
    """`losses_with(box)` gives the loss terms, with `box` as the batch's first object."""
    box = torch.tensor(_BREAKING[kind], dtype=torch.float32)
    with da.backend("reference"):
        if kind in ("swapped", "NaN"):
            with pytest.raises(refusal, match=r"image 0, object 0|index 0"):
                losses_with(box)
        else:
            assert all(math.isfinite(value) for value in losses_with(box))


def as_center_and_size(box):
    return torch.cat([(box[:2] + box[2:]) / 2, box[2:] - box[:2]])


def random_boxes(count, height, width, generator):
    """Inside the image, with sides from 10 pixels to most of it."""
    limit = torch.tensor([width, height])
    size = 10 + torch.rand(count, 2, generator=generator) ** 2 * (0.8 * limit - 10)
    corner = torch.rand(count, 2, generator=generator) * (limit - size)
    return torch.cat([corner, corner + size], 1)


def assert_same_training(stock, patched, losses_at, steps=3, rate=1e-3):
    """`losses_at(model, step)` gives the loss terms by name. Each model follows its own gradients."""
    optimizers = [torch.optim.SGD(model.parameters(), rate) for model in (stock, patched)]
    for step in range(steps):
        results = []
        for model, optimizer in zip((stock, patched), optimizers, strict=True):
            torch.manual_seed(step)
            optimizer.zero_grad()
            terms = losses_at(model, step)
            sum(terms.values()).backward()
            results.append(({name: value.detach() for name, value in terms.items()}, torch.rand(1)))
            optimizer.step()
        assert list(results[1][0]) == list(results[0][0])  # Loops unpack the terms by position.
        torch.testing.assert_close(results[1], results[0], rtol=1e-4, atol=1e-6)
        for (name, own), other in zip(stock.named_parameters(), patched.parameters(), strict=True):
            wanted, got = (torch.zeros_like(own) if p.grad is None else p.grad for p in (own, other))
            assert (got - wanted).norm() <= 1e-3 * wanted.norm() + 1e-6, (step, name)
