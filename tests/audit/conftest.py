import pytest

import detassign as da


@pytest.fixture(autouse=True)
def nothing_to_compile():
    with da.backend("reference"):
        yield
