"""A finished audit."""

import os
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import BinaryIO

from detassign.audit import wording
from detassign.audit.advice import Advice
from detassign.audit.placing import Scaling
from detassign.audit.results import Result
from detassign.audit.statistics import Summary, summarise
from detassign.datasets.dataset import Dataset
from detassign.files import written_whole


@dataclass(frozen=True, eq=False, repr=False)
class Audit:
    """What `audit` found. Each file is written whole or not at all.

    Attributes:
        negligible: An object whose best target is below this counts as lost.
        results: One for each method, kind of predictions and, with a `scale_range`, without and with augmentation.
        advice: For the first method, unless it was turned off.
    """

    dataset: Dataset
    scaling: Scaling
    negligible: float
    weights: Path | None
    results: tuple[Result, ...]
    advice: Advice | None

    @cached_property
    def summaries(self) -> tuple[Summary, ...]:
        """Each result by size, shape, class and level."""
        return tuple(map(summarise, self.results))

    @property
    def worst(self) -> Result:
        """The result that loses the most."""
        return max(self.results, key=lambda result: result.lost_share)

    def assumptions(self) -> dict[str, str]:
        """What each word in the results' names stands for."""
        words = {**wording.ASSUMED, "weights": f"the predictions of {self.weights}"}
        if self.scaling.scale_range:
            words["scaled"] = "each image scaled by one draw from {:g} to {:g}".format(*self.scaling.scale_range)
        methods = [result.trial.method for result in self.results]
        lent = {method.name: f"priors based on those of {method.priors_of}" for method in methods if method.priors_of}
        return lent | {word: words[word] for result in self.results for word in result.trial.conditions}

    def write_json(self, path: str | os.PathLike[str]) -> None:
        """The summaries, the advice, the findings and every lost object."""
        from detassign.audit.outputs.document import write

        with self._written(Path(path)) as file:
            write(self, file)

    def write_csv(self, path: str | os.PathLike[str]) -> None:
        """A row for each object, with columns for each result."""
        from detassign.audit.outputs.table import write

        with self._written(Path(path)) as file:
            write(self, file)

    def write_html(self, path: str | os.PathLike[str]) -> None:
        """One page with plots and the worst images. It has no script, and loads nothing."""
        from detassign.audit.outputs.page import write

        with self._written(Path(path)) as file:
            write(self, file)

    def _written(self, path: Path) -> AbstractContextManager[BinaryIO]:
        from detassign.audit.outputs.destinations import check_not_data

        check_not_data(path, self.dataset)
        return written_whole(path)

    def __repr__(self) -> str:
        shares = ", ".join(f"{result.name} {wording.percent(result.lost_share)}" for result in self.results)
        return f"Audit({len(self.results[0].rows):,} objects; lost: {shares})"
