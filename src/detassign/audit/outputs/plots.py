"""The page's plots, as SVG elements."""

from collections.abc import Callable, Sequence

import matplotlib
import numpy as np
from markupsafe import Markup
from matplotlib.ticker import FixedLocator, NullLocator, PercentFormatter, ScalarFormatter

from detassign.audit.results import Result
from detassign.audit.statistics import Group, root_areas, size_curve
from detassign.pages.plots import COLORS, STYLE, as_elements, new_axes
from detassign.pictures.assignment import FAINT_INK

_EDGES = 2 ** np.arange(0, 13.5, 0.5)
_LEAST_TARGET = 1e-12


def size_plots(results: Sequence[Result], negligible: float) -> dict[str, Markup]:
    """By title. The page has the legend."""
    curves = [size_curve(result, _EDGES) for result in results]
    measures: dict[str, Callable[[Group], float]] = {
        "Share of objects lost": lambda group: group.lost_share,
        "Positives per object": lambda group: group.mean_positives,
        "Median of each object's best target": lambda group: max(group.median_target, _LEAST_TARGET),
    }
    with matplotlib.rc_context(STYLE):
        plots = {title: new_axes() for title in ("Objects", *measures)}
        counts, lost, positives, target = all_axes = list(plots.values())
        sizes = root_areas(results[0]).clip(_EDGES[0], _EDGES[-1])
        counts.stairs(np.histogram(sizes, _EDGES)[0], _EDGES, fill=True, color="#a9b2bf")
        for axes, measure in zip(all_axes[1:], measures.values(), strict=True):
            for number, curve in enumerate(curves):
                values = list(map(measure, curve.values()))
                axes.plot(list(curve), values, marker="o", markersize=3, color=COLORS[number % len(COLORS)])
        lost.set_ylim(-0.02, 1.02)
        lost.yaxis.set_major_formatter(PercentFormatter(1))
        positives.set_ylim(bottom=0)
        target.set(yscale="log", ylim=(_LEAST_TARGET / 3, 3))
        target.axhline(max(negligible, _LEAST_TARGET), color=FAINT_INK, linestyle=":", linewidth=1)
        middles = [middle for curve in curves for middle in curve]
        for axes in all_axes:
            axes.set(xscale="log", xlim=(min(middles) / 1.3, max(middles) * 1.3), xlabel="size in pixels")
            axes.xaxis.set(major_locator=FixedLocator(_EDGES[::2].tolist()), minor_locator=NullLocator())
            axes.xaxis.set_major_formatter(ScalarFormatter())
        return as_elements(plots)
