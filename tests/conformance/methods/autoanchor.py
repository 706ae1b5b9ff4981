import pytest

import detassign as da
from tests.conformance.loading import Case, method


def check_fit(case: Case, fit: da.AnchorFit) -> None:
    expected = {name: case.arrays[name].item() for name in da.AnchorFit._fields}
    assert fit._asdict() == pytest.approx(expected, rel=1e-4, abs=1e-6)


@method("autoanchor", check=check_fit)
def autoanchor(case: Case):
    def fit(priors, objects, predictions) -> da.AnchorFit:
        return da.anchor_fit(da.object_sizes(objects.boxes), case.meta["shapes"], case.params["max_ratio"])

    return fit
