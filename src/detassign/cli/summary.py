"""An audit on one screen."""

from collections import Counter
from collections.abc import Iterable

from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

from detassign.audit.advice import Advice
from detassign.audit.report import Audit
from detassign.audit.results import CAUSES
from detassign.audit.statistics import Group
from detassign.audit.wording import counted, percent, resizing, target
from detassign.cli.terminal import plain_table
from detassign.text import printable, shortened

_NAME_WIDTH = 24


def print_summary(audit: Audit, console: Console) -> None:
    dataset = audit.dataset
    contents = f"{counted(len(audit.results[0].rows), 'object')} in {counted(len(dataset), 'image')}"
    name = shortened(dataset.path.name or dataset.path, 2 * _NAME_WIDTH)
    console.print(f"{name}: {contents}, {resizing(audit.scaling)}", style="bold")
    for word, meaning in audit.assumptions().items():
        console.print(f"{word}: {printable(meaning)}", style="dim")
    if dataset.findings:
        kinds = Counter(finding.kind for finding in dataset.findings).most_common()
        listed = ", ".join(f"{count:,} {kind}" for kind, count in kinds)
        console.print(f"Findings in the annotations: {listed} (see --json or --html)", style="yellow")
    console.print(_results(audit))
    if audit.advice is not None and audit.advice.remedies:
        advice = audit.advice
        sample = f"{counted(advice.images, 'image')} ({counted(advice.objects, 'object')})"
        console.print(f"\nWhat would help {printable(advice.method)}, measured on {sample}:", style="bold")
        console.print(_remedies(advice))


def _results(audit: Audit) -> Table:
    headers = ("\n".join([printable(result.method), " ".join(result.trial.conditions)]) for result in audit.results)
    columns = (Column(header.strip(), justify="right", overflow="fold") for header in headers)
    table = plain_table(Column(no_wrap=True), *columns)
    overall = [summary.overall for summary in audit.summaries]

    def row(label: str, cells: Iterable[str], style: str = "") -> None:
        table.add_row(label, *cells, style=style)

    def shares(label: str, groups: Iterable[Group]) -> None:
        row(f"  {label}", (percent(group.lost_share) if group.objects else "" for group in groups))

    row("priors", (f"{result.priors:,.0f}" for result in audit.results))
    row("positives per object", (f"{group.mean_positives:.1f}" for group in overall))
    row("median best target", (target(group.median_target) for group in overall))
    row("lost", (percent(group.lost_share) for group in overall), "bold")
    for cause in CAUSES:
        if any(group.causes[cause.key] for group in overall):
            row(f"  {cause.words}", (f"{group.causes[cause.key]:,}" for group in overall))
    row("lost among", [])
    for groups in zip(*(summary.by_size for summary in audit.summaries), strict=True):
        if any(group.lost for group in groups):
            counts = {group.objects for group in groups}  # Augmentation moves objects between sizes.
            shares(groups[0].name + (f" ({counts.pop():,})" if len(counts) == 1 else ""), groups)
    for kind, field in (("shape", "by_shape"), ("class", "by_class")):
        across = zip(*(getattr(summary, field) for summary in audit.summaries), strict=True)
        # One more object in each group keeps a class of one from always being the worst.
        groups = max(across, key=lambda groups: sum(group.lost / (group.objects + 1) for group in groups))
        if any(group.lost for group in groups):
            shares(f"worst {kind}: {shortened(groups[0].name, _NAME_WIDTH)}", groups)
    return table


def _remedies(advice: Advice) -> Table:
    headers = ["lost" if stage == "none" else f"lost, {stage}" for stage in advice.baseline.lost]
    numbers = (Column(header, justify="right", no_wrap=True) for header in (*headers, "priors"))
    table = plain_table(Column(no_wrap=True), *numbers, "how")
    for remedy in (advice.baseline, *advice.remedies):
        shares = (
            Text(percent(share), "green" if share < advice.baseline.lost[stage] else "")
            for stage, share in remedy.lost.items()
        )
        table.add_row(remedy.change, *shares, f"x{advice.cost(remedy):.2f}", remedy.how)
    return table
