import detassign as da
from tests.conformance.loading import Case, method
from tests.conformance.methods.max_iou import removal


@method("atss")
def atss(case: Case) -> da.ATSS:
    return da.ATSS(**case.options(topk="topk", anchor_scale="anchor_scale"), **removal(case))
