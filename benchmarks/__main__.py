"""Measure detassign beside its peers. Tables go to standard output, progress to standard error."""

import argparse
import json
import sys
from collections.abc import Callable, Iterator
from contextlib import redirect_stdout
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import psutil
import torch

from benchmarks import cold_start, machine, memory, report, timing, workloads
from benchmarks.rule import Rule
from benchmarks.rules import RULE_GROUPS, RULES
from benchmarks.settings import Settings
from benchmarks.training import loss_memory, loss_timing, step
from benchmarks.training.criteria import ADAPTED, CRITERIA, CRITERION_GROUPS, HOSTED
from benchmarks.training.criterion import Criterion

GROUPS = {"tuned": ["small", "coco", "drone"], "untuned": list(workloads.UNTUNED)}


def time_rules(rules: list[Rule], args: argparse.Namespace, settings: Settings) -> Iterator[timing.Row]:
    for name in args.on:
        workload = workloads.load(name, args.workloads)
        for rule in rules:
            if rule.head is None and workload.dtype != torch.float32:
                continue  # only predictions have another precision, and this rule reads none
            for state in rule.states:
                _progress("time", name, rule.name, state)
                yield timing.compare(rule, name, workload, state, settings)


def weigh_rules(rules: list[Rule], args: argparse.Namespace, settings: Settings) -> Iterator[memory.Row]:
    workload = workloads.load(memory.WORKLOAD, args.workloads)
    for rule in rules:
        for state in rule.states:
            _progress("memory", rule.name, state)
            yield memory.compare(rule, workload, state, settings)


def start_rules(rules: list[Rule], args: argparse.Namespace, settings: Settings) -> Iterator[cold_start.Row]:
    workload = workloads.generate(workloads.STANDARD[cold_start.WORKLOAD])
    for rule in rules:
        _progress("cold-start", rule.name)
        yield cold_start.measure(rule, workload, settings)


def time_losses(
    title: str,
    compare: Callable[..., timing.Row],
    criteria: list[Criterion],
    args: argparse.Namespace,
    settings: Settings,
) -> Iterator[timing.Row]:
    for name in args.on:
        workload = workloads.load(name, args.workloads)
        for criterion in criteria:
            for state in criterion.states:
                _progress(title, name, criterion.name, state)
                yield compare(criterion, name, workload, state, settings)


def weigh_losses(criteria: list[Criterion], args: argparse.Namespace, settings: Settings) -> Iterator[memory.Row]:
    workload = workloads.load(loss_memory.WORKLOAD, args.workloads)
    for criterion in criteria:
        _progress("loss-memory", criterion.name)
        yield from loss_memory.compare(criterion, workload, settings)


def time_steps(models: list[step.Model], args: argparse.Namespace, settings: Settings) -> Iterator[step.Row]:
    for model in models:
        for name in args.on:
            _progress("step", name, model.title)
            yield step.compare(model, name, workloads.load(name, args.workloads), settings)


class Measure(NamedTuple):
    run: Callable[..., Iterator[Any]]
    table: Callable[[list[Any]], str]
    subjects: dict[str, Any]  # by the names that --rules takes
    on: list[str] | None = None  # the workloads that it loads, if not those of --on
    timed: bool = True

    def chosen(self, names: list[str]) -> list[Any]:
        return [self.subjects[name] for name in names if name in self.subjects]


ASSIGNMENT_MEASURES = {
    "time": Measure(time_rules, report.timing_table, RULES),
    "memory": Measure(weigh_rules, report.memory_table, RULES, [memory.WORKLOAD], timed=False),
    "cold-start": Measure(start_rules, report.cold_start_table, RULES, []),
}
MEASURES = ASSIGNMENT_MEASURES | {
    "loss": Measure(partial(time_losses, "loss", loss_timing.compare), report.loss_tables, CRITERIA),
    "loss-memory": Measure(weigh_losses, report.loss_memory_table, HOSTED, [loss_memory.WORKLOAD], timed=False),
    "adapter": Measure(partial(time_losses, "adapter", loss_timing.compare_adapter), report.adapter_table, ADAPTED),
    "step": Measure(time_steps, report.step_table, step.MODELS),
}
NAMES = list(RULES | CRITERIA)
NAME_GROUPS = {"all": NAMES} | RULE_GROUPS | CRITERION_GROUPS


