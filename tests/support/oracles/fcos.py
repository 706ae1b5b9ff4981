import math

import torch
from torch import Tensor

import detassign as da
from tests.support.oracles.common import Image, area, centerness, inside, margins, near_centre, of_owner, winners
from tests.support.scenes import centres, sides


def fcos(rule: da.FCOS, image: Image) -> tuple[Tensor, Tensor]:
    level, unit = image.layout.level, sides(image.priors) if rule.in_anchor_sizes else image.layout.stride
    if rule.size_ranges is None:
        low, high = (4 * unit[:, 0]).where(level > 0, 0), (8 * unit[:, 0]).where(level < level.max(), math.inf)
    else:
        low, high = torch.tensor([(low, high or math.inf) for low, high in rule.size_ranges])[level].T
    far = margins(image.boxes, centres(image.priors)).amax(-1)
    eligible = inside(image) & ((low <= far) & (far <= high) if rule.range_inclusive else (low < far) & (far < high))
    if rule.center_radius is not None:
        eligible &= near_centre(image, rule.center_radius * unit)
    matched = winners(image, eligible, by=-area(image.boxes)[:, None])
    return matched, of_owner(centerness(image), matched)
