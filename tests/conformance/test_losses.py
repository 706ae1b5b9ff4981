import pytest

import detassign as da
from tests.conformance.criteria import TERMS, head_outputs, setup
from tests.conformance.loading import check_values, find_cases
from tests.support.running import BACKENDS, EXHAUSTIVE, FAST_BACKENDS, placed

CASES = [case for case in find_cases() if any(key.startswith(("loss_", "grad_")) for key in case.arrays)]


def _backends(case):
    """OTA's rounds take the interpreter ten seconds a case. `test_cases` runs them all there, and here one does."""
    return (
        BACKENDS if EXHAUSTIVE or not str(case).startswith("ota/") or str(case) == "ota/edge_params" else FAST_BACKENDS
    )


@pytest.mark.parametrize(("case", "backend"), [(case, name) for case in CASES for name in _backends(case)], ids=str)
def test_losses_and_gradients(case, backend):
    scene = placed(case.scene(), backend)
    device, priors, objects = scene.boxes.device, scene.priors(), scene.objects()
    inputs = {
        key: value.to(device, copy=True).requires_grad_()
        for key, value in case.arrays.items()
        if key.startswith(("pred_", "aux_")) and value.is_floating_point()
    }
    (criterion, epoch), outputs = setup(case), head_outputs(inputs)
    with da.backend(backend):
        if "sampled" in case.arrays:  # The peer's random draw.
            drawn = da.SampledAssignment(criterion.assigner(priors, objects), case.arrays["sampled"].to(device))
            result = criterion.from_assignment(priors, drawn, outputs)
        else:
            result = criterion.to(device)(priors, objects, outputs, head_outputs(inputs, "aux"), epoch=epoch)
    result.total.backward()

    inputs |= {name.removeprefix("assigner."): value for name, value in criterion.named_parameters()}
    for key in case.arrays:
        kind, _, name = key.partition("_")
        if kind == "loss":
            check_values(case, **{key: result.terms[TERMS.get(name, name)]})
        if kind == "grad":
            check_values(case, **{key: inputs[name].grad})
