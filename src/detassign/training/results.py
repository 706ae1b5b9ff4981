"""A method's runs, summed up over the seeds."""

import statistics
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from scipy.stats import t as student

_CONFIDENCE = 0.95
SHOWN = ("AP", "AP50", "APs", "APm", "APl")


class Spread(NamedTuple):
    """The mean and standard deviation over the seeds. With one seed there is no deviation."""

    mean: float
    deviation: float | None

    @classmethod
    def of(cls, values: Sequence[float]) -> "Spread":
        return cls(statistics.fmean(values), statistics.stdev(values) if len(values) > 1 else None)


def in_points(spread: Spread | None) -> str:
    if spread is None:
        return "-"
    return f"{100 * spread.mean:.1f}" + ("" if spread.deviation is None else f" ± {100 * spread.deviation:.1f}")


@dataclass(frozen=True)
class Outcome:
    """`parts` says in words what is particular to the method. `runs` has each seed's record of each epoch."""

    name: str
    parts: dict[str, str]
    runs: list[list[dict[str, Any]]]

    def score(self, metric: str) -> Spread | None:
        """After the last epoch. None if no object is of that size."""
        values = [run[-1]["scores"][metric] for run in self.runs]
        return None if None in values else Spread.of(values)

    @property
    def ap(self) -> Spread:
        return Spread.of([run[-1]["scores"]["AP"] for run in self.runs])

    @property
    def lost(self) -> float:
        """The share of the training objects without a positive, in the last epoch."""
        return statistics.fmean(run[-1]["lost"] for run in self.runs)

    @property
    def assignment_ms(self) -> float:
        return float(statistics.median(epoch["assignment_ms"] for run in self.runs for epoch in run))

    @property
    def minutes(self) -> float:
        return statistics.fmean(sum(epoch["seconds"] for epoch in run) for run in self.runs) / 60


def verdicts(outcomes: Sequence[Outcome]) -> list[str]:
    """How each AP stands to the highest. The noise is pooled over the methods, since a few seeds say little alone."""
    best, seeds = max(outcomes, key=lambda outcome: outcome.ap.mean), len(outcomes[0].runs)
    if seeds == 1:
        return ["highest" if outcome is best else "noise unknown" for outcome in outcomes]
    variance = statistics.fmean((outcome.ap.deviation or 0) ** 2 for outcome in outcomes)
    level = 1 - (1 - _CONFIDENCE) / 2 / max(len(outcomes) - 1, 1)  # Shared among the comparisons.
    noise = student.ppf(level, len(outcomes) * (seeds - 1)) * (2 * variance / seeds) ** 0.5
    return [
        "highest" if outcome is best else "within noise" if best.ap.mean - outcome.ap.mean <= noise else "lower"
        for outcome in outcomes
    ]
