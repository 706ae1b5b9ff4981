"""The JSON output. `VERSION` rises when a key is removed or changes its meaning, and not when one is added."""

import json
from dataclasses import asdict
from typing import Any, BinaryIO

import numpy as np

import detassign
from detassign.audit.outputs.places import sources
from detassign.audit.report import Audit
from detassign.audit.results import Cause, Result
from detassign.audit.statistics import Summary
from detassign.datasets.dataset import Dataset

VERSION = 1


def write(audit: Audit, file: BinaryIO) -> None:
    dataset, weights = audit.dataset, audit.weights and str(audit.weights)
    document = {
        "format": "detassign-audit",
        "version": VERSION,
        "detassign": detassign.__version__,
        "dataset": {
            "path": str(dataset.path),
            "format": dataset.format,
            "images": len(dataset),
            "objects": len(audit.results[0].rows),
            "ignore_regions": len(audit.results[0].trial.placed.regions),
        },
        "settings": {**asdict(audit.scaling), "negligible": audit.negligible, "weights": weights},
        "assumptions": audit.assumptions(),
        "results": [_result(dataset, *each) for each in zip(audit.results, audit.summaries, strict=True)],
        "advice": audit.advice and asdict(audit.advice),
        "findings": [finding._asdict() | {"source": str(finding.source)} for finding in dataset.findings],
    }
    file.write(json.dumps(document, allow_nan=False).encode())
    file.write(b"\n")


def _result(dataset: Dataset, result: Result, summary: Summary) -> dict[str, Any]:
    tables = {name: [row._asdict() for row in rows] for name, rows in vars(summary).items() if name != "overall"}
    return {
        **summary.overall._asdict(),
        "name": result.name,
        "method": result.method,
        "rule": repr(result.trial.method.rule),
        "predictions": result.predictions,
        "augmented": result.augmented,
        "priors": result.priors,
        **tables,
        "lost_objects": _lost_objects(dataset, result),
    }


def _lost_objects(dataset: Dataset, result: Result) -> list[dict[str, Any]]:
    lost, keys = np.flatnonzero(result.lost), [cause.key for cause in Cause]
    rows = result.rows[lost]
    columns = {
        "row": rows.tolist(),
        "image": [dataset.image_names[image] for image in dataset.image.numpy()[rows].tolist()],
        "source": sources(dataset, rows),
        "class": [dataset.class_names[label] for label in dataset.labels.numpy()[rows].tolist()],
        "size": result.sides[lost].astype(np.float64).round(2).tolist(),
        "cause": [keys[cause] for cause in result.cause[lost].tolist()],
        "neighbour": [None if row < 0 else row for row in result.neighbour[lost].tolist()],
        "positives": result.positives[lost].tolist(),
        "target": result.target[lost].tolist(),
    }
    return [dict(zip(columns, values, strict=True)) for values in zip(*columns.values(), strict=True)]