def _progress(*words: str | None) -> None:
    print(*filter(None, words), file=sys.stderr)


def _expand(words: list[str], groups: dict[str, list[str]]) -> list[str]:
    return list(dict.fromkeys(name for word in words for name in groups.get(word, [word])))


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    add = parser.add_argument
    add("--measure", nargs="+", choices=MEASURES, default=list(ASSIGNMENT_MEASURES), help="default: the first three")
    rules = [*NAME_GROUPS, *NAMES]
    add("--rules", nargs="+", choices=rules, default=["all"], metavar="RULE", help="%(choices)s; default: the first")
    add("--workloads", type=Path, metavar="FILE", help="an npz file of real batches; default: generated ones")
    choices = ", ".join([*GROUPS, *workloads.names(None)])
    add("--on", nargs="+", default=["tuned"], metavar="NAME", help=f"what to time: {choices}; default: the first")
    add("--device", choices=("cpu", "cuda"), default="cpu")
    add("--no-peer", action="store_true", help="measure detassign alone")
    add("--seconds", type=float, default=0.3, help="for timing one side of one row; default: %(default)s")
    add("--peer-seconds", type=float, default=2.5, help="cut a slow peer short after this; default: %(default)s")
    spare = round(machine.FREE_SHARE * psutil.virtual_memory().available / 2**30, 1)
    add("--memory-limit", type=float, default=spare, metavar="GIB", help="for a call on the CPU; default: 3/4 of free")
    add("--step-images", type=int, metavar="N", help="in a whole step; default: all on a GPU, else a few, by model")
    add("--allow-busy", action="store_true", help="time even if other processes are running")
    add("--json", type=Path, metavar="FILE", help="also save each row as it finishes, with versions and hardware")
    args = parser.parse_args()

    args.rules = _expand(args.rules, NAME_GROUPS)
    args.on = _expand(args.on, GROUPS)
    try:
        known = workloads.names(args.workloads)
    except OSError as error:
        parser.error(f"--workloads: {error}")
    except (ValueError, EOFError):
        parser.error(f"--workloads: {args.workloads} is not an npz file")
    for title in args.measure:
        measure = MEASURES[title]
        if unknown := [name for name in (args.on if measure.on is None else measure.on) if name not in known]:
            parser.error(f"no workload named {', '.join(unknown)}; there are {', '.join(known)}")
        if not measure.chosen(args.rules):
            parser.error(f"--measure {title} has none of those rules; it has {', '.join(measure.subjects)}")
    if args.step_images is not None and args.step_images < 1:
        parser.error("--step-images: a step needs an image")
    if args.json and not args.json.parent.is_dir():
        parser.error(f"--json: there is no folder {args.json.parent}")
    if args.device == "cuda" and not torch.cuda.is_available():
        parser.error("--device cuda: PyTorch finds no GPU")
    return args


def main() -> None:
    args = parse_arguments()
    timed = any(MEASURES[title].timed for title in args.measure)
    if timed and not args.allow_busy and (reason := machine.why_busy(args.device)):
        sys.exit(f"Timings would mislead: {reason}. Wait, or pass --allow-busy.")

    settings = Settings(
        args.device, not args.no_peer, args.seconds, args.peer_seconds, args.memory_limit, args.step_images
    )
    hardware = machine.describe(args.device)
    source = args.workloads.name if args.workloads else "generated"
    print(f"{hardware['gpu'] or hardware['cpu']}, {hardware['threads']} threads. Workloads: {source}.\n", flush=True)

    results = {"machine": hardware, "settings": asdict(settings), "workloads": source, "timing": timing.__doc__}
    for title in args.measure:
        measure, rows, results[title] = MEASURES[title], [], []
        try:
            with redirect_stdout(sys.stderr):  # peers print when they are imported
                for row in measure.run(measure.chosen(args.rules), args, settings):
                    rows.append(row)
                    results[title].append(asdict(row))
                    if args.json:
                        args.json.write_text(json.dumps(results, indent=1) + "\n")
        finally:  # an interrupted run still shows what it measured
            print(measure.table(rows), flush=True)


if __name__ == "__main__":
    main()
