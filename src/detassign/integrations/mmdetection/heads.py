"""Assigns a head's whole batch in one call. The head then asks for each image in turn, and computes its own loss."""

import dataclasses
import inspect
import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch
from mmdet.models.task_modules.prior_generators import MlvlPointGenerator, anchor_inside_flags
from mmdet.structures.bbox import get_box_tensor
from torch import Tensor, nn

from detassign.integrations.anchors import GridFinder, Pairs, shared_grid
from detassign.integrations.mmdetection.assigners import DetassignAssigner
from detassign.integrations.mmdetection.calls import Call, has_regions, read_objects
from detassign.integrations.mmdetection.translation import Choice
from detassign.integrations.patches import Patch
from detassign.rules.anchor_rule import AnchorRule
from detassign.rules.base import Rule
from detassign.structures.assignment import Assignment
from detassign.structures.grid import Grid
from detassign.structures.predictions import Predictions
from detassign.structures.priors import Priors


@dataclasses.dataclass
class _Step:
    """A batch that a head is working through."""

    instances: Sequence[Any]
    regions: Sequence[Any] | None
    assign: Callable[[Rule, Sequence[Any] | None, Call, int | None], Assignment]
    inside: Callable[[int], Tensor] | None = None  # The priors of an image that the head passes on.
    matched: Tensor | None = None
    image: int = 0


@dataclasses.dataclass
class _Aside:
    """What goes around a head that neither passes on regions nor reads which priors are ignored."""

    regions: Iterator[Any]  # For each call in turn.
    ignored: Tensor | None = None  # In the latest call.


class PatchedAssigner(DetassignAssigner):
    """It answers from its `step`, if the head has announced one, and otherwise assigns the one image."""

    def __init__(self, source: DetassignAssigner, patch: Patch, on_proposals: bool = False) -> None:
        super().__init__(source.choice.rule)
        self.choice, self.follows_stock = source.choice, source.follows_stock
        self.patch, self.on_proposals = patch, on_proposals
        self.counts = not on_proposals  # Each object's own box is added to the proposals, so none is lost there.
        self.step: _Step | None = None
        self.aside: _Aside | None = None

    def _epoch(self) -> int | None:
        return self.patch.epoch_for(self.choice.rule)

    def _matched(self, call: Call) -> Tensor:
        step = self.step
        if step is None:
            return super()._matched(call)
        if step.matched is None:
            assignment = step.assign(self.rule_for(call), self.regions(step.regions), call, self._epoch())
            step.matched = self._counted(assignment).matched
        while step.instances[step.image] is not call.instances:  # YOLOX passes over images without objects.
            step.image += 1
        image, step.image = step.image, step.image + 1
        matched = step.matched[image]
        if len(matched) != len(call.anchors) and step.inside is not None:
            matched = matched[step.inside(image)]
        return torch.where(matched >= 0, matched - sum(map(len, step.instances[:image])), matched)

    def _one_image(self, call: Call) -> Assignment:
        if self.aside is not None:
            call.regions = next(self.aside.regions)
        assignment = self._counted(super()._one_image(call))
        if self.aside is not None:
            self.aside.ignored = assignment.ignored[0]
        return assignment

    def _counted(self, assignment: Assignment) -> Assignment:
        if self.counts:
            self.patch.count(assignment)
        return assignment


class _Batched:
    def __init__(self, head: Any, patch: Patch, assigners: Sequence[PatchedAssigner]) -> None:
        self.head, self.patch, self.assigners = head, patch, assigners

    def _named(self, method: str, args: tuple[Any, ...], keywords: dict[str, Any]) -> dict[str, Any]:
        return inspect.signature(getattr(type(self.head), method)).bind(self.head, *args, **keywords).arguments

    def _run(self, method: str, step: _Step, given: dict[str, Any]) -> Any:
        for assigner in self.assigners:
            assigner.step = step
        try:
            return getattr(type(self.head), method)(**given)
        finally:
            for assigner in self.assigners:
                assigner.step = None


