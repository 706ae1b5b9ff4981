"""Groups scans into launches. At ordinary sizes the launches are the cost, so there should be few."""

from collections.abc import Iterable

from detassign.backends.plan import IMAGE, OBJECT, PRIOR, Scan, Scratch, Sweep
from detassign.formulas.expression import Expr


def side(scan: Scan) -> str:
    """What the programs of `scan` share out: `"objects"`, `"regions"` or `"priors"`."""
    return "priors" if isinstance(scan.source, Sweep) else scan.over


def group(scans: Iterable[Scan]) -> list[list[Scan]]:
    """Consecutive scans share a launch unless one must see what another program did in an earlier one."""
    launches: list[list[Scan]] = []
    for scan in scans:
        if launches and side(launches[-1][0]) == side(scan) and not any(_must_wait(e, scan) for e in launches[-1]):
            launches[-1].append(scan)
        else:
            launches.append([scan])
    return launches


def _must_wait(earlier: Scan, later: Scan) -> bool:
    hazards = [(write.target, load) for write in earlier.writes for load in later.loads()]
    hazards += [(load, write.target) for write in later.writes for load in earlier.loads()]
    # Two maxima, or two sums, come out the same in any order.
    hazards += [
        (a.target, b.target) for a in earlier.writes for b in later.writes if a.fold != b.fold or a.fold == "set"
    ]
    return any(a.detail == b.detail and not (_is_own(a, later) and _is_own(b, later)) for a, b in hazards)


def _is_own(element: Expr, scan: Scan) -> bool:
    """Whether no other program of a launch touches the row of `element`."""
    if isinstance(scan.source, Sweep):
        return len(element.args) > 1 and element.args[0] is IMAGE and element.args[1] is PRIOR
    return element.args[0] is OBJECT and (not isinstance(element.detail, Scratch) or element.detail.per == "object")
