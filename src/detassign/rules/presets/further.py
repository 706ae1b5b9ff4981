"""Later one-stage detectors, the rules for tiny objects, and DETR."""

from detassign.rules import grids, two_stage_grids
from detassign.rules.hungarian import Hungarian
from detassign.rules.nwd import NWD
from detassign.rules.paa import PAA
from detassign.rules.presets.preset import MMDETECTION, Preset
from detassign.rules.ranking import RFLA
from detassign.rules.soft_label import DynamicSoftLabel
from detassign.rules.uniform_matching import UniformMatching

PRESETS = {
    "paa": Preset(PAA(), grids.square_anchors, "Kim and Lee, PAA, 2020", MMDETECTION),
    "yolof": Preset(UniformMatching(), grids.yolof, "Chen et al., YOLOF, 2021", MMDETECTION),
    "rtmdet": Preset(DynamicSoftLabel(), grids.rtmdet, "Lyu et al., RTMDet, 2022", MMDETECTION),
    "nwd": Preset(NWD(), two_stage_grids.rpn, "Wang et al., NWD, 2021", "NWD 9775ac2"),
    "rfla": Preset(RFLA(), grids.rfla, "Xu et al., RFLA, 2022", "mmdet-rfla 198977b"),
    "hungarian": Preset(Hungarian(), None, "Carion et al., DETR, 2020", MMDETECTION),
}
