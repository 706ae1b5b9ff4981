"""Several assignments side by side, under one title and legend."""

import math
import textwrap
from collections.abc import Sequence
from typing import NamedTuple

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from detassign.pictures.assignment import ALARM, FAINT_INK, INK, draw_assignment, legend_handles
from detassign.structures.assignment import Assignment
from detassign.structures.grid import Grid

# In inches. The layout is fixed so that dots keep their size relative to the image, however many panels there are.
_PANEL_WIDTH, _GAP, _HEADER, _COUNTS, _TITLE_LINE = 5.6, 0.25, 1.25, 0.4, 0.21
_TITLE_CHARACTERS = 52


class Panel(NamedTuple):
    """One image of an assignment."""

    title: str
    grid: Grid
    assignment: Assignment
    image: int = 0


def draw_sheet(panels: Sequence[Panel], title: str, subtitle: str = "") -> Figure:
    """A roughly square sheet of at least one panel, each with its counts of positives and lost objects."""
    if not panels:
        raise ValueError("panels is empty; expected at least one")
    columns = math.ceil(math.sqrt(len(panels)))
    rows = math.ceil(len(panels) / columns)
    titles = [textwrap.wrap(panel.title, _TITLE_CHARACTERS) for panel in panels]
    caption = _COUNTS + _TITLE_LINE * max(map(len, titles))
    panel_height = _PANEL_WIDTH * max(panel.grid.size[0] / panel.grid.size[1] for panel in panels)
    width = columns * (_PANEL_WIDTH + _GAP) + _GAP
    header = _HEADER + (_TITLE_LINE if columns == 1 else 0)
    height = header + rows * (caption + panel_height) + _GAP

    figure = Figure(figsize=(width, height), dpi=130, facecolor="white")
    for number, (panel, lines) in enumerate(zip(panels, titles, strict=True)):
        row, column = divmod(number, columns)
        left, bottom = _GAP + column * (_PANEL_WIDTH + _GAP), height - header - (row + 1) * (caption + panel_height)
        axes = figure.add_axes((left / width, bottom / height, _PANEL_WIDTH / width, panel_height / height))
        draw_assignment(axes, panel.grid, panel.assignment, panel.image)
        axes.set_title("\n".join(lines), loc="left", pad=20, color=INK, fontsize=12, fontweight="bold")
        _write_counts(axes, panel)

    inches = figure.dpi_scale_trans
    figure.text(_GAP, height - 0.48, title, transform=inches, color=INK, fontsize=17, fontweight="bold")
    figure.text(_GAP, height - 0.76, subtitle, transform=inches, color=FAINT_INK, fontsize=11)
    handles = legend_handles(panel.grid for panel in panels)
    figure.legend(
        handles=handles,
        ncols=len(handles) if columns > 1 else math.ceil(len(handles) / 2),
        loc="upper left",
        bbox_to_anchor=(_GAP / width, 1 - 0.94 / height),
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
    assignment = panel.assignment
    positives = int(assignment.positive[panel.image].sum())
    lost = int((assignment.lost() & (assignment.objects.image == panel.image)).sum())
    kind = "anchors" if panel.grid.layout.has_boxes else "points"
    counts = f"{positives:,} of {len(panel.grid):,} {kind} positive"
    if max(panel.grid.layout.shapes_per_cell) > 1:
        counts += ", one dot a cell"
    axes.annotate(counts, (0, 1), (0, 6), "axes fraction", "offset points", color=FAINT_INK)
    verdict = f"{lost} lost" if lost else "none lost"
    color, weight = (ALARM, "bold") if lost else (FAINT_INK, "normal")
    axes.annotate(verdict, (1, 1), (0, 6), "axes fraction", "offset points", color=color, weight=weight, ha="right")
