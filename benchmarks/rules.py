"""The rows of the benchmark. A new rule needs an entry here, and an adapter in `peers/` if its peer is new."""

from benchmarks.baselines import darknet, gaussians, ota
from benchmarks.peers import mmdet, mmdet_heads, mmyolo, torchvision, ultralytics, yolov5, yolox
from benchmarks.predictions import Head
from benchmarks.rule import Rule


def _least(*ratios: float | None) -> dict[tuple[str, str], float]:
    columns = [("cpu", "small"), ("cpu", "coco"), ("cpu", "drone"), ("cuda", "coco"), ("cuda", "drone")]
    return {column: ratio for column, ratio in zip(columns, ratios, strict=True) if ratio}


_DENSE = _least(None, 10, 50, 10, 10)
_SPARSE = _least(None, 2, 2, 2, 2)  # the peer builds no large matrix: it is sparse, or the priors are few
_MEMORY = 50

_SOFT = ("matched", "quality")
_SAMPLED = ("matched", "sampled")
_SHARED = ("matched", "pairs")
_PAIRS = ("pairs",)

_ANCHORS = Head()
_DISTANCES = Head(initial_side=2)  # each starts at exp(0) strides
_AUTOASSIGN = Head(initial_side=8, objectness=True)  # each distance starts at 4 strides
_QUERIES = Head(initial_side=1.5)  # DINO starts with boxes of 5% of the image
_YOLOF = Head(most_shift=1)
_YOLOV1 = Head(initial_side=1, most_shift=0.5)
_DARKNET = Head(most_shift=0.5)
_YOLOV6 = Head(initial_side=16)  # each distance starts at the mean of 17 equally likely bins
_YOLOV7 = Head(objectness=True, most_shift=1, most_growth=4)
_YOLOV8 = Head(initial_side=15)  # likewise, of 16 bins
_YOLOX = Head(initial_side=1, objectness=True)  # sizes start at exp(0) strides

_GROUPS = {
    "core": (
        Rule("yolov8", ultralytics.TaskAligned, _least(5, 50, 500, 10, 50), _YOLOV8, _SOFT, _MEMORY),
        Rule("yolox", yolox.SimOTA, _least(5, 15, 100, 30, 50), _YOLOX, _SOFT, _MEMORY),
        Rule("atss", mmdet.ATSS, _least(3, 20, 200, 30, 50), least_memory_ratio=_MEMORY),
        Rule("retinanet_torchvision", torchvision.RetinaNet, _least(5, 20, 200, 20, 30), least_memory_ratio=_MEMORY),
    ),
    "one2one": (
        Rule("yolov10_one2one", ultralytics.YOLOv10OneToOne, _DENSE, _YOLOV8, _SOFT),
        Rule("yolo26_one2one", ultralytics.YOLO26OneToOne, _DENSE, _YOLOV8, _SOFT),
    ),
    "rcnn": (
        Rule("fast_rcnn", mmdet.FastRCNN, _SPARSE, reads=_SAMPLED, on_proposals=True),
        Rule("rpn", mmdet.RPN, _DENSE, reads=_SAMPLED),
        Rule("rpn_torchvision", torchvision.RPN, _DENSE, reads=_SAMPLED),
        Rule("roi", mmdet.RoI, _SPARSE, reads=_SAMPLED, on_proposals=True),
        Rule("roi_torchvision", torchvision.RoI, _SPARSE, reads=_SAMPLED, on_proposals=True),
    ),
    "fixed": (
        Rule("retinanet", mmdet.RetinaNet, _DENSE, least_memory_ratio=_MEMORY),
        Rule("ssd", mmdet.SSD, _DENSE),
        Rule("ssd_torchvision", torchvision.SSD, _DENSE),
        Rule("fcos", mmdet_heads.FCOS, _DENSE),
        Rule("fcos_center", mmdet_heads.FCOSCenter, _DENSE),
        Rule("fcos_torchvision", torchvision.FCOS, _DENSE),
        Rule("centernet", mmdet_heads.CenterNet, _SPARSE, reads=("pairs", "heatmap")),
    ),
    "yolo": (
        Rule("yolov1", darknet.YOLOv1, _SPARSE, _YOLOV1, _SOFT),
        # Their positives are sparse, but the ignore test compares every prediction with every object.
        Rule("yolov2", darknet.YOLOv2, _DENSE, _DARKNET, _SOFT),
        Rule("yolov3", darknet.YOLOv3, _DENSE, _DARKNET, _SHARED),
        Rule("yolov4", darknet.YOLOv4, _DENSE, _DARKNET, _SHARED),
        Rule("yolov5", yolov5.YOLOv5, _SPARSE, reads=_PAIRS),
        Rule("yolov6", mmyolo.YOLOv6, _DENSE, _YOLOV6, _SOFT),
        Rule("yolov6", mmyolo.YOLOv6WarmUp, _DENSE, _YOLOV6, _SOFT, epoch=0),
        Rule("yolov8_obb", ultralytics.Rotated, _DENSE, _YOLOV8, _SOFT, rotated=True),
        Rule("yolov7", mmyolo.YOLOv7, _DENSE, _YOLOV7, _PAIRS),
        Rule("yolov7_aux", mmyolo.YOLOv7Aux, _DENSE, _YOLOV7, _PAIRS),
    ),
    "dynamic": (
        Rule("simota", mmdet.SimOTA, _DENSE, _YOLOX, _SOFT, _MEMORY),
        Rule("ota", ota.OTA, _DENSE, _DISTANCES, _SOFT),
        Rule("tood", mmdet.TOOD, _DENSE, _DISTANCES, _SOFT),
        Rule("fsaf", mmdet_heads.FSAF, _DENSE, _DISTANCES, ("matched", "ignored_classes")),
    ),
    "further": (
        Rule("rtmdet", mmdet.RTMDet, _DENSE, _DISTANCES, _SOFT),
        Rule("paa", mmdet_heads.PAA, _DENSE, _ANCHORS),
        Rule("yolof", mmdet.YOLOF, _DENSE, _YOLOF),
        Rule("nwd", gaussians.NWD, _DENSE),
        Rule("rfla", gaussians.RFLA, _DENSE),
        # On a GPU the peer to beat is a batched solver, not this one.
        Rule("hungarian", mmdet.Hungarian, _least(None, 2, 2, None, None), _QUERIES, on_queries=True),
    ),
    "learned": (
        Rule("autoassign", mmdet_heads.AutoAssign, _DENSE, _AUTOASSIGN, _PAIRS, takes_classes=True),
        Rule("freeanchor", mmdet_heads.FreeAnchor, _DENSE, _ANCHORS, ("pairs", "object_probability")),
        Rule(
            "guided_anchoring",
            mmdet_heads.GuidedAnchoring,
            _DENSE,
            reads=("matched", "location_target", "location_weight"),
        ),
    ),
}

# Presets without a row. The last has other constants, for which there is no peer on PyPI; the others are equal.
MEASURED_AS = dict.fromkeys(("yolov9", "yolov10", "yolo11", "yolo26"), "yolov8") | {"centernet_original": "centernet"}

RULES = {rule.name: rule for rules in _GROUPS.values() for rule in rules}
RULE_GROUPS = {group: [rule.name for rule in rules] for group, rules in _GROUPS.items()}