class _Anchors(list[Any]):
    """The list of `get_anchors`, with each level's rows and columns, which `get_targets` is not told."""

    cells: Pairs


class AnchorBatches(_Batched):
    """For the heads with `get_anchors` and `get_targets`. TOOD and RTMDet pass predictions to the latter."""

    def __init__(self, head: Any, patch: Patch, assigners: Sequence[PatchedAssigner]) -> None:
        super().__init__(head, patch, assigners)
        self._grids = GridFinder()
        patch.replace(head, "get_anchors", self.get_anchors)
        patch.replace(head, "get_targets", self.get_targets)

    def get_anchors(self, featmap_sizes: Sequence[Any], *args: Any, **keywords: Any) -> tuple[_Anchors, Any]:
        plain, valid = type(self.head).get_anchors(self.head, featmap_sizes, *args, **keywords)
        anchors = _Anchors(plain)
        anchors.cells = _cells(featmap_sizes)
        return anchors, valid

    def get_targets(self, *args: Any, **keywords: Any) -> Any:
        given = self._named("get_targets", args, keywords)
        if not isinstance(given["anchor_list"], _Anchors):
            return type(self.head).get_targets(**given)
        instances, metas, cells = given["batch_gt_instances"], given["batch_img_metas"], given["anchor_list"].cells
        # The head changes both lists in place.
        levels, valid = list(map(get_box_tensor, given["anchor_list"][0])), list(given["valid_flag_list"])
        anchors, counts = torch.cat(levels), [len(level) for level in levels]
        generator, border = self.head.prior_generator, self.head.train_cfg["allowed_border"]
        strides, points = _strides(generator), isinstance(generator, MlvlPointGenerator)
        sizes = [meta["pad_shape"][:2] for meta in metas]

        def inside(image: int) -> Tensor:
            flags: Tensor = anchor_inside_flags(anchors, torch.cat(valid[image]), metas[image]["img_shape"][:2], border)
            return flags

        def assign(rule: Rule, regions: Sequence[Any] | None, call: Call, epoch: int | None) -> Assignment:
            predictions = self._predictions(given, call, anchors)
            size = _extent(cells, strides)
            grid = None
            if border < 0 and (isinstance(rule, AnchorRule) or not _padded(sizes, cells, strides)):
                grid = _points(generator, cells) if points else self._grids.find(size, strides, cells, counts, anchors)
            if grid is None:
                flags = torch.stack([inside(image) for image in range(len(metas))])
                priors = Priors(anchors[:, :2].repeat(1, 2) if points else anchors, counts, strides, flags, size)
                return rule(priors, read_objects(instances, regions), predictions, epoch=epoch)
            if isinstance(rule, AnchorRule):  # It leaves out the same cells as the head's valid flags.
                rule = dataclasses.replace(rule, ignore_padding=True)
                return rule(grid, read_objects(instances, regions, sizes), predictions, epoch=epoch)
            return rule(grid, read_objects(instances, regions), predictions, epoch=epoch)

        return self._run("get_targets", _Step(instances, given.get("batch_gt_instances_ignore"), assign, inside), given)

    def _predictions(self, given: dict[str, Any], call: Call, anchors: Tensor) -> Predictions | None:
        if call.predicted is None:
            return None
        classes, boxes = given["cls_scores"], given["bbox_preds"]
        return Predictions(None, boxes, scores=classes) if call.probabilities else Predictions(classes, boxes)


