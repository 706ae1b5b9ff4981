"""A comparison's HTML page."""

from collections.abc import Callable, Sequence
from typing import Any

import matplotlib
import numpy as np
from matplotlib.ticker import MaxNLocator

from detassign.audit.wording import percent
from detassign.pages.plots import COLORS, STYLE, as_elements, new_axes
from detassign.pages.rendering import render
from detassign.training.results import SHOWN, Outcome, in_points, verdicts

_CURVES: dict[str, Callable[[dict[str, Any], dict[str, Any]], float | None]] = {
    "AP": lambda epoch, _: epoch["scores"] and 100 * epoch["scores"]["AP"],
    "AP50": lambda epoch, _: epoch["scores"] and 100 * epoch["scores"]["AP50"],
    "Loss, as a share of the first epoch's": lambda epoch, first: epoch["loss"] / (first["loss"] or 1),
    "Objects without a positive, in per cent": lambda epoch, _: 100 * epoch["lost"],
}


def draw(title: str, outcomes: Sequence[Outcome], summary: str) -> bytes:
    with matplotlib.rc_context(STYLE):
        plots = {name: new_axes() for name in _CURVES}
        for name, axes in plots.items():
            for number, outcome in enumerate(outcomes):
                values = np.array([[_CURVES[name](epoch, run[0]) for epoch in run] for run in outcome.runs], float)
                known, color = np.flatnonzero(~np.isnan(values[0])), COLORS[number % len(COLORS)]
                axes.plot(known + 1, values[:, known].mean(0), marker="o", markersize=3, color=color)
                axes.fill_between(
                    known + 1, values[:, known].min(0), values[:, known].max(0), color=color, alpha=0.15, linewidth=0
                )
            axes.set_xlabel("epoch")
            axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
        curves = as_elements(plots)
    rows = list(zip(outcomes, verdicts(outcomes), strict=True))
    return render(
        "training/page.html",
        title,
        {"points": in_points, "percent": percent},
        rows=rows,
        metrics=SHOWN,
        summary=summary,
        plots=curves,
    )
