"""Measure detassign beside its peers. Tables go to standard output, progress to standard error."""

import argparse
import json
import sys
from collections.abc import Iterator
from contextlib import redirect_stdout
from dataclasses import asdict
from pathlib import Path

import psutil
import torch

from benchmarks import cold_start, machine, memory, report, timing, workloads
from benchmarks.rules import RULE_GROUPS, RULES
from benchmarks.settings import Settings

GROUPS = {"tuned": ["small", "coco", "drone"], "untuned": list(workloads.UNTUNED)}


def time_rules(args: argparse.Namespace, settings: Settings) -> Iterator[timing.Row]:
    for name in args.on:
        workload = workloads.load(name, args.workloads)
        for rule in args.rules:
            if rule.head is None and workload.dtype != torch.float32:
                continue  # only predictions have another precision, and this rule reads none
            for state in rule.states:
                _progress("time", name, rule.name, state)
                yield timing.compare(rule, name, workload, state, settings)


def weigh_rules(args: argparse.Namespace, settings: Settings) -> Iterator[memory.Row]:
    workload = workloads.load(memory.WORKLOAD, args.workloads)
    for rule in args.rules:
        for state in rule.states:
            _progress("memory", rule.name, state)
            yield memory.compare(rule, workload, state, settings)


def start_rules(args: argparse.Namespace, settings: Settings) -> Iterator[cold_start.Row]:
    workload = workloads.generate(workloads.STANDARD[cold_start.WORKLOAD])
    for rule in args.rules:
        _progress("cold-start", rule.name)
        yield cold_start.measure(rule, workload, settings)


MEASURES = {
    "time": (time_rules, report.timing_table),
    "memory": (weigh_rules, report.memory_table),
    "cold-start": (start_rules, report.cold_start_table),
}


def _progress(*words: str | None) -> None:
    print(*filter(None, words), file=sys.stderr)


def _expand(words: list[str], groups: dict[str, list[str]]) -> list[str]:
    return list(dict.fromkeys(name for word in words for name in groups.get(word, [word])))


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    add = parser.add_argument
    add("--measure", nargs="+", choices=MEASURES, default=list(MEASURES), help="default: all")
    rules = [*RULE_GROUPS, *RULES]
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
    add("--allow-busy", action="store_true", help="time even if other processes are running")
    add("--json", type=Path, metavar="FILE", help="also save each row as it finishes, with versions and hardware")
    args = parser.parse_args()

    args.rules = [RULES[name] for name in _expand(args.rules, RULE_GROUPS)]
    args.on = _expand(args.on, GROUPS)
    try:
        known = workloads.names(args.workloads)
    except OSError as error:
        parser.error(f"--workloads: {error}")
    except (ValueError, EOFError):
        parser.error(f"--workloads: {args.workloads} is not an npz file")
    needed = {"time": args.on, "memory": [memory.WORKLOAD]}
    if unknown := [name for measure in args.measure for name in needed.get(measure, []) if name not in known]:
        parser.error(f"no workload named {', '.join(unknown)}; there are {', '.join(known)}")
    if args.json and not args.json.parent.is_dir():
        parser.error(f"--json: there is no folder {args.json.parent}")
    if args.device == "cuda" and not torch.cuda.is_available():
        parser.error("--device cuda: PyTorch finds no GPU")
    return args


def main() -> None:
    args = parse_arguments()
    timed = set(args.measure) != {"memory"}
    if timed and not args.allow_busy and (reason := machine.why_busy(args.device)):
        sys.exit(f"Timings would mislead: {reason}. Wait, or pass --allow-busy.")

    settings = Settings(args.device, not args.no_peer, args.seconds, args.peer_seconds, args.memory_limit)
    hardware = machine.describe(args.device)
    source = args.workloads.name if args.workloads else "generated"
    print(f"{hardware['gpu'] or hardware['cpu']}, {hardware['threads']} threads. Workloads: {source}.\n", flush=True)

    results = {"machine": hardware, "settings": asdict(settings), "workloads": source, "timing": timing.__doc__}
    for measure in args.measure:
        run, table = MEASURES[measure]
        rows, results[measure] = [], []
        try:
            with redirect_stdout(sys.stderr):  # peers print when they are imported
                for row in run(args, settings):
                    rows.append(row)
                    results[measure].append(asdict(row))
                    if args.json:
                        args.json.write_text(json.dumps(results, indent=1) + "\n")
        finally:  # an interrupted run still shows what it measured
            print(table(rows), flush=True)


if __name__ == "__main__":
    main()
