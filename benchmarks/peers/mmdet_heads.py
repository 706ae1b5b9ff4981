"""Rules that MMDetection keeps inside a head. Each adapter calls the narrowest methods that make the assignment."""

from types import SimpleNamespace
from typing import Any, ClassVar

import torch
from torch import Tensor
from torch.nn.functional import one_hot

import detassign as da
from benchmarks.inputs import Inputs
from benchmarks.peers.base import find_rows
from benchmarks.peers.mmdet import MMDetection, build

_STRIDES = [8, 16, 32, 64, 128]
_RATIOS = [0.5, 1.0, 2.0]


def anchors(**settings: Any) -> dict[str, Any]:
    return {"type": "AnchorGenerator", "strides": _STRIDES, **settings}


def build_head(config: dict[str, Any], classes: int) -> Any:
    sizes = {"num_classes": classes, "in_channels": 32, "feat_channels": 32}  # no layer ever runs
    return build("MODELS", sizes | config)


class Head(MMDetection):
    config: ClassVar[dict[str, Any]]

    def __init__(self, inputs: Inputs) -> None:
        super().__init__(inputs)
        self.workload, self.priors = inputs.workload, inputs.priors
        self.outputs = {key: value.float() for key, value in inputs.outputs.items()}
        self.head = build_head(self.config, self.workload.classes).to(self.priors.boxes.device)


class FCOS(Head):
    """`_get_targets_single`. It returns labels only, so each object is given its index as its label."""

    config: ClassVar = {"type": "FCOSHead", "strides": _STRIDES}

    def __init__(self, inputs: Inputs) -> None:
        super().__init__(inputs)
        self.head.num_classes = da.BACKGROUND  # what it labels the background
        for objects in self.objects:
            objects.labels = torch.arange(len(objects), device=objects.labels.device)
        self.ranges = self.priors.boxes.new_tensor(self.head.regress_ranges)[self.priors.level_indices()]

    def assign(self, image: int) -> Tensor:
        priors = self.priors
        return self.head._get_targets_single(self.objects[image], priors.centers, self.ranges, priors.level_counts)[0]

    def indices(self, result: list[Tensor]) -> Tensor:
        return torch.stack(result)


class FCOSCenter(FCOS):
    config: ClassVar = FCOS.config | {"center_sampling": True, "center_sample_radius": 1.5}


class CenterNet(Head):
    """`get_targets`, which draws the heat maps object by object."""

    config: ClassVar = {"type": "CenterNetHead"}

    def assign(self, image: int) -> dict[str, Tensor]:
        ((rows, columns, _),) = self.priors.levels
        shape = (1, self.workload.classes, rows, columns)
        return self.head.get_targets([self.boxes[image]], [self.labels[image]], shape, self.workload.size)[0]

    def maps(self, result: list[dict[str, Tensor]]) -> dict[str, list[Tensor]]:
        return {"heatmap": [image["center_heatmap_target"][0].flatten(1).T for image in result]}


class FSAF(Head):
    """`_get_targets_single`, then the choice of levels.

    The head makes that choice from its loss at every prior. Here the loss is taken at the positives only.
    """

    config: ClassVar = {
        "type": "FSAFHead",
        "reg_decoded_bbox": True,
        "anchor_generator": anchors(octave_base_scale=1, scales_per_octave=1, ratios=[1.0]),
        "loss_cls": {"type": "FocalLoss", "use_sigmoid": True, "reduction": "none"},
        "loss_bbox": {"type": "IoULoss", "eps": 1e-6, "reduction": "none"},
        "train_cfg": {
            "assigner": {"type": "CenterRegionAssigner", "pos_scale": 0.2, "neg_scale": 0.2, "min_pos_iof": 0.01},
            "allowed_border": -1,
            "pos_weight": -1,
        },
    }

    def __init__(self, inputs: Inputs) -> None:
        super().__init__(inputs)
        self.squares, self.level = self.priors.squares(1), self.priors.level_indices()
        self.valid = torch.ones_like(self.level, dtype=torch.bool)

    def assign(self, image: int) -> tuple[Tensor, Tensor]:
        head, objects, meta = self.head, self.objects[image], {"img_shape": self.workload.size}
        targets = head._get_targets_single(self.squares, self.valid, objects, meta, unmap_outputs=False)
        labels, weights, boxes, _, positive, *_, matched = targets
        if len(positive):
            logits, predicted = (self.outputs[key][image, positive] for key in ("logits", "boxes"))
            # Given one-hot targets, its focal loss needs no compiled extension on a GPU.
            class_loss = head.loss_cls(logits, one_hot(labels[positive], logits.shape[1]), weights[positive])
            box_loss = head.loss_bbox(predicted, boxes[positive])
            owner, level = matched[positive], self.level[positive]
            everyone = torch.arange(len(objects), device=owner.device)
            losses = [
                head.collect_loss_level_single(class_loss[here], box_loss[here], owner[here], everyone)[0]
                for here in (level == number for number in range(len(_STRIDES)))
            ]
            dropped = positive[torch.stack(losses).argmin(dim=0)[owner] != level]
            matched[dropped], weights[dropped, labels[dropped]] = da.BACKGROUND, 0
        return matched, weights

    def indices(self, result: list[tuple[Tensor, Tensor]]) -> Tensor:
        return torch.stack([matched for matched, _ in result])

    def maps(self, result: list[tuple[Tensor, Tensor]]) -> dict[str, list[Tensor]]:
        return {"ignored_classes": [weights == 0 for _, weights in result]}