class PAABatches(AnchorBatches):
    """The head asks its assigner for candidates and then fits the mixtures. The rule does both at the first step."""

    def __init__(self, head: Any, patch: Patch, assigners: Sequence[PatchedAssigner]) -> None:
        super().__init__(head, patch, assigners)
        self._outputs: dict[str, Any] = {}
        for name in ("loss_by_feat", "get_pos_loss", "paa_reassign"):
            patch.replace(head, name, getattr(self, name))

    def loss_by_feat(self, *args: Any, **keywords: Any) -> Any:
        self._outputs = self._named("loss_by_feat", args, keywords)
        try:
            return type(self.head).loss_by_feat(**self._outputs)
        finally:
            self._outputs = {}

    def _predictions(self, given: dict[str, Any], call: Call, anchors: Tensor) -> Predictions | None:
        if not self._outputs:
            return None
        logits = _flattened(self._outputs["cls_scores"], self.head.cls_out_channels)
        codes = _flattened(self._outputs["bbox_preds"], 4)
        boxes = self.head.bbox_coder.decode(anchors.repeat(len(codes), 1), codes.flatten(0, 1))
        return Predictions(logits, get_box_tensor(boxes).view(codes.shape))

    def get_pos_loss(self, *_: Any) -> tuple[None]:
        return (None,)

    def paa_reassign(
        self, losses: None, labels: Tensor, label_weights: Tensor, box_weights: Tensor, positives: Tensor, *_: Any
    ) -> tuple[Tensor, Tensor, Tensor, int]:
        return labels, label_weights, box_weights, len(positives)


class DETRRegions(_Batched):
    """The head never looks at ignore regions. It goes through the images once for each decoder layer."""

    def __init__(self, head: Any, patch: Patch, assigner: PatchedAssigner) -> None:
        super().__init__(head, patch, ())
        self.assigner = assigner
        patch.replace(head, "loss", self.loss)
        patch.replace(head, "_get_targets_single", self._get_targets_single)

    def loss(self, *args: Any, **keywords: Any) -> Any:
        samples = self._named("loss", args, keywords)["batch_data_samples"]
        regions = [sample.get("ignored_instances") for sample in samples]
        self.assigner.aside = _Aside(itertools.cycle(regions)) if has_regions(regions) else None
        try:
            return type(self.head).loss(self.head, *args, **keywords)
        finally:
            self.assigner.aside = None

    def _get_targets_single(self, *args: Any, **keywords: Any) -> tuple[Tensor, ...]:
        labels, weights, *rest = type(self.head)._get_targets_single(self.head, *args, **keywords)
        aside = self.assigner.aside
        return labels, weights if aside is None else weights.masked_fill(aside.ignored, 0), *rest


class YOLOXBatches(_Batched):
    def __init__(self, head: Any, patch: Patch, assigners: Sequence[PatchedAssigner]) -> None:
        super().__init__(head, patch, assigners)
        patch.replace(head, "loss_by_feat", self.loss_by_feat)

    def loss_by_feat(self, *args: Any, **keywords: Any) -> Any:
        given = self._named("loss_by_feat", args, keywords)
        instances, (assigner,) = given["batch_gt_instances"], self.assigners
        logits, codes, objectness = (
            _flattened(given[name], given[name][0].shape[1]) for name in ("cls_scores", "bbox_preds", "objectnesses")
        )
        cells = _cells([level.shape[2:] for level in given["cls_scores"]])
        grid = _points(self.head.prior_generator, cells, shift=0.5)
        centers, strides = grid.centers(codes.device), grid.strides(codes.device)
        boxes = self.head._bbox_decode(torch.cat([centers - strides / 2, strides], 1), codes)
        rule, regions = assigner.choice.rule, assigner.regions(given.get("batch_gt_instances_ignore"))
        # Not at the head's first request: it makes none for a batch that has regions and no objects.
        predictions = Predictions(logits, boxes, objectness[..., 0])
        assignment = rule(grid, read_objects(instances, regions), predictions, epoch=self.patch.epoch_for(rule))
        with _leaving_out(self.head.loss_obj, lambda: assignment.ignored.reshape(-1, 1), regions):
            return self._run("loss_by_feat", _Step(instances, None, lambda *_: assignment), given)


