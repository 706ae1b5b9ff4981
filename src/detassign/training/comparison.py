"""Trains what a comparison still lacks, and writes its results."""

import hashlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict
from functools import cache, partial
from itertools import count
from pathlib import Path
from typing import Any

import torch

from detassign.audit.methods import Method
from detassign.datasets.collector import Progress
from detassign.text import without_addresses
from detassign.training import page
from detassign.training.data import Images
from detassign.training.detector import load_backbone
from detassign.training.folder import PAGE, RESULTS, Folder
from detassign.training.own_code import fingerprint
from detassign.training.parts import check_detects, parts_of
from detassign.training.processes import Process
from detassign.training.results import Outcome, verdicts
from detassign.training.run import Run
from detassign.training.scoring import METRICS, suppression
from detassign.training.settings import Settings


class Comparison:
    def __init__(
        self, images: Images, settings: Settings, out: Path, process: Process, workers: int, progress: Progress
    ) -> None:
        settings.check()
        if settings.batch % process.world:
            raise ValueError(f"--batch is {settings.batch}; expected a multiple of the {process.world} processes")
        self.images, self.settings, self.process = images, settings, process
        self.workers, self.progress = workers, progress
        self.recorded = {
            **asdict(settings),
            "splits": images.splits,
            "annotations": images.fingerprint(),
            "device": process.device.type,
            "processes": process.world,
        }
        self.folder = cache(partial(Folder, out, self.recorded))  # Only the first process opens it.
        self._backbone = cache(partial(load_backbone, settings.backbone, bool(settings.pretrained)))

    def complete(self, methods: Sequence[Method], seeds: int) -> list[Outcome]:
        parts = {method.name: self._describe(method) for method in methods}
        definitions = {m.name: parts[m.name] | {"code": str(fingerprint(m.rule))} for m in methods}
        runs = [(method, seed) for seed in range(seeds) for method in methods]
        saved = {
            (m.name, seed): self.process.from_first(partial(self._saved, m.name, seed, definitions[m.name]))
            for m, seed in runs
        }
        histories = {run: state["history"] for run, state in saved.items()}
        pending = [(method, seed) for method, seed in runs if len(histories[method.name, seed]) < self.settings.epochs]
        for method in {method.name: method for method, _ in pending}.values():
            self.progress(f"Compiling {method.name}", 0, 1)
            run = self._new_run(method, 0)
            with _naming(method):
                run.rehearse()
        if pending:
            self.process.from_first(self._read_scored_images)
        for number, (method, seed) in enumerate(pending, 1):
            with _naming(method):
                histories[method.name, seed] = self._train(
                    method,
                    seed,
                    definitions[method.name],
                    saved.pop((method.name, seed)),
                    f"run {number} of {len(pending)}",
                )
        return [Outcome(name, own, [histories[name, seed] for seed in range(seeds)]) for name, own in parts.items()]

    def write(self, outcomes: Sequence[Outcome], title: str) -> None:
        methods = [
            {
                **asdict(outcome),
                "scores": {metric: (own := outcome.score(metric)) and own._asdict() for metric in METRICS},
                "lost": outcome.lost,
                "assignment_ms": outcome.assignment_ms,
                "verdict": verdict,
            }
            for outcome, verdict in zip(outcomes, verdicts(outcomes), strict=True)
        ]
        self.folder().write_json(RESULTS, {"settings": self.recorded, "methods": methods})
        self.folder().write(PAGE, page.draw(title, outcomes, self.summary()))

    def summary(self) -> str:
        settings, images = self.settings, self.images
        weights = ("pretrained" if settings.pretrained else "random weights") + ", frozen" * settings.freeze
        return (
            f"{len(images.train):,} and {len(images.score):,} images ({images.splits}) at {settings.imgsz} px. "
            f"{settings.backbone} ({weights}), epochs: {settings.epochs}, batch: {settings.batch}."
        )

    def _describe(self, method: Method) -> dict[str, str]:
        with _naming(method):
            grid, criterion = parts_of(
                method, self.settings.loss, self.images.canvas, len(self.images.dataset.class_names)
            )
            check_detects(criterion)
            if method.rule.core(self.settings.epochs - 1) is not method.rule.core(None):
                raise ValueError(f"its warm-up would last all {self.settings.epochs} epochs: raise --epochs")
        strides = ", ".join(f"{max(level.stride):.0f}" for level in grid.levels)
        kind = "anchors" if grid.layout.has_boxes else "points"
        layout = hashlib.sha256(repr((grid.levels, grid.offset)).encode()).hexdigest()[:6]
        return {
            "rule": without_addresses(repr(criterion.assigner)),
            "priors": f"{len(grid):,} {kind} at strides {strides} (layout {layout})",
            "loss": str(self.settings.loss or method.loss),
            "coder": repr(criterion.coder),
            "suppression": suppression(criterion),
        }

    def _read_scored_images(self) -> None:
        """A damaged one would otherwise be found after some epochs."""
        for done, image in enumerate(self.images.score):
            self.progress("Checking images", done, len(self.images.score))
            self.images[image, None]

    def _saved(self, name: str, seed: int, parts: dict[str, str]) -> dict[str, Any]:
        """A run's history, and the rest of its checkpoint only if it has to be resumed."""
        state = self.folder().load(name, seed, parts) or {"history": []}
        return state if len(state["history"]) < self.settings.epochs else {"history": state["history"]}

    def _new_run(self, method: Method, seed: int) -> Run:
        if not self.settings.pretrained:  # Its random weights are the seed's too.
            self._backbone.cache_clear()
            torch.manual_seed(seed)
        return Run(method, seed, self.images, self._backbone(), self.settings, self.process, self.workers)

    def _train(
        self, method: Method, seed: int, parts: dict[str, str], saved: dict[str, Any], place: str
    ) -> list[dict[str, Any]]:
        run, epochs, steps = self._new_run(method, seed), self.settings.epochs, self.images.steps(self.settings.batch)
        if saved["history"]:
            run.resume(saved)
        done = count(len(run.history) * steps + 1)
        while len(run.history) < epochs:
            run.train_epoch(lambda: self.progress(f"{method.name}, seed {seed} ({place})", next(done), epochs * steps))
            self.process.from_first(lambda: self.folder().save(method.name, seed, parts, run.state()))
        return run.history


@contextmanager
def _naming(method: Method) -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        raise ValueError(f"cannot train {method.name}: {error}") from error
