from dataclasses import replace

import detassign as da
from tests.conformance.loading import Case, method, stored_scene
from tests.support.scenes import Scene


def with_anchors(case: Case) -> Scene:
    """The warm-up's priors are square anchors, which `meta` gives by their scale alone."""
    if case.params["stage"] != "atss":
        return stored_scene(case)
    layout = replace(
        case.layout, shapes=[[[case.params["anchor_scale"] * stride] * 2] for stride in case.layout.strides]
    )
    return stored_scene(case).replace(layout=layout, grid=layout.grid)


@method("yolov6", scene=with_anchors)
def yolov6(case: Case) -> da.Rule:
    if case.params["stage"] == "atss":
        return replace(da.get("yolov6").warmup, **case.same("topk", "anchor_scale"))
    return da.get("yolov6", **case.same("topk", "alpha", "beta"))
