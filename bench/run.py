"""Compiles workloads cold, checks them against eager PyTorch, and times them beside the peers."""

import argparse
import os
import sys
from pathlib import Path

import torch

from bench import machine, report, torch_compile, workloads
from bench.contest import Contest, hold
from bench.engines import INLINED, OURS, PEERS, engines_for
from bench.measure import THREADS
from bench.precisions import CONVERSIONS


def parse() -> argparse.Namespace:
    usual, others = [*workloads.MODELS, *workloads.OPS], [*PEERS, INLINED]
    known = [*usual, *workloads.OTHER_MODELS]
    parser = argparse.ArgumentParser(prog="./dev bench", description=__doc__)
    add = parser.add_argument
    add(
        "names",
        nargs="*",
        help=f"of {', '.join(known)} (default: up to {usual[-1]}); for a lower precision, add one "
        f"of {', '.join(f'-{precision}' for precision in CONVERSIONS)}",
    )
    for flag, names in [
        ("--others", list(workloads.OTHER_MODELS)),
        ("--int8", workloads.INT8_MODELS),
        ("--bf16", workloads.BF16_MODELS),
    ]:
        add(flag, action="append_const", dest="sets", const=names, help=f"run {', '.join(names)}")
    add(
        "--against",
        type=lambda text: text.split(","),
        default=PEERS,
        help=f"some of {','.join(others)}; the last is ours with preserve=[] (default: the rest)",
    )
    add("--rounds", type=int, default=9)
    add("--torch-compile", action="store_true", help="time that backend; it has its own --help")
    add("--chart", type=Path, metavar="FILE", help="also draw the speeds, as .svg or .png")
    arguments = parser.parse_args()
    arguments.names += [name for names in arguments.sets or () for name in names]
    arguments.names = arguments.names or usual
    parts = [*map(workloads.split, arguments.names)]
    for kind, given, choices in [
        ("workload", [original for original, _ in parts], known),
        ("precision", [precision for _, precision in parts if precision], CONVERSIONS),
        ("engine", arguments.against, others),
    ]:
        if unknown := [name for name in given if name not in choices]:
            parser.error(f"unknown {kind} {', '.join(unknown)}; choose from {', '.join(choices)}")
    if arguments.rounds < 1:
        parser.error("--rounds must be at least 1")
    if arguments.chart and not set(arguments.against) & set(PEERS):
        parser.error("--chart needs a peer in --against")
    return arguments


def run(precision: str, names: list[str], against: list[str], rounds: int) -> list[Contest]:
    """Holds and reports the contests of one precision."""
    engines = [x for x in dict.fromkeys([OURS, *against]) if x in engines_for(precision)]
    peak = machine.peak(precision)
    print(
        f"{precision or 'float32'}, {THREADS} threads, {rounds} interleaved rounds, "
        f"{peak.instruction} peak {peak.rate / 1e9:.0f} G operations/s\n\n"
        + report.times_header(engines)
    )
    contests = []
    for name in names:
        contests.append(hold(name, engines, rounds))
        print(report.times_row(contests[-1], engines), flush=True)
    parts = [report.means(contests), report.remarks(contests)]
    parts += [report.errors(contests, engines)] if precision else []
    parts += [report.costs(contests, engines)]
    print("\n" + "\n\n".join(filter(None, parts)), end="\n\n")
    return contests


def main() -> int:
    if "--torch-compile" in sys.argv:
        return torch_compile.main([x for x in sys.argv[1:] if x != "--torch-compile"])
    arguments = parse()
    os.environ.setdefault("HF_HUB_DISABLE_PROGRESS_BARS", "1")
    torch.set_num_threads(THREADS)
    groups: dict[str, list[str]] = {}
    for name in arguments.names:
        groups.setdefault(workloads.split(name)[1], []).append(name)
    contests = [
        contest
        for precision, names in groups.items()
        for contest in run(precision, names, arguments.against, arguments.rounds)
    ]
    for contest in contests:
        for engine, reason in contest.failures.items():
            print(f"{engine} failed on {contest.name}: {reason}", file=sys.stderr)
    if arguments.chart:
        report.draw(contests, arguments.chart)
    return int(any(contest.failures.keys() - PEERS for contest in contests))


if __name__ == "__main__":
    sys.exit(main())