class AutoAssign(Head):
    """`loss_by_feat` without its two losses: the bags, their centre weights, and the overlaps of the predictions.

    Ours goes on to the positive and negative weights, which the peer makes inside those losses.
    """

    config: ClassVar = {"type": "AutoAssignHead", "strides": _STRIDES}

    def __init__(self, inputs: Inputs) -> None:
        super().__init__(inputs)
        head, priors, boxes = self.head, self.priors, self.outputs["boxes"]
        distances = torch.cat([priors.centers - boxes[..., :2], boxes[..., 2:] - priors.centers], dim=2)
        levels = zip(distances.split(priors.level_counts, dim=1), priors.levels, strict=True)
        self.distances = [values.mT.unflatten(2, level[:2]).contiguous() for values, level in levels]
        self.unread = [values[:1, :1] for values in self.distances]  # stands for the logits, which only the losses use
        zero = boxes.new_zeros(())

        def keep_bags(scores: Tensor, objectness: Tensor, objects: Any, ious: Tensor, inside: Tensor) -> tuple[Tensor]:
            self.inside = inside
            return (zero,)

        head.prior_generator.grid_priors = lambda *_, **__: priors.centers.split(priors.level_counts)
        head.get_pos_loss_single, head.get_neg_loss_single = lambda *_: (zero,), keep_bags

    def assign(self, image: int) -> Tensor:
        distances = [values[image : image + 1] for values in self.distances]
        self.head.loss_by_feat(self.unread, distances, self.unread, [self.objects[image]], [{}])
        return self.inside

    def pairs(self, result: list[Tensor]) -> Tensor:
        return torch.cat(result, dim=1).T.nonzero()


class FreeAnchor(Head):
    """`positive_loss_single`: the bags, and each anchor's probability of being an object's.

    It is spared the decoding of its predictions. It ends with the loss of the bags alone, which is small.
    """

    config: ClassVar = {
        "type": "FreeAnchorRetinaHead",
        "anchor_generator": anchors(octave_base_scale=4, scales_per_octave=3, ratios=_RATIOS),
        "bbox_coder": {"type": "DeltaXYWHBBoxCoder", "target_stds": [0.1, 0.1, 0.2, 0.2]},
        "loss_bbox": {"type": "SmoothL1Loss", "beta": 0.11, "loss_weight": 0.75},
    }

    def __init__(self, inputs: Inputs) -> None:
        super().__init__(inputs)
        self.scores = self.outputs["logits"].sigmoid()

        # It returns no bags, but it encodes each object on the anchors of its bag.
        def keep_bags(anchors: Tensor, boxes: Tensor) -> Tensor:
            self.bags = anchors
            return boxes

        self.head.bbox_coder = SimpleNamespace(encode=keep_bags, decode=lambda anchors, boxes: boxes)

    def assign(self, image: int) -> tuple[Tensor, Tensor]:
        predicted = (self.scores[image], self.outputs["boxes"][image])
        probability, *_ = self.head.positive_loss_single(*predicted, self.priors.boxes, self.objects[image])
        return self.bags, probability

    def maps(self, result: list[tuple[Tensor, Tensor]]) -> dict[str, list[Tensor]]:
        return {"object_probability": [probability for _, probability in result]}

    def pairs(self, result: list[tuple[Tensor, Tensor]]) -> Tensor:
        bags = torch.cat([bags for bags, _ in result])
        owner = torch.arange(len(bags), device=bags.device).repeat_interleave(bags.shape[1])
        return torch.stack([owner, find_rows(bags.flatten(0, 1), self.priors.boxes)], dim=1)


