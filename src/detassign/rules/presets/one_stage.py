"""One-stage detectors on a feature pyramid, and CenterNet."""

from functools import partial

from detassign.rules import grids
from detassign.rules.atss import ATSS
from detassign.rules.autoassign import AutoAssign
from detassign.rules.centernet import CenterNet
from detassign.rules.fcos import FCOS
from detassign.rules.freeanchor import FreeAnchor
from detassign.rules.fsaf import FSAF
from detassign.rules.guided_anchoring import GuidedAnchoring
from detassign.rules.max_iou import MaxIoU
from detassign.rules.ota import OTA
from detassign.rules.presets.preset import MMDETECTION, TORCHVISION, Preset
from detassign.rules.tood import TOOD

_RETINANET, _FCOS = "Lin et al., Focal Loss, 2017", "Tian et al., FCOS, 2019"
_CENTERNET = "Zhou et al., Objects as Points, 2019"
_CELL_CENTERS = partial(grids.pyramid_points, offset=0.5)

PRESETS = {
    "retinanet": Preset(MaxIoU(), grids.retinanet, _RETINANET, MMDETECTION),
    "retinanet_torchvision": Preset(
        MaxIoU(low_quality="own_best", ignore_padding=False), grids.retinanet_torchvision, _RETINANET, TORCHVISION
    ),
    "fcos": Preset(FCOS(), _CELL_CENTERS, _FCOS, MMDETECTION),
    "fcos_center": Preset(FCOS(center_radius=1.5), _CELL_CENTERS, _FCOS, MMDETECTION),
    "fcos_torchvision": Preset(
        FCOS(center_radius=1.5, range_inclusive=False, in_anchor_sizes=True), grids.fcos_torchvision, _FCOS, TORCHVISION
    ),
    "centernet": Preset(CenterNet(), grids.centernet, _CENTERNET, MMDETECTION),
    "centernet_original": Preset(
        CenterNet(0.7, "original", ceil_size=True, clip_to_map=True), grids.centernet, _CENTERNET, "CenterNet 4c50fd3"
    ),
    "atss": Preset(ATSS(), grids.square_anchors, "Zhang et al., ATSS, 2020", MMDETECTION),
    "fsaf": Preset(FSAF(), partial(grids.square_anchors, scale=1), "Zhu et al., FSAF, 2019", MMDETECTION),
    "guided_anchoring": Preset(
        GuidedAnchoring(), partial(grids.square_anchors, scale=4), "Wang et al., Guided Anchoring, 2019", MMDETECTION
    ),
    "freeanchor": Preset(FreeAnchor(), grids.retinanet, "Zhang et al., FreeAnchor, 2019", MMDETECTION),
    "autoassign": Preset(AutoAssign(), grids.pyramid_points, "Zhu et al., AutoAssign, 2020", MMDETECTION),
    "ota": Preset(OTA(), grids.pyramid_points, "Ge et al., OTA, 2021", "OTA 2c85b4d"),
    "tood": Preset(
        TOOD(warmup=ATSS(quality="one"), warmup_epochs=4), grids.square_anchors, "Feng et al., TOOD, 2021", MMDETECTION
    ),
}
