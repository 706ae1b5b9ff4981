"""`detassign anchors`."""

from pathlib import Path
from typing import Annotated

from cyclopts import Parameter
from rich.table import Column

from detassign.anchors.autoanchor import anchor_fit
from detassign.anchors.sizes import Shapes
from detassign.audit.auditing import NEGLIGIBLE, plan_trials
from detassign.audit.fitting import fit_anchors
from detassign.audit.survey import count_lost
from detassign.audit.trial import Trial
from detassign.audit.wording import percent, resizing
from detassign.cli.options import Reading, find_method
from detassign.cli.terminal import CommandError, plain_table, refusing, results_console, stage_bar
from detassign.text import printable


def anchors(
    path: Path,
    /,
    *,
    method: Annotated[str, Parameter(alias="-m", group="Rule")] = "yolov5",
    reading: Reading = Reading(),  # noqa: B008
) -> None:
    """Fit anchors to a data set, and print them ready to paste.

    Recall is the share of objects whose sides are within 4 times those of some anchor. The lost objects are counted by
    running the rule with both sets of anchors.

    Args:
        path: A data set: its folder, a COCO JSON file or a data.yaml.
        method: A preset with anchors, or `module:name`. The new anchors replace its own, level for level.
    """
    with refusing(), stage_bar() as progress:
        present, scaling = find_method(method), reading.scaling()
        grid = None if present.grid is None else present.grid((scaling.imgsz, scaling.imgsz))
        if grid is None or not grid.layout.has_boxes:
            raise CommandError(f"{method} has no anchors; choose a method that does, such as yolov5 or retinanet")
        (before,) = plan_trials(reading.read(path, progress), [present], scaling, "end", None)
        placed = before.placed
        progress("Fitting anchors", 0, 2)
        fitted = fit_anchors(placed, grid.layout.shapes_per_cell)
        progress("Assigning with both sets", 1, 2)
        trials = before, Trial(placed, present.with_shapes(fitted), before.stage)
        lost = [count_lost(trial, placed.occupied(), NEGLIGIBLE)[0] for trial in trials]
        fits = [anchor_fit(placed.sides, shapes) for shapes in ([level.shapes for level in grid.levels], fitted)]

    table = plain_table("", Column("before", justify="right"), Column("after", justify="right"))
    table.add_row("best possible recall", *(percent(fit.best_possible_recall) for fit in fits))
    table.add_row("suitable anchors per object", *(f"{fit.shapes_per_object:.2f}" for fit in fits))
    table.add_row("fitness", *(f"{fit.fitness:.3f}" for fit in fits))
    table.add_row(f"lost by {printable(before.name)}", *(percent(count / len(placed)) for count in lost))
    console = results_console()
    console.print(f"{len(placed):,} objects, {resizing(scaling)}", style="bold")
    console.print(table)
    if lost[1] > lost[0]:
        console.print("The fitted anchors lose more objects than the present ones.", style="yellow")
    console.print(_snippets(fitted), soft_wrap=True)


def _snippets(shapes: Shapes) -> str:
    python = "".join(f"    {level},\n" for level in shapes)
    yaml = "\n".join(f"  - {[side for shape in level for side in shape]}" for level in shapes)
    return (
        f"\n# For da.Grid: (width, height) in pixels\nshapes = [\n{python}]\n"
        f"\n# For a YOLOv5 or v7 model file\nanchors:\n{yaml}"
    )
