import math

import pytest
import torch

from detassign.formulas import keys, ops
from detassign.formulas.boxes import Box, Point, centerness, ciou, iof, iou
from detassign.formulas.expression import variable
from tests.formulas.evaluating import evaluate
from tests.support.running import BACKENDS, every_backend
from tests.support.scenes import random_boxes, seeded

SPECIAL = torch.tensor([0.0, -0.0, 1, -1, math.inf, -math.inf, math.nan, 1e-40, 1e-38, 3e38, 88.7, 89, -87, -103, -110])
MAGNITUDES = torch.logspace(-30, 30, 3001)
NUMBERS = torch.cat([SPECIAL, torch.linspace(-100, 88, 4001), torch.linspace(-3, 3, 4001), MAGNITUDES, -MAGNITUDES])


@pytest.mark.parametrize("function", [ops.exp, ops.log, ops.atan, ops.sqrt, ops.sigmoid, ops.softplus, ops.floor])
def test_functions_are_accurate_and_have_the_same_bits_on_every_backend(function):
    first, *others = (evaluate(function, backend, NUMBERS) for backend in BACKENDS)
    expected = function(NUMBERS.double()).float()
    torch.testing.assert_close(first, expected, rtol=3 * 2**-23, atol=1e-38, equal_nan=True)
    for other in others:
        torch.testing.assert_close(other, first, rtol=0, atol=1e-38, equal_nan=True)


@pytest.mark.parametrize("exponent", [0, 0.5, 1, 1.5, 2, 6, 7, 0.3, 2.2, -1.5])
def test_powers(exponent):
    base = torch.linspace(0, 1, 257)
    actual = evaluate(lambda x: x**exponent, "reference", base)
    torch.testing.assert_close(actual, base**exponent, rtol=3e-6, atol=0)


@every_backend
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_every_half_precision_number_is_read_exactly(dtype, backend):
    numbers = torch.arange(-(2**15), 2**15).short().view(dtype)
    # Triton's interpreter reads bfloat16's subnormals, which are below 1e-38, its own way.
    torch.testing.assert_close(
        evaluate(lambda x: x, backend, numbers), numbers.float(), rtol=0, atol=2e-38, equal_nan=True
    )


@every_backend
@pytest.mark.parametrize("measure", [iou, iof, ciou, lambda a, b: centerness(Point(*b.center), a) > 0.5])
def test_a_formula_gives_the_same_on_tensors_and_in_a_kernel(measure, backend):
    a, b = (random_boxes("crowded", 100, (64, 64), seeded(seed)).unbind(1) for seed in range(2))
    traced = evaluate(lambda *corners: measure(Box(*corners[:4]), Box(*corners[4:])), backend, *a, *b)
    torch.testing.assert_close(traced, measure(Box(*a), Box(*b)).float())


@every_backend
def test_keys_order_by_tier_then_value_then_first_index(backend):
    values = NUMBERS[~NUMBERS.isnan()][::7]
    other = values.roll(1)
    other[::3] = values[::3]
    for mine, theirs, expected in [(3, 4, values >= other), (4, 3, values > other)]:
        wins = evaluate(lambda a, b, i=mine, j=theirs: keys.pack(a, i) > keys.pack(b, j), backend, values, other)
        assert torch.equal(wins.bool(), expected)
    assert evaluate(lambda a, b: keys.pack(a, 9, tier=2) > keys.pack(b, 0, tier=3), backend, values, other).all()
    assert torch.equal(evaluate(lambda a: keys.value(keys.pack(a, 5, tier=1)), backend, values), values)
    assert (evaluate(lambda a: keys.index(keys.pack(a, 5, tier=1)), backend, values) == 5).all()


@every_backend
def test_an_index_is_in_range_whatever_it_is_made_from(backend):
    numbers = torch.tensor([math.nan, -math.inf, -1, 2.9, 1e30, math.inf])
    assert evaluate(lambda x: ops.to_index(x, 0, 7), backend, numbers).tolist() == [0, 0, 0, 2, 7, 7]


def test_a_formula_that_branches_is_told_what_to_write():
    with pytest.raises(TypeError, match=r"cannot branch.*where\(\)"):
        max(variable("prior"), 0)
