"""`detassign demo`."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter
from rich.table import Column, Table
from rich.text import Text

from detassign.cli.terminal import plain_table, progress_display, refusing, results_console, writing
from detassign.demo.scene import KINDS, SIZE, crowded_scene
from detassign.demo.trials import TIMED_CALLS, Trial, group_alike, run_trial
from detassign.pictures.captions import remark
from detassign.pictures.files import check_destination, save
from detassign.rules.presets import list_methods


def demo(
    *,
    method: Annotated[list[str] | None, Parameter(alias="-m", negative=())] = None,
    output: Annotated[Path, Parameter(alias="-o")] = Path("detassign-demo.png"),
) -> None:
    """Assign a crowded scene with each preset and draw the result.

    The scene is built in, and its predictions are generated to resemble those of a half-trained detector. Presets
    without a grid get generated proposals.

    Args:
        method: A preset from `detassign methods`. Repeat the option for several; the default is all.
        output: Where to save the picture: a .png, .jpg, .svg or .pdf file.
    """
    names = list(dict.fromkeys(method or list_methods()))
    with refusing():
        groups = group_alike(names)
    with writing(output):
        check_destination(output)

    objects, trials = crowded_scene(), []
    with progress_display("The first run compiles each rule's kernels, which takes some seconds a rule.") as progress:
        for group in progress.track(groups):
            progress.update(progress.task_ids[0], description=f"Compiling and running {group[0]}")
            trials.append(run_trial(group, objects))

    scene = f"{len(objects)} generated objects on {SIZE[1]} x {SIZE[0]} pixels, with stand-in predictions and proposals"
    console = results_console()
    console.print(f"\n{scene}.\n")
    console.print(_table(names, trials))
    console.print("\nA lost object has no positive, so it teaches the detector nothing in this step.")
    console.print("A sample is positives + background. Pairs are counted where a prior serves several objects.")
    console.print(f"The time is the median of {TIMED_CALLS} warm calls on the CPU.")

    from detassign.pictures.sheet import Panel, draw_sheet  # Matplotlib is slow to import.

    panels = [Panel(", ".join(trial.names), trial.priors, trial.assignment) for trial in trials]
    figure = draw_sheet(panels, "Where each rule has positives", scene)
    with writing(output):
        save(figure, output)
    console.print(f"Saved the picture to {output}", soft_wrap=True)


def _table(names: Sequence[str], trials: Sequence[Trial]) -> Table:
    numbers = (Column(header, justify="right", no_wrap=True) for header in ("priors", "positives", "ms", "lost"))
    table = plain_table(Column("method", style="bold", no_wrap=True), *numbers, "which, and notes")
    by_name = {name: trial for trial in trials for name in trial.names}
    for name in names:
        _, priors, assignment, seconds = by_name[name]
        lost = Counter(assignment.objects.labels[assignment.lost()].tolist())
        which = ", ".join(f"{count} {KINDS[label]}" for label, count in lost.most_common())
        notes = (Text(which, "red"), Text(remark(assignment), "dim"))
        table.add_row(
            name,
            f"{len(priors):,}",
            f"{int(assignment.positive.sum()):,}",
            f"{seconds * 1000:.2f}",
            str(lost.total()),
            Text("; ").join(note for note in notes if note),
        )
    return table
