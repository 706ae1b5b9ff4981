"""The rules as their papers and peers define them: one image at a time, on a dense objects x priors matrix.

They share no code with the library, and read only the parameters of the rule they are given.
"""

import torch

import detassign as da
from tests.support.oracles.atss import atss
from tests.support.oracles.common import split
from tests.support.oracles.max_iou import max_iou
from tests.support.oracles.simota import simota
from tests.support.oracles.task_aligned import task_aligned
from tests.support.running import Result
from tests.support.scenes import Scene

ORACLES = {da.MaxIoU: max_iou, da.ATSS: atss, da.SimOTA: simota, da.TaskAligned: task_aligned}


def oracle(rule, scene: Scene) -> Result:
    results = [Result(*ORACLES[type(rule)](rule, image)).renumbered(image.index) for image in split(scene)]
    matched = torch.stack([result.matched for result in results])
    quality = torch.stack([result.quality for result in results])
    return Result(matched, quality.float().where(matched >= 0, 0))