class FCOSTargets(_Batched):
    """FCOS has no assigner: its `get_targets` is replaced."""

    def __init__(self, head: Any, patch: Patch, choice: Choice) -> None:
        super().__init__(head, patch, ())
        self.rule, self._reads_regions = choice
        self._cells: Pairs | None = None
        self._regions: Sequence[Any] | None = None
        self._ignored: list[Tensor] = []
        patch.replace(head, "loss_by_feat", self.loss_by_feat)
        patch.replace(head, "get_targets", self.get_targets)

    def loss_by_feat(self, *args: Any, **keywords: Any) -> Any:
        given = self._named("loss_by_feat", args, keywords)
        self._regions = given.get("batch_gt_instances_ignore") if self._reads_regions else None
        self._cells = _cells([level.shape[2:] for level in given["cls_scores"]])
        try:
            with _leaving_out(self.head.loss_cls, lambda: torch.cat(self._ignored), self._regions):
                return type(self.head).loss_by_feat(**given)
        finally:
            self._cells, self._regions, self._ignored = None, None, []

    def get_targets(self, points: list[Tensor], batch_gt_instances: Sequence[Any]) -> tuple[list[Tensor], list[Tensor]]:
        head, counts, centers = self.head, [len(level) for level in points], torch.cat(points).float()
        priors: Grid | Priors = Priors(centers.repeat(1, 2), counts, _strides(head.prior_generator))
        if self._cells is not None:
            priors = _points(head.prior_generator, self._cells)
            centers = priors.centers(centers.device)  # Under autocast the head's own are rounded.
        objects = read_objects(batch_gt_instances, self._regions)
        assignment = self.rule(priors, objects, epoch=self.patch.epoch_for(self.rule))
        self.patch.count(assignment)
        if has_regions(self._regions):
            self._ignored = [level.flatten() for level in assignment.ignored.split_with_sizes(counts, 1)]
        boxes = assignment.boxes()
        distances = torch.cat([centers - boxes[..., :2], boxes[..., 2:] - centers], 2).split_with_sizes(counts, 1)
        units = head.strides if head.norm_on_bbox else [1] * len(counts)
        return (
            [level.flatten() for level in assignment.labels(fill=head.num_classes).split_with_sizes(counts, 1)],
            [level.flatten(0, 1) / unit for level, unit in zip(distances, units, strict=True)],
        )


def _leaving_out(
    loss: nn.Module, ignored: Callable[[], Tensor], regions: Sequence[Any] | None
) -> AbstractContextManager[object]:
    """Gives the ignored priors a weight of 0 in a loss to which its head passes no weights."""
    if not has_regions(regions):
        return nullcontext()
    return loss.register_forward_pre_hook(
        lambda _, args, keywords: (args, keywords | {"weight": (~ignored()).float()}), with_kwargs=True
    )


def _flattened(maps: Sequence[Tensor], channels: int) -> Tensor:
    """`[B, A, channels]`, without a gradient."""
    return torch.cat([level.detach().permute(0, 2, 3, 1).reshape(len(level), -1, channels) for level in maps], 1)


def _cells(sizes: Sequence[Sequence[int]]) -> Pairs:
    return tuple((int(rows), int(columns)) for rows, columns in sizes)


def _strides(generator: Any) -> Pairs:
    return tuple((y, x) for x, y in generator.strides)


def _extent(cells: Pairs, strides: Pairs) -> tuple[int, int]:
    return math.ceil(cells[0][0] * strides[0][0]), math.ceil(cells[0][1] * strides[0][1])


def _points(generator: Any, cells: Pairs, shift: float = 0.0) -> Grid:
    strides = _strides(generator)
    return shared_grid(_extent(cells, strides), strides, None, generator.offset + shift, cells)


def _padded(sizes: Sequence[Sequence[int]], cells: Pairs, strides: Pairs) -> bool:
    """Whether any cell lies beyond its image."""
    least = [min(sides) for sides in zip(*sizes, strict=True)]
    return any(
        math.ceil(side / step) < count
        for level, stride in zip(cells, strides, strict=True)
        for side, step, count in zip(least, stride, level, strict=True)
    )
