"""`detassign methods`."""

from rich.table import Column
from rich.text import Text

from detassign.cli.terminal import fits, plain_table, results_console
from detassign.rules.base import Rule
from detassign.rules.presets import PRESETS
from detassign.sampling.uniform import Sampled


def methods() -> None:
    """List the presets with their rule, paper and peer.

    The peer is the implementation whose results a preset gives.
    """
    console = results_console()
    wide = plain_table(Column("method", style="bold"), "rule", "paper", "peer")
    narrow = plain_table(Column("method", style="bold", no_wrap=True), Column("rule", no_wrap=True), "paper and peer")
    for name, preset in PRESETS.items():
        rule = _rule_name(preset.rule)
        wide.add_row(name, rule, preset.paper, preset.peer)
        narrow.add_row(name, rule, Text.assemble(preset.paper, "\n", (f"peer: {preset.peer}", "dim")))
    console.print(wide if fits(wide, console) else narrow)


def _rule_name(rule: Rule) -> str:
    return f"Sampled({_rule_name(rule.rule)})" if isinstance(rule, Sampled) else type(rule).__name__
