"""The rules as their papers and peers define them: one image at a time, on a dense objects x priors matrix.

They share no code with the library, and read only the parameters of the rule they are given.
"""

import torch

import detassign as da
from tests.support.oracles.atss import atss
from tests.support.oracles.autoassign import autoassign
from tests.support.oracles.centernet import centernet
from tests.support.oracles.common import Answer, split
from tests.support.oracles.darknet import best_shape, yolov1
from tests.support.oracles.fcos import fcos
from tests.support.oracles.freeanchor import freeanchor
from tests.support.oracles.fsaf import fsaf
from tests.support.oracles.further import hungarian, paa, soft_label, uniform_matching
from tests.support.oracles.gaussians import nwd, ranked_nwd, rfla
from tests.support.oracles.guided_anchoring import guided_anchoring
from tests.support.oracles.max_iou import max_iou
from tests.support.oracles.ota import ota
from tests.support.oracles.simota import simota
from tests.support.oracles.task_aligned import task_aligned, tood
from tests.support.oracles.yolov5 import shape_ratio, yolov7
from tests.support.running import Result
from tests.support.scenes import Scene

ORACLES = {
    da.ATSS: atss,
    da.AutoAssign: autoassign,
    da.BestShape: best_shape,
    da.CenterNet: centernet,
    da.DynamicSoftLabel: soft_label,
    da.FCOS: fcos,
    da.FSAF: fsaf,
    da.FreeAnchor: freeanchor,
    da.GuidedAnchoring: guided_anchoring,
    da.Hungarian: hungarian,
    da.MaxIoU: max_iou,
    da.NWD: nwd,
    da.OTA: ota,
    da.PAA: paa,
    da.RFLA: rfla,
    da.RankedNWD: ranked_nwd,
    da.ShapeRatio: shape_ratio,
    da.SimOTA: simota,
    da.TOOD: tood,
    da.TaskAligned: task_aligned,
    da.UniformMatching: uniform_matching,
    da.YOLOv1: yolov1,
    da.YOLOv7: yolov7,
}
# What an object that takes no part has, where that is not 0.
_ABSENT = {"radius": -1, "best_level": -1}


def oracle(rule, scene: Scene) -> Result:
    """Of a rule that samples, the assignment that it samples from."""
    rule, images = getattr(rule, "rule", rule), list(split(scene))
    answers = [Answer(*ORACLES[type(rule)](rule, image)) for image in images]
    numbered = [Result(*answer[:2]).renumbered(image.index) for answer, image in zip(answers, images, strict=True)]
    matched = torch.stack([result.matched for result in numbered])
    quality = torch.stack([answer.quality.float() for answer in answers]).where(matched >= 0, 0)

    details = {key: torch.stack([answer.per_prior[key] for answer in answers]) for key in answers[0].per_prior or ()}
    for key in answers[0].per_object or ():
        values = torch.cat([answer.per_object[key] for answer in answers])
        details[key] = values.new_full((len(scene.boxes), *values.shape[1:]), _ABSENT.get(key, 0))
        details[key][torch.cat([image.index for image in images])] = values
    if answers[0].pairs is None:
        return Result(matched, quality, None, details)

    owner = torch.cat([image.index[answer.pairs[:, 0]] for answer, image in zip(answers, images, strict=True)])
    prior = torch.cat([answer.pairs[:, 1] for answer in answers])
    order = (owner * matched.shape[1] + prior).argsort()
    details |= {
        key: torch.cat([answer.per_pair[key] for answer in answers])[order] for key in answers[0].per_pair or ()
    }
    return Result(matched, quality, torch.stack([scene.image[owner], owner, prior], 1)[order], details)
