"""Results as Markdown tables."""

from collections.abc import Iterable, Sequence
from itertools import groupby

from benchmarks import baselines, cold_start, memory, timing

_LEGEND = (
    "Median milliseconds a batch, as ours / the peer's, with the predictions that give the worse ratio. "
    "≥ marks a lower bound, where the peer did only some of the images. "
    f"A {baselines.NAME} was written for this benchmark, as the published code is not on PyPI: its ratio is in "
    'brackets. "differ" is the most priors that the peer assigns otherwise, in any one batch'
)


def timing_table(rows: Sequence[timing.Row]) -> str:
    """A line a rule, and two columns a workload."""
    workloads = list(dict.fromkeys(row.workload for row in rows))
    lines = []
    for rule, peer in dict.fromkeys((row.rule, row.peer_name) for row in rows):
        own = [row for row in rows if row.rule == rule]
        cells = [cell for name in workloads for cell in _timing_cells([row for row in own if row.workload == name])]
        differing = [row.differing for row in own if row.differing is not None]
        lines.append((f"`{rule}`", peer, *cells, f"{max(differing):,}" if differing else ""))
    header = ("rule", "peer", *(title for name in workloads for title in (f"`{name}` ms", "ratio")), "differ")
    busy = ". Other processes were running during the times marked ~" if any(row.busy for row in rows) else ""
    return _table(_LEGEND + busy, header, lines, words=2)


def _timing_cells(states: list[timing.Row]) -> tuple[str, str]:
    if not states:
        return "", ""
    row = min(states, key=lambda row: (row.ratio or 0, -row.ours.median))
    times = ("~" if any(state.busy for state in states) else "") + _number(row.ours.median)
    if row.peer is None or row.ratio is None:
        return times + (" / out of memory" if row.peer_out_of_memory else ""), ""

    ratio = _ratio(row.ratio, row.lower_bound)
    if row.peer_name == baselines.NAME:
        ratio = f"({ratio})"
    if row.least_ratio and row.ratio < row.least_ratio:
        ratio += f" **{'does not show' if row.lower_bound else 'misses'} {row.least_ratio}x**"
    return f"{times} / {_number(row.peer.median, row.lower_bound)}", ratio


def memory_table(rows: Sequence[memory.Row]) -> str:
    lines = []
    for _, states in groupby(rows, lambda row: row.rule):
        row = min(states, key=lambda row: (row.ratio or 0, -row.ours.mib))
        bound = bool(row.peer and row.peer.lower_bound)
        peaks = (_peak(row.ours), _peak(row.peer), _ratio(row.ratio, bound))
        lines.append((row.rule, row.peer_name, row.state or "", *peaks, _verdict(row.ratio, row.least_ratio, bound)))
    header = ("rule", "peer", "predictions", "ours MiB", "peer MiB", "ratio", "least")
    return _table(f"Peak working memory on `{memory.WORKLOAD}`, results included", header, lines, words=3)


def cold_start_table(rows: Sequence[cold_start.Row]) -> str:
    most = cold_start.MOST_SECONDS
    lines = [(row.rule, f"{row.seconds:.2f}", f"{most} {'met' if row.seconds <= most else 'UNMET'}") for row in rows]
    title = "From the end of `import torch` to the first result, with a warm kernel cache"
    return _table(title, ("rule", "seconds", "most"), lines, words=1)


def _number(value: float, lower_bound: bool = False) -> str:
    return ("≥ " if lower_bound else "") + (f"{value:,.0f}" if value >= 99.95 else f"{value:#.3g}")


def _ratio(ratio: float | None, lower_bound: bool = False) -> str:
    return "" if ratio is None else f"{_number(ratio, lower_bound)}x"


def _peak(peak: memory.Peak | None) -> str:
    if peak is None:
        return ""
    return _number(peak.mib, peak.lower_bound) + (" (out of memory)" if peak.out_of_memory else "")


def _verdict(ratio: float | None, least: float | None, lower_bound: bool = False) -> str:
    if ratio is None or least is None:
        return ""
    return f"{least}x {'met' if ratio >= least else 'not shown' if lower_bound else 'UNMET'}"


def _table(title: str, header: Sequence[str], lines: Iterable[Sequence[str]], words: int) -> str:
    """A table that also lines up as plain text. The first `words` columns align left, the others right."""
    cells = [header, *lines]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    cells.insert(1, ["-" * (width - 1) + ("-" if i < words else ":") for i, width in enumerate(widths)])
    template = " | ".join(f"{{:{'<' if i < words else '>'}{width}}}" for i, width in enumerate(widths))
    return f"{title}:\n\n" + "".join(f"| {template.format(*line)} |\n" for line in cells)
