"""Runs PyTorch's OpInfo operators through export, compile and run, against eager."""

import argparse
import fnmatch
import functools
import os
import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parent.parent))

from operators import results, table
from operators.results import CRASH, DTYPES, NOT_COUNTED, PASS, WRONG

ROOT = Path(__file__).parents[2]


def parse():
    parser = argparse.ArgumentParser(prog="python test/operators", description=__doc__)
    add = parser.add_argument
    add("operators", nargs="*", help="names or patterns, such as 'linalg.*' (default: all)")
    add("-d", "--dtypes", type=lambda text: text.split(","), help="with commas")
    add("-n", "--samples", type=int, help="for each operator and dtype (default: by dtype)")
    add("--seed", type=int, default=0, help="chooses the samples and their values")
    add("--target", default="cpu", help="any that take CPU tensors, with commas; all must be right")
    add("-j", "--jobs", type=int, default=os.cpu_count())
    add("--timeout", type=float, default=600, help="seconds for each operator")
    add("--extremes", action="store_true", help="try elementwise operators on NaN, inf and such")
    add("--dynamic", action="store_true", help="make every dimension dynamic, and vary the sizes")
    add("--gradients", action="store_true", help="compare gradients under torch.compile")
    add("--results", type=Path, help="the file that results are added to (default: in build/)")
    add(
        "--only",
        choices=("missing", "failing"),
        help="skip what has a result already, or what has passed already",
    )
    add("--show", action="store_true", help="run nothing, and print the results so far")
    add("-v", "--verbose", action="store_true", help="print each exception's traceback")
    add("--table", action="store_true", help=f"then write the results to {table.PAGE.name}")
    options = parser.parse_args()
    is_partial = options.operators or options.dtypes or options.extremes or options.gradients
    options.dtypes = options.dtypes or (
        ["float32"] if options.dynamic or options.gradients else DTYPES
    )
    if not options.samples and (others := set(options.dtypes) - set(DTYPES)):
        parser.error(f"--samples has no default for {', '.join(sorted(others))}")
    if options.table and (is_partial or options.samples):
        parser.error("--table is for the default samples of every operator and dtype")
    if options.table and options.target != "cpu":
        parser.error("--table is for the target cpu")
    if options.dynamic and "," in options.target:
        parser.error("--dynamic takes one target")
    suffix = "" if options.target == "cpu" else f"-{options.target}"
    kind = "dynamic" if options.dynamic else "extremes" if options.extremes else "operators"
    kind = "gradients" if options.gradients else kind
    options.results = options.results or ROOT / "build" / f"{kind}{suffix}.jsonl"
    return options


def is_named(name, patterns):
    return not patterns or any(fnmatch.fnmatchcase(name, pattern) for pattern in patterns)


def report(result):
    if result.outcome != PASS:
        print(f"{result.outcome:7} {result.operator} {result.dtype}: {result.detail}", flush=True)


def run(options):
    # With several threads, eager's writes to a repeated index race, as in `max_unpool`.
    os.environ["OMP_NUM_THREADS"] = "1"
    from operators import dynamic, gradients, samples, trial, workers

    if unknown := [p for p in options.operators if not fnmatch.filter(samples.OPERATORS, p)]:
        print(f"no operator is named {', '.join(unknown)}", file=sys.stderr)
    done = {
        key
        for key, result in results.read(options.results).items()
        if options.only == "missing" or (options.only and result.outcome in (PASS, NOT_COUNTED))
    }
    listed = samples.ELEMENTWISE if options.extremes else samples.OPERATORS
    listed = table.passing("float32") if options.dynamic else listed
    names = [name for name in listed if is_named(name, options.operators)]
    jobs = [
        (name, dtypes)
        for name in names
        if (dtypes := [d for d in samples.supported(name, options.dtypes) if (name, d) not in done])
    ]
    spread = functools.partial(samples.choose, count=options.samples, seed=options.seed)
    choose = samples.extremes if options.extremes else spread
    function = functools.partial(trial.run, choose=choose)
    if options.dynamic:
        function = functools.partial(dynamic.run, count=options.samples or 1, seed=options.seed)
    if options.gradients:
        function = functools.partial(gradients.run, count=options.samples, seed=options.seed)
    function = functools.partial(function, verbose=options.verbose, target=options.target)
    trial.warm_up(options.target)
    for result in workers.run_all(function, jobs, options.jobs, options.timeout):
        results.append(options.results, result)
        report(result)


def main():
    options = parse()
    if not options.show:
        run(options)
    chosen = [
        result
        for (name, dtype), result in sorted(results.read(options.results).items())
        if is_named(name, options.operators) and dtype in options.dtypes
    ]
    if options.show:
        for result in chosen:
            report(result)
    print((table.dynamic_totals if options.dynamic else table.totals)(chosen))
    if options.table:
        (table.write_dynamic if options.dynamic else table.write)(chosen)
    return any(result.outcome in (WRONG, CRASH) for result in chosen)


sys.exit(main())
