import torch
from torch import Tensor

import detassign as da
from tests.support.oracles.common import Answer, Image, winners
from tests.support.scenes import centres, sides


def radius_of(rule: da.CenterNet, size: Tensor) -> Tensor:
    size = size.ceil() if rule.ceil_size else size
    s, q, o = size.double().sum(1), size.double().prod(1), rule.min_overlap
    d1, d2 = (s**2 - 4 * q * (1 - o) / (1 + o)).sqrt(), (s**2 - 4 * q * (1 - o)).sqrt()
    d3 = (o**2 * s**2 + 4 * o * (1 - o) * q).sqrt()
    if rule.radius_formula == "corrected":
        roots = (s - d1) / 2, (s - d2) / 4, (d3 - o * s) / (4 * o)
    else:
        roots = (s + d1) / 2, s + d2, d3 - o * s
    return torch.stack(roots).amin(0).floor().clamp(min=0)


def centernet(rule: da.CenterNet, image: Image) -> Answer:
    layout = image.layout
    boxes, last = image.boxes / layout.stride[0].repeat(2), layout.cells[0] - 1
    if rule.clip_to_map:
        boxes = boxes.clamp(min=0).minimum(last.repeat(2))
    kept, radius = (sides(boxes) > 0).all(1), radius_of(rule, sides(boxes))
    cell = centres(boxes).floor().clamp(min=0).minimum(last)

    offset = layout.cell - cell[:, None]
    heat = (-offset.square().sum(-1) / (2 * ((2 * radius[:, None] + 1) / 6) ** 2)).exp()
    heat *= (offset.abs().amax(-1) <= radius[:, None]) & kept[:, None]
    heatmap = torch.zeros(len(layout.cell), image.classes, dtype=torch.float64)
    for label, row in zip(image.labels, heat, strict=True):
        heatmap[:, label] = heatmap[:, label].maximum(row)

    peak = (offset == 0).all(-1) & kept[:, None]
    targets = {"sizes": sides(boxes) * kept[:, None], "offsets": (centres(boxes) - cell) * kept[:, None]}
    matched, per_object = winners(image, peak, last=True), {"radius": radius.where(kept, -1), **targets}
    return Answer(matched, torch.ones(len(matched)), peak.nonzero(), {"heatmap": heatmap}, per_object)
