"""Results as Markdown tables."""

import math
from collections.abc import Iterable, Sequence
from itertools import compress, groupby

from benchmarks import baselines, cold_start, memory, timing
from benchmarks.training import loss_memory, step

_LEGEND = (
    "Median milliseconds a batch, as ours / the peer's, with the predictions that give the worse ratio. "
    "≥ marks a lower bound, where the peer did only some of the images. "
    f"A {baselines.NAME} was written for this benchmark, as the published code is not on PyPI: its ratio is in "
    'brackets. "differ" is the most priors that the peer assigns otherwise, in any one batch'
)
_LOSS = "Median milliseconds for the loss's forward and backward pass from a head's raw outputs, assignment included"
_FLOOR = '"floor" is one PyTorch pass that reads the logits and writes their gradient'
_BESIDE = (
    "with the predictions that give the worse ratio. ≥ marks a lower bound, where the peer did only the first images. "
    f'{_FLOOR}. "differ" is the largest relative difference of the two totals'
)
_STEP = (
    "The fastest of a few whole training steps (forward, loss, backward and SGD, in float32) on the first images of "
    "the workload, as patched / stock. The peak is beyond the weights, the optimiser's state and the images. "
    '"differ" is the relative difference of the two losses'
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
    return _table(_LEGEND + _busy_note(rows), header, lines, words=2)


def loss_tables(rows: Sequence[timing.Row]) -> str:
    """One of the criteria that were timed beside a peer, and one of the others."""
    beside, alone = ([row for row in rows if _had_peer(row) == wanted] for wanted in (True, False))
    tables = [_loss_table(f"{_LOSS}, as ours / the peer's, {_BESIDE}", beside)] if beside else []
    if alone:
        tables.append(_loss_table(f"{_LOSS}, with the predictions that take longer. {_FLOOR}", alone))
    return "\n".join(tables)


def adapter_table(rows: Sequence[timing.Row]) -> str:
    return _loss_table(f"{_LOSS}, through the host's model, as patched / stock, {_BESIDE}", rows)


def _had_peer(row: timing.Row) -> bool:
    return row.peer is not None or row.peer_out_of_memory


def _loss_table(legend: str, rows: Sequence[timing.Row]) -> str:
    """A line a criterion. Without peers, their columns are left out."""
    workloads = list(dict.fromkeys(row.workload for row in rows))
    lines = []
    for rule, peer in dict.fromkeys((row.rule, row.peer_name) for row in rows):
        own, cells = [row for row in rows if row.rule == rule], []
        for name in workloads:
            states = [row for row in own if row.workload == name]
            cells += [*_timing_cells(states), _number(states[0].floor.median) if states else ""]
        lines.append((f"`{rule}`", peer, *cells, _difference(row.difference for row in own)))
    titles = (title for name in workloads for title in (f"`{name}` ms", "ratio", "floor"))
    header, legend = ("criterion", "peer", *titles, "differ"), legend + _busy_note(rows)
    if any(map(_had_peer, rows)):
        return _table(legend, header, lines, words=2)
    kept = [title not in ("peer", "ratio", "differ") for title in header]
    return _table(legend, list(compress(header, kept)), [list(compress(line, kept)) for line in lines], words=1)


def step_table(rows: Sequence[step.Row]) -> str:
    lines = []
    for row in rows:
        sides = row.patched, row.stock
        times = "~" * row.busy + " / ".join("-" if side.total is None else _number(side.ms) for side in sides)
        ratio = "" if row.difference is None else _ratio(row.stock.ms / row.patched.ms)
        peaks = " / ".join(_peak(side.peak) for side in sides)
        counts = str(row.images), str(row.turns)
        lines.append((row.model, f"`{row.workload}`", *counts, times, ratio, peaks, _difference([row.difference])))
    header = ("model", "workload", "images", "steps", "ms", "ratio", "peak MiB", "differ")
    return _table(_STEP + _busy_note(rows), header, lines, words=2)


def _busy_note(rows: Sequence[timing.Row | step.Row]) -> str:
    return ". Other processes were running during the times marked ~" if any(row.busy for row in rows) else ""


def _difference(values: Iterable[float | None]) -> str:
    known = [value for value in values if value is not None]
    if not known:
        return ""
    worst = max(known, key=lambda value: (math.isnan(value), value))
    return f"{worst:.0e}" if worst else "0"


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
    return _memory_table(f"Peak working memory on `{memory.WORKLOAD}`, results included", "rule", rows)


def loss_memory_table(rows: Sequence[memory.Row]) -> str:
    title = (
        f"Peak memory of the loss's forward and backward pass on `{loss_memory.WORKLOAD}`, beyond the inputs and their "
        "gradients. ≥ marks a lower bound, where the peer did only the first images"
    )
    return _memory_table(title, "criterion", rows)


def _memory_table(title: str, subject: str, rows: Sequence[memory.Row]) -> str:
    lines = []
    for _, states in groupby(rows, lambda row: row.rule):
        row = min(states, key=lambda row: (row.ratio or 0, -row.ours.mib))
        bound = bool(row.peer and row.peer.lower_bound)
        peaks = (_peak(row.ours), _peak(row.peer), _ratio(row.ratio, bound))
        verdict = _verdict(row.ratio, row.least_ratio, bound)
        lines.append((f"`{row.rule}`", row.peer_name, row.state or "", *peaks, verdict))
    header = (subject, "peer", "predictions", "ours MiB", "peer MiB", "ratio", "least")
    return _table(title, header, lines, words=3)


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
    return f"{least}x {'met' if ratio >= least else '**not shown**' if lower_bound else '**UNMET**'}"


def _table(title: str, header: Sequence[str], lines: Iterable[Sequence[str]], words: int) -> str:
    """A table that also lines up as plain text. The first `words` columns align left, the others right."""
    cells = [header, *lines]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    cells.insert(1, ["-" * (width - 1) + ("-" if i < words else ":") for i, width in enumerate(widths)])
    template = " | ".join(f"{{:{'<' if i < words else '>'}{width}}}" for i, width in enumerate(widths))
    return f"{title}:\n\n" + "".join(f"| {template.format(*line)} |\n" for line in cells)
