from functools import partial

import detassign as da
from tests.conformance.loading import Case, check_assignment, check_values, method


def check_supply(case: Case, result: da.TransportAssignment) -> None:
    check_assignment(case, result)
    check_values(case, supply=result.supply)


@method("ota", check=check_supply)
def ota(case: Case) -> da.OTA:
    return da.OTA(
        **case.same("center_radius", "sinkhorn_eps", "sinkhorn_iterations", "focal_alpha", "focal_gamma"),
        **case.options(iou_topk="top_ious", iou_weight="iou_cost_weight"),
    )


def tood(case: Case) -> da.TOOD:
    warmup = da.ATSS(quality="one", **case.options(topk="warmup_topk"))
    return da.get("tood", warmup=warmup, **case.same("topk", "alpha", "beta"))


@method("tood")
def tood_at_its_epoch(case: Case):
    return partial(tood(case), epoch=3 if case.params.get("warmup") else 4)


def check_levels(case: Case, result: da.LevelAssignment) -> None:
    check_assignment(case, result)
    check_values(case, **{key: getattr(result, key) for key in ("best_level", "matched_all_levels", "ignored_classes")})


@method("fsaf", check=check_levels)
def fsaf(case: Case) -> da.FSAF:
    return da.FSAF(
        **case.same("core_scale", "shadow_scale", "min_cover", "positive_beats_shadow", "focal_alpha", "focal_gamma")
    )
