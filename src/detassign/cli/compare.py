"""`detassign compare`."""

import sys
from collections.abc import Sequence
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Annotated, Literal

from cyclopts import Parameter
from rich.table import Column

from detassign.audit.auditing import named_apart
from detassign.audit.wording import counted, percent
from detassign.cli.options import find_method
from detassign.cli.terminal import CommandError, plain_table, refusing, results_console, stage_bar, writing
from detassign.datasets.reading import read_dataset
from detassign.structures.checks import check_count
from detassign.text import printable
from detassign.training.settings import Settings

if TYPE_CHECKING:
    from detassign.training.results import Outcome

_IMGSZ, _GPU_WORKERS, _INTERRUPTED = 320, 4, 130


def compare(
    path: Path | None = None,
    /,
    *,
    method: Annotated[tuple[str, ...], Parameter(alias="-m", negative=())],
    seeds: int = 1,
    out: Path = Path("detassign-compare"),
    settings: Annotated[Settings, Parameter(name="*", group="Training")] = Settings(),  # noqa: B008
    format: Annotated[str | None, Parameter(group="Data set")] = None,
    train_split: Annotated[str | None, Parameter(group="Data set")] = None,
    score_split: Annotated[str | None, Parameter(group="Data set")] = None,
    device: Literal["cpu", "cuda"] | None = None,
    workers: int | None = None,
) -> int:
    """Train one small detector under several rules, and compare their AP.

    The same command resumes an interrupted comparison. For several GPUs, start it with `torchrun -m -- detassign`.

    Args:
        path: A data set with its images. Without one, generated scenes are learnt from random weights.
        method: A preset, or `module:name` of your own Rule or Method. `+ensure` after it adds EnsurePositives.
        seeds: Runs of each method. It takes two or more to tell a difference from noise.
        out: The folder for checkpoints, results.json and results.html.
        format: coco, yolo, voc, visdrone or dota. Needed where a folder holds several.
        train_split: By default train. In a set without splits, four images in five.
        score_split: By default val, or else test.
        device: By default a GPU, if there is one.
        workers: Processes that load images. By default 4 with a GPU, or else none.
    """
    if missing := [name for name in ("timm", "torchvision", "hotcoco") if find_spec(name) is None]:
        raise CommandError(f"compare needs {', '.join(missing)}: pip install 'detassign[train]'")
    from detassign.training import generated
    from detassign.training.comparison import Comparison
    from detassign.training.data import Images
    from detassign.training.folder import PAGE, RESULTS
    from detassign.training.processes import joined_process

    imgsz = (_IMGSZ if path else generated.SIDE) if settings.imgsz is None else settings.imgsz
    settings = replace(
        settings, imgsz=imgsz, pretrained=path is not None if settings.pretrained is None else settings.pretrained
    )
    try:
        with (
            refusing(),
            writing(out),
            joined_process(device) as process,
            TemporaryDirectory() as scenes,
            stage_bar(process.rank == 0) as progress,
        ):
            workers = _GPU_WORKERS * (process.device.type == "cuda") if workers is None else workers
            check_count("seeds", seeds, low=1)
            check_count("workers", workers, low=0)
            methods = named_apart([find_method(name) for name in dict.fromkeys(method)])
            if path is None:
                generated.write_scenes(Path(scenes))
            dataset = read_dataset(path or scenes, format, progress=progress)
            comparison = Comparison(
                Images(dataset, imgsz, train_split, score_split), settings, out, process, workers, progress
            )
            outcomes = comparison.complete(methods, seeds)
            if process.rank:
                return 0
            comparison.write(outcomes, f"Rules compared on {path.resolve().name if path else 'generated scenes'}")
    except KeyboardInterrupt:
        print("detassign: interrupted; the same command resumes from the last finished epoch", file=sys.stderr)
        return _INTERRUPTED

    console = results_console()
    console.print(printable(comparison.summary()), f"Seeds: {seeds}.")
    if dataset.findings:
        console.print(
            f"The annotations have {counted(len(dataset.findings), 'finding')}, which `detassign audit` lists."
        )
    _print_table(outcomes)
    differing = [part for part in outcomes[0].parts if len({outcome.parts[part] for outcome in outcomes}) > 1]
    console.print(f"The methods differ in: {', '.join(differing) or 'nothing'}.")
    console.print("Wrote", printable(out / RESULTS), "and", printable(out / PAGE), soft_wrap=True)
    return 0


def _print_table(outcomes: Sequence["Outcome"]) -> None:
    from detassign.training.results import SHOWN, in_points, verdicts

    table = plain_table("method", *(Column(name, justify="right") for name in (*SHOWN, "lost", "assign ms")), "AP is")
    for outcome, verdict in zip(outcomes, verdicts(outcomes), strict=True):
        scores = (in_points(outcome.score(metric)) for metric in SHOWN)
        table.add_row(printable(outcome.name), *scores, percent(outcome.lost), f"{outcome.assignment_ms:.1f}", verdict)
    results_console().print(table)