class GuidedAnchoring(Head):
    """`ga_loc_targets`, and the assigner of the shape targets."""

    config: ClassVar = {
        "type": "GARetinaHead",
        "approx_anchor_generator": anchors(octave_base_scale=4, scales_per_octave=3, ratios=_RATIOS),
        "square_anchor_generator": anchors(scales=[4], ratios=[1.0]),
        "train_cfg": {
            "ga_assigner": {"type": "ApproxMaxIoUAssigner", "pos_iou_thr": 0.5, "neg_iou_thr": 0.4, "min_pos_iou": 0.4},
            "assigner": {"type": "MaxIoUAssigner", "pos_iou_thr": 0.5, "neg_iou_thr": 0.5},
            "center_ratio": 0.2,
            "ignore_ratio": 0.5,
        },
    }

    def __init__(self, inputs: Inputs) -> None:
        super().__init__(inputs)
        squares = self.priors.boxes
        self.sizes = [(rows, columns) for rows, columns, _ in self.priors.levels]
        trials = torch.cat(self.head.approx_anchor_generator.grid_priors(self.sizes, device=squares.device))
        self.cells = self.instances(priors=squares, approxs=trials.view(len(squares), -1, 4))

    def assign(self, image: int) -> tuple[Any, ...]:
        objects = self.objects[image]
        return self.head.ga_assigner.assign(self.cells, objects), *self.head.ga_loc_targets([objects], self.sizes)

    def indices(self, result: list[tuple[Any, ...]]) -> Tensor:
        return torch.stack([shapes.gt_inds for shapes, *_ in result]) - 1

    def maps(self, result: list[tuple[Any, ...]]) -> dict[str, Tensor]:
        return {
            name: torch.stack([torch.cat([level.flatten() for level in image[place]]) for image in result])
            for place, name in ((1, "location_target"), (2, "location_weight"))
        }


class PAA(Head):
    """The assigner, `get_pos_loss` and `paa_reassign`, which fits each object's mixture with scikit-learn.

    It is spared the decoding of its predictions.
    """

    config: ClassVar = {
        "type": "PAAHead",
        "reg_decoded_bbox": True,
        "anchor_generator": anchors(octave_base_scale=8, scales_per_octave=1, ratios=[1.0]),
        "loss_cls": {"type": "FocalLoss", "use_sigmoid": True},
        "loss_bbox": {"type": "GIoULoss", "loss_weight": 1.3},
        "train_cfg": {"assigner": {"type": "MaxIoUAssigner", "pos_iou_thr": 0.1, "neg_iou_thr": 0.1, "min_pos_iou": 0}},
    }

    def __init__(self, inputs: Inputs) -> None:
        super().__init__(inputs)
        self.head.bbox_coder = SimpleNamespace(decode=lambda anchors, boxes: boxes)
        self.anchors = self.priors.boxes.split(self.priors.level_counts)

    def assign(self, image: int) -> Tensor:
        head, objects = self.head, self.objects[image]
        candidates = head.assigner.assign(self.instances(priors=self.priors.boxes), objects)
        owner = candidates.gt_inds - 1
        (positive,) = (owner >= 0).nonzero(as_tuple=True)
        if not len(positive):
            return owner
        weights, box_weights = torch.ones_like(self.priors.boxes[:, 0]), torch.ones_like(self.priors.boxes)
        predicted = (self.outputs[key][image] for key in ("logits", "boxes"))
        targets = candidates.labels, weights, objects.bboxes[owner], box_weights
        (losses,) = head.get_pos_loss(self.anchors, *predicted, *targets, positive)
        *_, kept, _ = head.paa_reassign(losses, owner, weights, box_weights, positive, owner[positive], self.anchors)
        return owner.masked_fill(kept[:, 0] == 0, da.BACKGROUND)

    def indices(self, result: list[Tensor]) -> Tensor:
        return torch.stack(result)
