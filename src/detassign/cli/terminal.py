"""What the commands share: results go to standard output, progress and errors to standard error."""

import io
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from rich import box
from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, SpinnerColumn, TextColumn, TimeElapsedColumn
from rich.table import Column, Table

from detassign.datasets.collector import Progress as Report
from detassign.text import printable

_UNLIMITED = 10_000  # columns


class CommandError(Exception):
    """A problem that the user can put right. It is shown as one line, without a traceback."""


@contextmanager
def refusing() -> Iterator[None]:
    """The library raises `ValueError` for what a user gave it."""
    try:
        yield
    except ValueError as error:
        raise CommandError(error) from error


@contextmanager
def writing(output: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise CommandError(f"cannot write {output}: {error.strerror or error}") from error


def results_console() -> Console:
    """Lines are not wrapped in a pipe, so that `grep` finds whole rows."""
    if isinstance(sys.stdout, io.TextIOWrapper):  # A name may be in a script that the encoding lacks.
        sys.stdout.reconfigure(errors="backslashreplace")
    console = Console(markup=False, highlight=False, emoji=False)
    if not console.is_terminal:
        console.width = _UNLIMITED
    return console


def plain_table(*columns: str | Column) -> Table:
    return Table(*columns, box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)


def fits(table: Table, console: Console) -> bool:
    """Whether `table` can be printed without wrapping a cell."""
    return console.measure(table, options=console.options.update_width(_UNLIMITED)).maximum <= console.width


def progress_display(note: str = "") -> Progress:
    """Prints `note`, and returns a bar that shows on a terminal only and leaves no trace."""
    console = Console(stderr=True, highlight=False)
    if note:
        console.print(note, style="dim", soft_wrap=True)
    return Progress(
        SpinnerColumn(),
        BarColumn(bar_width=24),
        MofNCompleteColumn(),
        TimeElapsedColumn(),
        TextColumn("{task.description}", markup=False),
        console=console,
        transient=True,
        disable=not console.is_terminal,
    )


@contextmanager
def stage_bar(shown: bool = True) -> Iterator[Report]:
    """One bar that follows the library's reports of its progress."""
    with progress_display() as display:
        task = display.add_task("Reading", total=None, visible=shown)
        yield lambda stage, done, total: display.update(task, description=printable(stage), completed=done, total=total)
