"""Gives the live peers the very inputs that an audit gave its rule."""

import numpy as np
import torch

from benchmarks.inputs import Inputs
from benchmarks.peers import mmdet, ultralytics
from benchmarks.priors import Priors
from benchmarks.workloads import Workload

PEERS = {"yolov8": ultralytics.TaskAligned, "retinanet": mmdet.RetinaNet, "atss": mmdet.ATSS}


def unmatched_by_peer(result):
    """`[M]` bool. The peers are given no padding mask and no ignore regions, so the audit must have had neither."""
    unmatched = np.ones(len(result.rows), bool)
    for image in result.trial.placed.occupied():
        step = next(result.trial.steps(np.array([image])))
        objects, outputs = step.assignment.objects, {}
        kept = objects.valid
        if step.predictions is not None:
            outputs = {"logits": step.predictions.scores.logit(), "boxes": step.predictions.boxes}
        workload = Workload(step.priors.size, 1, 1, objects.boxes[kept], 0 * objects.labels[kept], objects.image[kept])
        peer = PEERS[result.method](Inputs(workload, Priors.of(step.priors), outputs))
        if outputs:
            peer.scores = step.predictions.scores  # Exactly, and not through a logit.
        with torch.no_grad():
            matched = peer.indices(peer()).numpy()
        unmatched[step.indexes[kept.numpy()][matched[matched >= 0]]] = False
    return unmatched
