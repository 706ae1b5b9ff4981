"""`detassign audit`."""

import os
import sys
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from detassign.audit import auditing
from detassign.audit.report import Audit
from detassign.cli.options import Assigning, Reading
from detassign.cli.summary import print_summary
from detassign.cli.terminal import CommandError, refusing, results_console, stage_bar, writing
from detassign.files import check_spared, check_writable
from detassign.text import printable

Output = Annotated[Path | None, Parameter(group="Output")]


def audit(
    path: Path,
    /,
    *,
    reading: Reading = Reading(),  # noqa: B008
    assigning: Assigning = Assigning(),  # noqa: B008
    scale_range: Annotated[tuple[float, float] | None, Parameter(group="Data set", negative=())] = None,
    advice_images: Annotated[int, Parameter(group="Output")] = auditing.ADVICE_IMAGES,
    json: Output = None,
    csv: Output = None,
    html: Output = None,
    fail_above: Annotated[float | None, Parameter(group="Output")] = None,
) -> int:
    """Find the objects that a rule never teaches, and measure what would help.

    It needs annotations and image sizes only. A rule's first run compiles its kernels, which takes some seconds.

    Args:
        path: A data set: its folder, a COCO JSON file or a data.yaml.
        scale_range: Repeat each result with every image scaled by a draw from this range, such as `0.5 1.5`.
        advice_images: Measure the advice on at most this many images. With 0 there is none.
        json: Write the summaries, the advice and every lost object here.
        csv: Write a row for each object here.
        html: Write a page with plots and the worst images here.
        fail_above: Exit with status 1 if any result loses more than this percentage of the objects.
    """
    if fail_above is not None and not 0 <= fail_above <= 100:
        raise CommandError(f"--fail-above is {fail_above:g}; expected a percentage from 0 to 100")
    writers = ((json, Audit.write_json), (csv, Audit.write_csv), (html, Audit.write_html))
    outputs = [(output, write) for output, write in writers if output is not None]
    files = [output for output, _ in outputs]
    _check_outputs(files, path, assigning.weights)

    with refusing(), stage_bar() as progress:
        methods, scaling = assigning.methods(), reading.scaling(scale_range)
        auditing.check_settings(assigning.predictions, assigning.negligible, advice_images)
        report = auditing.audit(
            reading.read(path, progress, files),
            methods,
            **vars(scaling),
            predictions=assigning.predictions,
            weights=assigning.weights,
            negligible=assigning.negligible,
            advice_images=advice_images,
            progress=progress,
        )
        for done, (output, write) in enumerate(outputs):
            progress(f"Writing {output}", done, len(outputs))
            with writing(output):
                write(report, output)

    console = results_console()
    print_summary(report, console)
    if outputs:
        console.print("Wrote", ", ".join(map(printable, files)), soft_wrap=True)
    lost, objects = int(report.worst.lost.sum()), len(report.worst.rows)
    if fail_above is not None and 100 * lost > fail_above * objects:
        name = printable(report.worst.name)
        print(f"detassign: {name} loses {lost:,} of {objects:,} objects, above {fail_above:g}%", file=sys.stderr)
        return 1
    return 0


def _check_outputs(outputs: list[Path], dataset: Path, weights: Path | None) -> None:
    taken = {os.path.realpath(dataset): "the data set"}
    for output in outputs:
        with writing(output):
            check_writable(output)
            check_spared(output, [weights])
        if (real := os.path.realpath(output)) in taken:
            raise CommandError(f"cannot write {output}: it is {taken[real]}")
        taken[real] = "another output too"
