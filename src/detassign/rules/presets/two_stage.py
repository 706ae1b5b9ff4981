"""The R-CNN family, and SSD."""

from dataclasses import replace

from detassign.rules import two_stage_grids as grids
from detassign.rules.max_iou import MaxIoU
from detassign.rules.presets.preset import MMDETECTION, TORCHVISION, Preset
from detassign.sampling.uniform import Sampled

_FASTER, _SSD = "Ren et al., Faster R-CNN, 2015", "Liu et al., SSD, 2016"

_FAST_RCNN = Sampled(MaxIoU(0.5, 0.5, ignore_below_iou=0.1, low_quality="none"), 64, 0.25)
_RPN = Sampled(MaxIoU(0.7, 0.3, low_quality="claim", low_quality_iou=0.3), 256, 0.5)
_RPN_TORCHVISION = Sampled(MaxIoU(0.7, 0.3, low_quality="own_best", ignore_padding=False), 256, 0.5)
_ROI = Sampled(MaxIoU(0.5, 0.5, low_quality="none"), 512, 0.25)
_SSD_MATCHER = MaxIoU(0.5, 0.5, low_quality="claim_first")

PRESETS = {
    "fast_rcnn": Preset(_FAST_RCNN, None, "Girshick, Fast R-CNN, 2015", "py-faster-rcnn"),
    "rpn": Preset(_RPN, grids.rpn, _FASTER, MMDETECTION),
    "rpn_torchvision": Preset(_RPN_TORCHVISION, grids.rpn_torchvision, _FASTER, TORCHVISION),
    "roi": Preset(_ROI, None, _FASTER, MMDETECTION),
    "roi_torchvision": Preset(_ROI, None, _FASTER, TORCHVISION),
    "ssd": Preset(_SSD_MATCHER, grids.ssd, _SSD, MMDETECTION),
    "ssd_torchvision": Preset(replace(_SSD_MATCHER, ignore_padding=False), grids.ssd_torchvision, _SSD, TORCHVISION),
}
