"""The `detassign` command. Each subcommand is one module, which imports plotting only when it runs."""

import logging
import sys
from collections.abc import Sequence

from cyclopts import App, CycloptsError

from detassign import __version__
from detassign.cli import anchors, audit, compare, demo, methods, show
from detassign.cli.terminal import CommandError
from detassign.text import printable

app = App(
    name="detassign",
    help="Label assignment for object detectors: published rules behind one call.",
    version=__version__,
    result_action="return_value",
)
app.command(demo.demo)
app.command(methods.methods)
app.command(audit.audit)
app.command(show.show)
app.command(anchors.anchors)
app.command(compare.compare)


def main(arguments: Sequence[str] | None = None) -> int:
    """Runs one command and returns its exit status. The arguments default to those of the process."""
    # Its advice is for programmers, such as to set MPLCONFIGDIR where the home is read-only. It draws all the same.
    logging.getLogger("matplotlib").setLevel(logging.ERROR)
    try:
        status = app(sys.argv[1:] if arguments is None else arguments, exit_on_error=False, print_error=False)
    except (CycloptsError, CommandError) as error:
        print("detassign: error:", *map(printable, str(error).splitlines()), file=sys.stderr)
        return 2
    return status if isinstance(status, int) else 0
