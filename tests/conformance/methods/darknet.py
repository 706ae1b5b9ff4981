from dataclasses import replace

import detassign as da
from tests.conformance.loading import Case, method, stored_scene
from tests.support.scenes import Scene


def several_points(case: Case) -> Scene:
    layout = replace(case.layout, shapes=[[(0, 0)] * case.params["boxes_per_cell"]])
    return stored_scene(case).replace(layout=layout, grid=layout.grid)


@method("yolov1", scene=several_points, needs_grid=True)
def yolov1(case: Case) -> da.YOLOv1:
    return da.YOLOv1(**case.same("min_relative_size", "rescore"))


@method("yolov2", "yolov3", "yolov4", needs_grid=True)
def best_shape(case: Case) -> da.BestShape:
    return da.BestShape(
        share=case.meta["method"] != "yolov2",
        **case.same("ignore_iou", "extra_iou", "extra_levels", "match_shape_of", "rescore"),
        **case.options(ignore_min_score="ignore_min_class_score"),
    )
