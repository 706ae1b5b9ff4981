"""The HTML output."""

import base64
import io
from collections import Counter
from typing import Any, BinaryIO

import numpy as np

from detassign.audit import wording
from detassign.audit.outputs.plots import size_plots
from detassign.audit.report import Audit
from detassign.audit.results import CAUSES, Cause, Result
from detassign.audit.statistics import worst_images
from detassign.audit.viewing import panel
from detassign.pages.rendering import render
from detassign.pictures.sheet import draw_sheet

_IMAGES, _CLASSES, _LISTED = 4, 100, 50


def write(audit: Audit, file: BinaryIO) -> None:
    dataset, worst = audit.dataset, audit.worst
    page = render(
        "audit/outputs/page.html",
        f"Audit of {dataset.path.name or dataset.path}",
        {"percent": wording.percent, "target": wording.target},
        audit=audit,
        resizing=wording.resizing(audit.scaling),
        results=list(zip(audit.results, audit.summaries, strict=True)),
        causes=CAUSES,
        most_classes=_CLASSES,
        plots=size_plots(audit.results, audit.negligible),
        worst=worst,
        pictures=[_picture(audit, worst, *each) for each in worst_images(worst, _IMAGES)],
        examples=_examples(audit, worst),
        finding_kinds=Counter(finding.kind for finding in dataset.findings).most_common(),
        findings=dataset.findings[:_LISTED],
    )
    file.write(page)


def _picture(audit: Audit, result: Result, image: int, lost: int) -> dict[str, Any]:
    """A JPEG, since a photo under thousands of marks would take megabytes as SVG."""
    data = io.BytesIO()
    draw_sheet([panel(result.trial, image, audit.negligible, "")]).savefig(
        data, format="jpg", pil_kwargs={"quality": 88}
    )
    objects = np.diff(result.trial.placed.starts)[image]
    name = audit.dataset.image_names[image]
    return {"name": name, "lost": lost, "objects": objects, "data": base64.b64encode(data.getvalue()).decode()}


def _examples(audit: Audit, result: Result) -> list[dict[str, Any]]:
    """The largest lost objects, which are the least expected."""
    dataset, lost = audit.dataset, np.flatnonzero(result.lost)
    return [
        {
            "source": dataset.source(int(result.rows[index])),
            "name": dataset.class_names[result.trial.placed.labels[index]],
            "sides": "{:.1f} x {:.1f}".format(*result.sides[index]),
            "cause": Cause(result.cause[index]),
            "neighbour": dataset.source(int(result.neighbour[index])) if result.neighbour[index] >= 0 else None,
        }
        for index in lost[(-result.sides[lost].prod(1)).argsort(kind="stable")[:_LISTED]]
    ]
