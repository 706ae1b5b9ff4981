"""What torchvision's detectors share: their targets, anchors and matcher."""

from collections.abc import Sequence
from typing import Any, NoReturn

import torch
from torch import Tensor
from torchvision.models.detection._utils import Matcher, SSDMatcher
from torchvision.models.detection.anchor_utils import AnchorGenerator, DefaultBoxGenerator
from torchvision.models.detection.transform import resize_boxes

from detassign.integrations.anchors import GridFinder
from detassign.integrations.models import UnsupportedError, is_stock, require_stock
from detassign.integrations.patches import Patch
from detassign.rules.max_iou import MaxIoU
from detassign.structures.assignment import Assignment
from detassign.structures.grid import Grid
from detassign.structures.objects import Objects
from detassign.structures.priors import Priors

Targets = Sequence[dict[str, Any]]


class Anchors(list[Tensor]):
    """The generator's list, which also says how the anchors are laid out: the losses are not told."""

    priors: Grid | Priors


class DetectorPatch(Patch):
    def __init__(self, model: Any, generator: Any) -> None:
        super().__init__(model)
        self.generator, self.transform, self._grids = generator, model.transform, GridFinder()
        for part, forward in ((generator, self.anchors), (model.transform, self.transformed)):
            require_stock(part, type(part), "forward")
            self.replace(part, "forward", forward)
        # TorchScript compiles the class's methods, and would train by the stock rule without a word.
        self.replace(model, "__prepare_scriptable__", _refuse_script)

    def anchors(self, image_list: Any, feature_maps: list[Tensor]) -> list[Tensor]:
        generator = self.generator
        plain: list[Tensor] = type(generator).forward(generator, image_list, feature_maps)
        if not generator.training and not self.model.training:
            return plain
        anchors = Anchors(plain)
        height, width = size = image_list.tensors.shape[-2:]
        cells = tuple((int(level.shape[-2]), int(level.shape[-1])) for level in feature_maps)
        strides = tuple((height // rows, width // columns) for rows, columns in cells)
        shapes = generator.num_anchors_per_location()
        counts = [rows * columns * count for (rows, columns), count in zip(cells, shapes, strict=True)]
        same_for_all = type(generator) in (AnchorGenerator, DefaultBoxGenerator)
        grid = self._grids.find((height, width), strides, cells, counts, plain[0]) if same_for_all else None
        anchors.priors = grid or Priors(plain[0] if same_for_all else torch.stack(plain), counts, strides, None, size)
        return anchors

    def transformed(self, images: list[Tensor], targets: Targets | None = None) -> tuple[Any, Targets | None]:
        """The stock transform knows no `ignore_boxes`, and would leave them in the pixels of the original image."""
        if self.model.training and not torch.compiler.is_compiling():
            self.check_parts()
        batch, resized = type(self.transform).forward(self.transform, images, targets)
        for number, (image, size, target) in enumerate(zip(images, batch.image_sizes, resized or (), strict=False)):
            if "ignore_boxes" in target:
                target["ignore_boxes"] = resize_boxes(_regions(number, target), image.shape[-2:], size)
        return batch, resized

    def count(self, assignment: Assignment) -> None:
        # These models give a validation loss only in training mode.
        if torch.is_grad_enabled():
            super().count(assignment)


def _refuse_script() -> NoReturn:
    raise UnsupportedError("TorchScript would drop detassign's patch: call unpatch(model) first")


def matcher_rule(matcher: Any) -> MaxIoU:
    """torchvision has no crowd test of its own, so ignore regions act as in other rules."""
    low_quality: Any = "claim_first"
    if not is_stock(matcher, SSDMatcher, "__call__"):
        require_stock(matcher, Matcher, "__call__", "set_low_quality_matches_")
        low_quality = "own_best" if matcher.allow_low_quality_matches else "none"
    thresholds = matcher.high_threshold, matcher.low_threshold
    return MaxIoU(*thresholds, low_quality=low_quality, ignore_padding=False, crowd_iof=None)


def read_objects(targets: Targets, labels: Sequence[Tensor]) -> Objects:
    """Rows marked `iscrowd` are ignore regions and not objects. They keep their place, so that indices hold."""
    boxes = [target["boxes"] for target in targets]
    regions = None
    if any("ignore_boxes" in target for target in targets):
        regions = [target.get("ignore_boxes", own[:0]) for target, own in zip(targets, boxes, strict=True)]
    # An image without boxes often has a dummy label, which the host never reads.
    labels = [own if len(rows) else own[:0] for rows, own in zip(boxes, labels, strict=True)]
    objects = Objects.from_list(boxes, labels, ignore_boxes=regions)
    if not any("iscrowd" in target for target in targets):
        return objects
    crowd = torch.cat([_crowd(image, target) for image, target in enumerate(targets)])
    # A region of no size covers nothing; picking the rows out instead would wait for a GPU.
    covered, image = torch.where(crowd[:, None], objects.boxes, 0), objects.image
    if objects.ignore_boxes is not None and objects.ignore_image is not None:
        covered, image = torch.cat([covered, objects.ignore_boxes]), torch.cat([image, objects.ignore_image])
    return Objects(
        objects.boxes, objects.labels, objects.image, len(boxes), valid=~crowd, ignore_boxes=covered, ignore_image=image
    )


def _regions(image: int, target: dict[str, Any]) -> Tensor:
    given = () if target["ignore_boxes"] is None else target["ignore_boxes"]
    regions = torch.as_tensor(given, dtype=torch.float32, device=target["boxes"].device)
    if regions.numel() and regions.shape[-1:] != (4,):
        raise ValueError(f"image {image} has ignore_boxes of shape {list(regions.shape)}; expected [M, 4]")
    return regions.reshape(-1, 4)


def _crowd(image: int, target: dict[str, Any]) -> Tensor:
    boxes: Tensor = target["boxes"]
    flags = torch.as_tensor(() if target.get("iscrowd") is None else target["iscrowd"]).flatten()
    if len(flags) == len(boxes):
        return flags.to(boxes.device, non_blocking=boxes.is_cuda) != 0
    # torchvision's own COCO reader drops boxes and keeps their flags, which are all 0.
    if flags.any():
        raise ValueError(f"image {image} has {len(boxes)} boxes and {len(flags)} iscrowd flags; expected one for each")
    return boxes.new_zeros(len(boxes), dtype=torch.bool)
