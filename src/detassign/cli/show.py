"""`detassign show`."""

from difflib import get_close_matches
from pathlib import Path, PurePath
from typing import Annotated

from cyclopts import Parameter

from detassign.audit.auditing import check_settings, plan_trials
from detassign.audit.statistics import worst_images
from detassign.audit.survey import survey
from detassign.audit.trial import Trial
from detassign.audit.wording import resizing
from detassign.cli.options import Assigning, Reading
from detassign.cli.terminal import CommandError, refusing, results_console, stage_bar, writing
from detassign.datasets.collector import Progress
from detassign.datasets.dataset import Dataset
from detassign.pictures.files import check_destination, save
from detassign.text import printable, shortened

_TITLE_WIDTH = 38


def show(
    path: Path,
    image: str | None = None,
    /,
    *,
    reading: Reading = Reading(),  # noqa: B008
    assigning: Assigning = Assigning(),  # noqa: B008
    output: Annotated[Path, Parameter(alias="-o", group="Output")] = Path("detassign-show.png"),
) -> None:
    """Draw one image's positives by level, with its lost objects marked.

    If the image's file is absent, the canvas is blank.

    Args:
        path: A data set: its folder, a COCO JSON file or a data.yaml.
        image: The image's name, or its number from 0. By default, the one in which the first method loses most.
        output: Where to save the picture: a .png, .jpg, .svg or .pdf file.
    """
    with writing(output):
        check_destination(output)
    with refusing(), stage_bar() as progress:
        methods, scaling = assigning.methods(), reading.scaling()
        check_settings(assigning.predictions, assigning.negligible)
        dataset = reading.read(path, progress, [output])
        trials = plan_trials(dataset, methods, scaling, assigning.predictions, assigning.weights)
        index = _worst(trials[0], assigning.negligible, progress) if image is None else _find(dataset, image)

        from detassign.audit.viewing import panel  # Matplotlib is slow to import.
        from detassign.pictures.sheet import draw_sheet

        progress("Drawing", 0, 1)
        panels = [panel(trial, index, assigning.negligible, printable(trial.name)) for trial in trials]
        name, objects = dataset.image_names[index], len(panels[0].assignment.objects)
        figure = draw_sheet(panels, shortened(name, _TITLE_WIDTH), f"{objects:,} objects, {resizing(scaling)}")
    with writing(output):
        save(figure, output)
    results_console().print(printable(f"Saved image {index}, {name}, to {output}"), soft_wrap=True)


def _worst(trial: Trial, negligible: float, progress: Progress) -> int:
    worst = worst_images(survey(trial, negligible, progress), 1)
    return worst[0][0] if worst else int(trial.placed.occupied()[0])


def _find(dataset: Dataset, image: str) -> int:
    """A name comes before a number, since many names are numbers."""
    names, stem = dataset.image_names, PurePath(image).stem
    found = [index for index, name in enumerate(names) if name == image] or [
        index for index, name in enumerate(names) if name == stem or image in (PurePath(name).name, PurePath(name).stem)
    ]
    if len(found) > 1:
        raise CommandError(f"several images are called {image!r}; give --split, or one of the numbers {found[:10]}")
    if found:
        return found[0]
    if image.isdecimal() and int(image) < len(dataset):
        return int(image)
    close = get_close_matches(image, names, n=1)
    hint = f" Did you mean {close[0]!r}?" if close else ""
    raise CommandError(f"there is no image {image!r}; give a name, or a number from 0 to {len(dataset) - 1}.{hint}")
