"""The oracles judge the library, so they answer to the recorded cases themselves."""

import pytest

from tests.conformance.loading import Case, check_values, find_cases
from tests.conformance.methods import learned, max_iou, prediction_driven, yolov5
from tests.support.oracles import ORACLES, oracle
from tests.support.presets import PRESETS, core_of
from tests.support.running import assert_same_matches

# The cases of these register a function around their rule.
RULES = {
    "autoassign": learned.autoassign,
    "freeanchor": learned.freeanchor,
    "ssd": max_iou.max_iou,
    "yolov7": yolov5.yolov7,
    "tood": lambda case: (
        prediction_driven.tood(case).warmup if case.params.get("warmup") else prediction_driven.tood(case)
    ),
}
CASE_KEYS = {
    "center_weight": "pair_center_weight",
    "positive_weight": "pair_pos_weight",
    "negative_weight": "entry_neg_weight",
}
# Oracles work on a grid, and AutoAnchor assigns nothing.
CASES = [case for case in find_cases() if case.layout and case.meta["method"] != "autoanchor"]


@pytest.mark.parametrize("case", CASES, ids=str)
def test_oracle_reproduces_the_case(case):
    result = oracle(RULES.get(case.meta["method"], Case.rule)(case), case.scene())
    if "matched" in case.arrays:
        assert_same_matches(result.matched, case.arrays["matched"])
    if "pairs" in case.arrays:
        assert result.pairs[:, 1:].tolist() == case.arrays["pairs"].tolist()
    values = {CASE_KEYS.get(key, key): value for key, value in result.details.items()} | {"quality": result.quality}
    if "heatmap" in values:
        values["heatmap"] = values["heatmap"][..., : case.meta["num_classes"]]
    for key in values.keys() & case.arrays.keys():
        check_values(case, 1e-5 if key in ("entry_neg_weight", "object_probability") else 1e-6, **{key: values[key]})


def test_every_rule_has_an_oracle():
    assert {type(core_of(name)) for name in PRESETS} <= ORACLES.keys()
