import detassign as da
from tests.conformance.loading import Case, method


def removal(case: Case) -> dict:
    """Which anchors take no part: crowds, the border and padding."""
    return {
        "crowd_iof": case.params.get("ignore_iof"),
        "ignore_padding": case.meta["peer"] != "torchvision",
        **case.options(crowd_over="ignore_iof_over", allowed_border="allowed_border"),
        **case.options(border_inclusive="border_inclusive"),
    }


@method("max_iou", "retinanet")
def max_iou(case: Case) -> da.MaxIoU:
    low_quality = case.params["low_quality"]
    if low_quality == "claim" and not case.params.get("low_quality_all_ties", True):
        low_quality = "claim_first"
    return da.MaxIoU(
        positive_iou=case.params["pos_iou"],
        negative_iou=case.params["neg_iou"],
        low_quality=low_quality,
        **case.options(ignore_below_iou="neg_iou_low", low_quality_iou="low_quality_min_iou"),
        **removal(case),
    )
