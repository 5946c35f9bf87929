"""Times one artifact for every shape against a static build, and checks it at awkward sizes."""

import argparse
import logging
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch
from torch.export import Dim

import lowering
from bench import workloads
from bench.measure import THREADS, TOLERANCE, relative_error, time_both


@dataclass(frozen=True)
class Case:
    dims: dict[int, object]
    make_input: Callable[[int, int], torch.Tensor]
    sizes: Sequence[tuple[int, int]]  # The first is the example.


CASES = {
    "minilm": Case(
        {0: Dim("batch", min=1, max=64), 1: Dim("length", min=1, max=512)},
        lambda batch, length: torch.randint(1000, 20000, (batch, length)),
        [(2, 16), (1, 1), (1, 7), (3, 33), (5, 1), (2, 257), (1, 512)],
    ),
    # Three poolings need sides that are multiples of 8.
    "unet": Case(
        {2: 8 * Dim("rows", min=1, max=256), 3: 8 * Dim("columns", min=1, max=256)},
        lambda height, width: torch.randn(1, 3, height, width),
        [(64, 96), (8, 8), (24, 56), (136, 88), (296, 8)],
    ),
}


def measure(name: str, rounds: int) -> bool:
    case = CASES[name]
    model, inputs = workloads.load(name)
    checked = [case.make_input(*sizes) for sizes in case.sizes]
    static = lowering.compile(model, inputs, threads=THREADS)
    dynamic = lowering.compile(model, checked[:1], dynamic_shapes=(case.dims,), threads=THREADS)
    error = max(relative_error(dynamic(x), model(x)) for x in (*checked, *inputs))
    timing = time_both(lambda: static(*inputs), lambda: dynamic(*inputs), rounds)
    verdict = "" if error <= TOLERANCE else f"   FAILED: error above {TOLERANCE:.0e}"
    print(f"{name:<10}{error:>10.1e}{timing}{verdict}")
    return error <= TOLERANCE


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m bench.dynamic", description=__doc__)
    parser.add_argument("--rounds", type=int, default=9)
    rounds = parser.parse_args().rounds
    torch.set_num_threads(THREADS)
    logging.disable(logging.WARNING)
    print(f"{'workload':<10}{'error':>10}{'static ms':>10}{'ours ms':>10}   dynamic / static")
    verdicts = [measure(name, rounds) for name in CASES]
    return 0 if all(verdicts) else 1


if __name__ == "__main__":
    sys.exit(main())
