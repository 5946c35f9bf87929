"""Compiles workloads cold, checks them against eager PyTorch, and times them beside the peers."""

import argparse
import os
import sys
from pathlib import Path

import torch

from bench import machine, report, workloads
from bench.contest import hold
from bench.engines import INLINED, OURS, PEERS
from bench.measure import THREADS


def parse() -> argparse.Namespace:
    usual, others = [*workloads.MODELS, *workloads.OPS], [*PEERS, INLINED]
    known = [*usual, *workloads.OTHER_MODELS]
    parser = argparse.ArgumentParser(prog="./dev bench", description=__doc__)
    add = parser.add_argument
    add("names", nargs="*", help=f"of {', '.join(known)} (default: up to {usual[-1]})")
    add("--others", action="store_true", help=f"make the default those after {usual[-1]}")
    add(
        "--against",
        type=lambda text: text.split(","),
        default=PEERS,
        help=f"some of {','.join(others)}; the last is ours with preserve=[] (default: the rest)",
    )
    add("--rounds", type=int, default=9)
    add("--chart", type=Path, metavar="FILE", help="also draw the speeds, as .svg or .png")
    arguments = parser.parse_args()
    arguments.names = arguments.names or (
        list(workloads.OTHER_MODELS) if arguments.others else usual
    )
    for kind, given, choices in [
        ("workload", arguments.names, known),
        ("engine", arguments.against, others),
    ]:
        if unknown := [name for name in given if name not in choices]:
            parser.error(f"unknown {kind} {', '.join(unknown)}; choose from {', '.join(choices)}")
    if arguments.rounds < 1:
        parser.error("--rounds must be at least 1")
    if arguments.chart and not set(arguments.against) & set(PEERS):
        parser.error("--chart needs a peer in --against")
    return arguments


def main() -> int:
    arguments = parse()
    engines = list(dict.fromkeys([OURS, *arguments.against]))
    os.environ.setdefault("HF_HUB_DISABLE_PROGRESS_BARS", "1")
    torch.set_num_threads(THREADS)
    print(
        f"float32, {THREADS} threads, {arguments.rounds} interleaved rounds, "
        f"FMA peak {machine.peak_flops() / 1e9:.0f} GFLOP/s\n\n{report.times_header(engines)}"
    )
    contests = []
    for name in arguments.names:
        contests.append(hold(name, engines, arguments.rounds))
        print(report.times_row(contests[-1], engines), flush=True)
    print(f"\n{report.means(contests)}\n\n{report.costs(contests, engines)}")
    for contest in contests:
        for engine, reason in contest.failures.items():
            print(f"{engine} failed on {contest.name}: {reason}", file=sys.stderr)
    if arguments.chart:
        report.draw(contests, arguments.chart)
    return int(any(contest.failures.keys() - PEERS for contest in contests))


if __name__ == "__main__":
    sys.exit(main())
