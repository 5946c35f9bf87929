"""Measures `lowering.export` against PyTorch's own export and decomposition."""

import argparse
import statistics
import sys
import time
from collections.abc import Callable

import torch

import lowering
from bench import workloads
from bench.measure import extra_megabytes

MOST_TIME_RATIO = 2.0
MOST_SHARE_OF_WEIGHTS = 0.5  # A second copy would be 1.


def _seconds(function: Callable[[], object]) -> float:
    start = time.perf_counter()
    function()
    return time.perf_counter() - start


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("name", nargs="?", default="distilgpt2", choices=workloads.MODELS)
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()
    model, inputs = workloads.load(options.name)
    # Loaded weights may be mapped from a file, and would count as extra when first read.
    with torch.no_grad():
        model(*inputs)
    weights = sum(weight.nbytes for weight in model.parameters()) / 2**20
    # This loads the libraries, which is no cost of one export.
    lowering.export(torch.nn.Linear(2, 2), (torch.ones(2),))

    def theirs() -> object:
        return torch.export.export(model, inputs).run_decompositions()

    def ours() -> object:
        return lowering.export(model, inputs)

    extra = extra_megabytes(ours)
    theirs()
    rounds = [(_seconds(theirs), _seconds(ours)) for _ in range(options.rounds)]
    baseline, own = map(statistics.median, zip(*rounds, strict=True))
    ratios = [b / a for a, b in rounds]
    ratio = statistics.median(ratios)
    print(f"torch.export.export + run_decompositions  {baseline:.2f} s")
    print(f"lowering.export                           {own:.2f} s")
    print(f"ratio {ratio:.2f} ({min(ratios):.2f} to {max(ratios):.2f}), at most {MOST_TIME_RATIO}")
    print(f"extra peak memory {extra:.0f} MiB, beside {weights:.0f} MiB of weights")
    return int(ratio > MOST_TIME_RATIO or extra > MOST_SHARE_OF_WEIGHTS * weights)


if __name__ == "__main__":
    sys.exit(main())
