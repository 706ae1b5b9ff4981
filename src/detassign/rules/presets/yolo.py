"""The YOLO family."""

from detassign.rules import yolo_grids as grids
from detassign.rules.atss import ATSS
from detassign.rules.best_shape import BestShape
from detassign.rules.presets.preset import ULTRALYTICS, Preset
from detassign.rules.shape_ratio import ShapeRatio
from detassign.rules.simota import SimOTA
from detassign.rules.task_aligned import TaskAligned
from detassign.rules.yolov1 import YOLOv1
from detassign.rules.yolov7 import YOLOv7

_YOLOX, _YOLOV10, _YOLO26 = "Ge et al., YOLOX, 2021", "Wang et al., YOLOv10, 2024", "Ultralytics, YOLO26"
_YOLOV7, _DARKNET = "Wang et al., YOLOv7, 2022", "darknet f6afaab"

_V6_WARMUP = ATSS(
    anchor_scale=5,
    least_depth=1e-9,
    strict=True,
    rivals="all",
    quality="predicted_iou",
    ignore_padding=False,
    crowd_iof=None,
)
_V6 = TaskAligned(13, alpha=1, enlarge_below=0, overlap="iou", rivals="all", warmup=_V6_WARMUP, warmup_epochs=4)

PRESETS = {
    "yolov1": Preset(YOLOv1(), grids.yolov1, "Redmon et al., YOLO, 2016", _DARKNET),
    "yolov2": Preset(
        BestShape(0.6, share=False, rescore=True), grids.yolov2, "Redmon and Farhadi, YOLO9000, 2017", _DARKNET
    ),
    "yolov3": Preset(BestShape(), grids.yolov3, "Redmon and Farhadi, YOLOv3, 2018", _DARKNET),
    "yolov4": Preset(
        BestShape(ignore_min_score=0.25, extra_iou=0.213),
        grids.yolov4,
        "Bochkovskiy et al., YOLOv4, 2020",
        "darknet 59596d7",
    ),
    "yolov5": Preset(ShapeRatio(), grids.yolov3, "Ultralytics, YOLOv5, 2020", "YOLOv5 5081342"),
    "simota": Preset(SimOTA("box_or_center", center_radius=2.5), grids.points, _YOLOX, "YOLOX 0.3.0"),
    "yolox": Preset(SimOTA(), grids.points, _YOLOX, "YOLOX 6ddff48 (2025)"),
    "yolov6": Preset(_V6, grids.points, "Li et al., YOLOv6, 2022", "YOLOv6 e86a483"),
    "yolov7": Preset(YOLOv7(), grids.yolov4, _YOLOV7, "YOLOv7 a207844"),
    "yolov7_aux": Preset(YOLOv7(neighbour_reach=1, iou_topk=20), grids.yolov4, _YOLOV7, "YOLOv7 a207844"),
    "yolov8": Preset(TaskAligned(), grids.points, "Ultralytics, YOLOv8, 2023", ULTRALYTICS),
    "yolov8_obb": Preset(TaskAligned(overlap="probiou"), grids.points, "Ultralytics, YOLOv8, 2023", ULTRALYTICS),
    "yolov9": Preset(TaskAligned(), grids.points, "Wang et al., YOLOv9, 2024", ULTRALYTICS),
    "yolov10": Preset(TaskAligned(), grids.points, _YOLOV10, ULTRALYTICS),
    "yolov10_one2one": Preset(TaskAligned(topk=1), grids.points, _YOLOV10, f"{ULTRALYTICS} with topk=1"),
    "yolo11": Preset(TaskAligned(), grids.points, "Ultralytics, YOLO11, 2024", ULTRALYTICS),
    "yolo26": Preset(TaskAligned(), grids.points, _YOLO26, ULTRALYTICS),
    "yolo26_one2one": Preset(TaskAligned(topk=7, final_topk=1), grids.points, _YOLO26, ULTRALYTICS),
}
