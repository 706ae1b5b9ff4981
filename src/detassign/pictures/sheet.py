"""Several assignments side by side, under one title and legend."""

import math
import textwrap
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from detassign.pictures.assignment import ALARM, FAINT_INK, INK, Details, draw_assignment, image_size, legend_handles
from detassign.pictures.captions import counts, remark
from detassign.structures.assignment import Assignment
from detassign.structures.grid import Grid
from detassign.structures.priors import Priors

# In inches. The layout is fixed so that dots keep their size relative to the image, however many panels there are.
_PANEL_WIDTH, _GAP, _HEADING, _LEGEND, _COUNTS, _LINE = 5.6, 0.25, 0.8, 0.35, 0.4, 0.21
_TITLE_CHARACTERS = 52
_MOST_COLUMNS = 4  # Any more, and the captions cannot be read with the sheet as wide as a screen.
_HANDLES_PER_COLUMN = 3
_TALLEST = 2  # Height over width. A taller image is drawn narrower.


class Panel(NamedTuple):
    """One image of an assignment."""

    title: str
    priors: Grid | Priors
    assignment: Assignment
    image: int = 0
    details: Details | None = None


def draw_sheet(panels: Sequence[Panel], title: str = "", subtitle: str = "") -> Figure:
    """A sheet of at least one panel, each with its counts of positives and lost objects. Many panels make it tall."""
    if not panels:
        raise ValueError("panels is empty; expected at least one")
    columns = min(math.ceil(math.sqrt(len(panels))), _MOST_COLUMNS)
    rows = math.ceil(len(panels) / columns)
    titles = [textwrap.wrap(panel.title, _TITLE_CHARACTERS) for panel in panels]
    caption = _COUNTS + _LINE * max(map(len, titles))
    tallest = max(tall / wide for tall, wide in (image_size(panel.priors, panel.details) for panel in panels))
    panel_height = _PANEL_WIDTH * min(tallest, _TALLEST)
    width = columns * (_PANEL_WIDTH + _GAP) + _GAP
    heading = _HEADING if title or subtitle else 0
    header = heading + _LEGEND + _LINE * max(3 - columns, 0)  # A narrow sheet's legend may take several lines.
    height = header + rows * (caption + panel_height) + _GAP

    figure = Figure(figsize=(width, height), dpi=130, facecolor="white")
    for number, (panel, lines) in enumerate(zip(panels, titles, strict=True)):
        row, column = divmod(number, columns)
        left, bottom = _GAP + column * (_PANEL_WIDTH + _GAP), height - header - (row + 1) * (caption + panel_height)
        axes = figure.add_axes((left / width, bottom / height, _PANEL_WIDTH / width, panel_height / height))
        draw_assignment(axes, panel.priors, panel.assignment, panel.image, panel.details)
        # With `y` given, Matplotlib does not measure the whole panel to place the title.
        axes.set_title(
            "\n".join(lines), loc="left", y=1, pad=20, color=INK, fontsize=12, fontweight="bold", parse_math=False
        )
        _write_counts(axes, panel)

    write = partial(figure.text, _GAP, transform=figure.dpi_scale_trans, parse_math=False)
    write(height - 0.48, title, color=INK, fontsize=17, fontweight="bold")
    write(height - 0.76, subtitle, color=FAINT_INK, fontsize=11 if columns > 1 else 9)
    figure.legend(
        handles=legend_handles(figure.axes),
        ncols=_HANDLES_PER_COLUMN * columns,
        loc="upper left",
        bbox_to_anchor=(_GAP / width, 1 - (heading + 0.14) / height),
        borderaxespad=0,
        borderpad=0,
        columnspacing=1.2,
        handlelength=1.2,
        handletextpad=0.4,
        frameon=False,
        labelcolor=INK,
    )
    return figure


def _write_counts(axes: Axes, panel: Panel) -> None:
    _, priors, assignment, image, details = panel
    words = ", ".join(filter(None, [counts(priors, assignment, image), remark(assignment, image)]))
    axes.annotate(words, (0, 1), (0, 6), "axes fraction", "offset points", color=FAINT_INK)
    untaught = assignment.lost() if details is None else assignment.lost() | details.dropped | details.negligible
    lost = int((untaught & (assignment.objects.image == image)).sum())
    verdict = f"{lost} lost" if lost else "none lost"
    color, weight = (ALARM, "bold") if lost else (FAINT_INK, "normal")
    axes.annotate(verdict, (1, 1), (0, 6), "axes fraction", "offset points", color=color, weight=weight, ha="right")
