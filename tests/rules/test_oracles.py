"""The oracles judge the library, so they answer to the recorded cases themselves."""

import pytest

from tests.conformance.loading import check_assignment, find_cases
from tests.support.oracles import oracle

METHODS = {"max_iou", "retinanet", "atss", "simota", "tal_ultralytics"}


@pytest.mark.parametrize("case", [case for case in find_cases() if case.meta["method"] in METHODS], ids=str)
def test_oracle_reproduces_the_case(case):
    check_assignment(case, oracle(case.rule(), case.scene()))
