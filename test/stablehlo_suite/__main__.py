"""Compiles and runs the programs of StableHLO's `testdata`, and judges each by its own checks."""

import argparse
import collections
import fnmatch
import gc
import sys
from pathlib import Path

sys.path[0] = str(Path(__file__).parents[1])

import torch  # noqa: E402
from stablehlo_suite import trial  # noqa: E402
from survey import children  # noqa: E402

OUTCOMES = ("right", "inexact", "refused", "wrong", "crashed", "unjudged")


def parse():
    parser = argparse.ArgumentParser(prog="python test/stablehlo_suite", description=__doc__)
    add = parser.add_argument
    add("folder", type=Path, help="stablehlo/testdata; each folder in it is counted apart")
    add("names", nargs="*", help="patterns, such as 'fft*' or 'dynamic/*' (default: all)")
    add("--every", type=int, default=1, metavar="N", help="take every N-th program")
    add("--together", type=int, default=24, metavar="N", help="programs in one compiled module")
    add("-j", "--jobs", type=int, default=1)
    add("--timeout", type=int, default=300, help="seconds of CPU for each module")
    options = parser.parse_args()
    if min(options.every, options.together, options.jobs) < 1:
        parser.error("--every, --together and --jobs must be at least 1")
    paths = sorted(options.folder.rglob("*.mlir"), key=lambda path: (path.parent, path.name))
    options.paths = [
        path
        for path in paths
        if any(
            fnmatch.fnmatchcase(str(path.relative_to(options.folder)), pattern)
            for pattern in options.names or ["*"]
        )
    ][:: options.every]
    if not options.paths:
        parser.error(f"no .mlir file in {options.folder} matches")
    return options


def run(paths, size, options):
    """Yields each path with its outcome and cause.

    Starting the tools costs more than a small program does, so several share a module. If that does
    not compile and run, its halves are tried.
    """
    groups = [tuple(paths[first : first + size]) for first in range(0, len(paths), size)]
    for record in children.run_all(trial.run, groups, options.jobs, options.timeout):
        group = record["name"]
        if "verdicts" in record:
            yield from ((path, *verdict) for path, verdict in record["verdicts"].items())
        elif len(group) > 1:
            yield from run(group, (len(group) + 1) // 2, options)
        elif "cause" in next(children.run_all(trial.read_only, [group], 1, options.timeout)):
            yield group[0], "unjudged", "reading it, or StableHLO's interpreter, fails"
        else:
            yield group[0], record["outcome"], record["cause"]


def main():
    options = parse()
    torch.set_num_threads(1)
    trial.warm_up()
    gc.freeze()  # Collections would otherwise scan, and so copy, all of PyTorch in each child.
    counts = collections.defaultdict(collections.Counter)
    for path, outcome, cause in run(options.paths, options.together, options):
        name = path.relative_to(options.folder)
        counts[name.parent][outcome] += 1
        if outcome != "right":
            print(f"{outcome:8} {name}: {' '.join(cause.split())[:300]}", flush=True)
    print(f"| Folder | Programs | {' | '.join(map(str.capitalize, OUTCOMES))} |")
    print("|---" * (len(OUTCOMES) + 2) + "|")
    for folder, count in sorted(counts.items()):
        print(f"| `{folder}` | {count.total()} | {' | '.join(str(count[x]) for x in OUTCOMES)} |")
    return int(any(count["wrong"] or count["crashed"] for count in counts.values()))


if __name__ == "__main__":
    sys.exit(main())
