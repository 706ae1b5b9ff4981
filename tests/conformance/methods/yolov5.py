import detassign as da
from tests.conformance.loading import Case, check_assignment, method


@method("yolov5", needs_grid=True)
def yolov5(case: Case) -> da.ShapeRatio:
    return da.ShapeRatio(**case.same("max_ratio", "neighbour_reach"), **case.options(conflict="objectness_conflict"))


def yolov7(case: Case, reach: str = "neighbour_reach") -> da.YOLOv7:
    return da.YOLOv7(
        **case.same("max_ratio", "iou_topk", "log_eps"),
        **case.options(neighbour_reach=reach, class_weight="class_cost_weight", iou_weight="iou_cost_weight"),
    )


def check_heads(case: Case, results: list[da.PairAssignment]) -> None:
    check_assignment(case, results[0])
    if "aux_pairs" in case.arrays:
        assert results[1].pairs().tolist() == case.arrays["aux_pairs"].tolist()


@method("yolov7", check=check_heads, needs_grid=True)
def lead_and_auxiliary(case: Case):
    rules = [yolov7(case, reach) for reach in ("neighbour_reach", "aux_neighbour_reach") if reach in case.params]
    return lambda *inputs: [rule(*inputs) for rule in rules]
