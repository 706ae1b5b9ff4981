"""Results as Markdown tables."""

from collections.abc import Iterable, Sequence
from itertools import groupby

from benchmarks import cold_start, memory, timing


def timing_table(rows: Sequence[timing.Row]) -> str:
    header = ("rule", "peer", "workload", "predictions", "ours ms", "peer ms", "ratio", "least", "positives", "differ")
    lines = [_timing_line(list(states)) for _, states in groupby(rows, lambda row: (row.rule, row.workload))]
    title = (
        "Median time a batch, with the predictions that give the worse ratio. "
        '"differ" is the most priors, in either state, that the peer assigns otherwise'
    )
    return _table(title, header, lines, words=4)


def _timing_line(states: list[timing.Row]) -> list[str]:
    row = min(states, key=lambda row: (row.ratio or 0, -row.ours.median))
    differing = [state.differing for state in states if state.differing is not None]
    return [
        *(row.rule, row.peer_name, row.workload, row.state or ""),
        _number(row.ours.median) + (" (busy)" if any(state.busy for state in states) else ""),
        _number(row.peer.median) if row.peer else "out of memory" if row.peer_out_of_memory else "",
        _ratio(row.ratio),
        _verdict(row.ratio, row.least_ratio),
        f"{row.positives:,}",
        f"{max(differing):,}" if differing else "",
    ]


def memory_table(rows: Sequence[memory.Row]) -> str:
    lines = []
    for _, states in groupby(rows, lambda row: row.rule):
        row = min(states, key=lambda row: (row.ratio or 0, -row.ours.mib))
        bound = bool(row.peer and row.peer.lower_bound)
        peaks = (_peak(row.ours), _peak(row.peer), _ratio(row.ratio, bound))
        lines.append((row.rule, row.peer_name, row.state or "", *peaks, _verdict(row.ratio, memory.LEAST_RATIO, bound)))
    header = ("rule", "peer", "predictions", "ours MiB", "peer MiB", "ratio", "least")
    return _table(f"Peak working memory on `{memory.WORKLOAD}`, results included", header, lines, words=3)


def cold_start_table(rows: Sequence[cold_start.Row]) -> str:
    most = cold_start.MOST_SECONDS
    lines = [(row.rule, f"{row.seconds:.2f}", f"{most} {'met' if row.seconds <= most else 'UNMET'}") for row in rows]
    title = "From the end of `import torch` to the first result, with a warm kernel cache"
    return _table(title, ("rule", "seconds", "most"), lines, words=1)


def _number(value: float) -> str:
    return f"{value:,.0f}" if value >= 99.95 else f"{value:#.3g}"


def _ratio(ratio: float | None, lower_bound: bool = False) -> str:
    return "" if ratio is None else f"{'at least ' if lower_bound else ''}{_number(ratio)}x"


def _peak(peak: memory.Peak | None) -> str:
    if peak is None:
        return ""
    return f"at least {_number(peak.mib)} (out of memory)" if peak.lower_bound else _number(peak.mib)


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
