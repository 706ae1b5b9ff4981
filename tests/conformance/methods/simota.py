import detassign as da
from tests.conformance.loading import Case, method


@method("simota")
def simota(case: Case) -> da.SimOTA:
    # `penalty` has no counterpart: preferred priors simply rank first.
    return da.SimOTA(
        candidates=case.params["candidates"],
        center_radius=case.params["center_radius"],
        **case.options(
            iou_topk="iou_topk", class_weight="class_cost_weight", iou_weight="iou_cost_weight", log_eps="log_eps"
        ),
    )
