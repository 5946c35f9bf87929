"""Compiles every text and vision architecture of `transformers` from a small config."""

import argparse
import fnmatch
import functools
import gc
import os
import sys
import warnings
import zlib
from pathlib import Path

os.environ["HF_HUB_OFFLINE"] = "1"
os.environ.setdefault("TRANSFORMERS_VERBOSITY", "critical")
sys.path[0] = str(Path(__file__).parents[1])

import torch  # noqa: E402
from survey import catalogue, children, report, trial  # noqa: E402

_WANTED = {
    "new": lambda record: record is None,
    "failing": lambda record: record and record["outcome"] in report.FAILURES,
    "unbuilt": lambda record: record and record["outcome"] == "unbuilt",
    "missing": lambda record: record and record.get("missed"),
}
_VIEWS = {"summary": report.summary, "causes": report.causes, "misses": report.misses}


def parse():
    parser = argparse.ArgumentParser(prog="python test/survey", description=__doc__)
    add = parser.add_argument
    add("names", nargs="*", help="model types or patterns, such as 'qwen*' (default: all)")
    add("--until", choices=trial.STEPS, default="compile", help="the last step to take")
    add("--dtype", choices=("float32", "bfloat16", "float16"), default="float32")
    add("--dynamic", choices=("batch", "length"), action="append", default=[])
    add("--results", type=Path, help="the file that results are added to (default: in build/)")
    add("--only", choices=_WANTED, help="those with no result, or a bad one, or missed ops")
    add("--show", choices=_VIEWS, help="run nothing, and print this view of the results")
    add("-j", "--jobs", type=int, default=1)
    add("--timeout", type=int, default=120, help="seconds of CPU for each architecture")
    options = parser.parse_args()
    for pattern in options.names:
        if not fnmatch.filter(catalogue.CLASS_NAMES, pattern):
            parser.error(f"transformers has no model type {pattern}")
    if options.results is None:
        name = "-".join(["survey", options.until, options.dtype, *sorted(options.dynamic)])
        options.results = Path(__file__).parents[2] / "build" / f"{name}.jsonl"
    return options


def run(names, options):
    warnings.simplefilter("ignore")
    torch.set_num_threads(1)
    trial.warm_up()
    gc.freeze()  # Collections would otherwise scan, and so copy, all of PyTorch in each child.
    each = functools.partial(
        trial.run, until=options.until, dtype=options.dtype, dynamic=options.dynamic
    )
    for record in children.run_all(each, names, options.jobs, options.timeout):
        report.append(options.results, record)
        if record["outcome"] != "other":
            print(report.line(record), flush=True)


def main():
    options = parse()
    patterns = options.names or ["*"]
    names = {name for one in patterns for name in fnmatch.filter(catalogue.CLASS_NAMES, one)}
    if not options.show:
        earlier, is_wanted = report.read(options.results), _WANTED.get(options.only)
        wanted = [name for name in names if not is_wanted or is_wanted(earlier.get(name))]
        # In this order, any start of a run is a fair sample.
        run(sorted(wanted, key=lambda name: zlib.crc32(name.encode())), options)
    records = [record for name, record in report.read(options.results).items() if name in names]
    print(*_VIEWS[options.show or "summary"](records), sep="\n")
    return int(any(record["outcome"] in ("wrong", "crashed") for record in records))


if __name__ == "__main__":
    sys.exit(main())
