"""Plots as SVG elements. They must hold no names, so that no text of the user's is in the markup."""

import io
from typing import Any

import matplotlib
from markupsafe import Markup
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from detassign.pictures.assignment import FAINT_INK

COLORS = (
    "#1463c7",
    "#e8590c",
    "#0a9e75",
    "#a05cc9",
    "#c2389b",
    "#b58900",
    "#00a6d6",
    "#3b3b3b",
    "#8c564b",
    "#7cb518",
    "#ff8fab",
    "#9aa5b4",
)

STYLE: Any = {"font.size": 9, "axes.edgecolor": "#d3d8df", "axes.spines.top": False, "axes.spines.right": False}
STYLE |= {"axes.grid": True, "axes.axisbelow": True, "grid.color": "#eef0f3"}
STYLE |= dict.fromkeys(("axes.labelcolor", "xtick.color", "ytick.color"), FAINT_INK)


def new_axes() -> Axes:
    return Figure(figsize=(5.2, 2.7), layout="constrained").add_subplot()


def as_elements(plots: dict[str, Axes]) -> dict[str, Markup]:
    return {title: _svg(axes, salt=title) for title, axes in plots.items()}


def _svg(axes: Axes, salt: str) -> Markup:
    text, figure = io.StringIO(), axes.figure
    assert isinstance(figure, Figure)
    with matplotlib.rc_context({"svg.hashsalt": salt, "svg.fonttype": "path"}):  # The same bytes each time.
        figure.savefig(text, format="svg", metadata=dict.fromkeys(("Creator", "Date", "Format", "Type")))
    return Markup(text.getvalue()[text.getvalue().index("<svg") :])
