from dataclasses import replace

import pytest
import torch

from detassign.rules.grids import mmdetection_anchors
from tests.conformance.loading import find_cases
from tests.support.running import call, every_backend, fast_backends

CASES = find_cases()
ON_A_GRID = [case for case in CASES if case.layout and "priors" in case.arrays]
on_a_grid = pytest.mark.parametrize("case", ON_A_GRID, ids=str)


@every_backend
@pytest.mark.parametrize("case", CASES, ids=str)
def test_case(case, backend):
    case.method.check(case, call(case.rule(), case.scene(), backend))


@on_a_grid
def test_grid_has_the_priors_of_the_case(case):
    grid = case.scene().grid
    if str(case) == "nwd/mixed_params":  # Its `shapes` are differences of rounded corners, and some are a bit off.
        levels = mmdetection_anchors(grid.size, case.meta["strides"], [2]).levels
        grid = replace(case.layout, shapes=[level.shapes for level in levels]).grid
    torch.testing.assert_close(grid.boxes(), case.arrays["priors"], rtol=0, atol=0)


@fast_backends
@on_a_grid
def test_case_with_listed_priors(case, backend):
    scene = case.scene().replace(prior_boxes=case.arrays["priors"])
    if case.method.needs_grid:
        with pytest.raises(ValueError, match="cells of a Grid"):
            call(case.rule(), scene, backend)
    else:
        case.method.check(case, call(case.rule(), scene, backend))
