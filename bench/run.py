"""Compiles workloads cold, checks them against eager PyTorch, and times both."""

import argparse
import logging
import multiprocessing
import os
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from unittest import mock

import torch

import lowering
from bench import workloads
from bench.measure import THREADS, TOLERANCE, Timing, relative_error, time_both

DEFAULT_NAMES = ("unet", "resnet50", "minilm")
# These are also compiled once for every sequence length, and checked at each of LENGTHS.
DYNAMIC_NAMES = ("minilm",)
LENGTHS = (2, 7, 33, 128, 257, 512)

HEADER = (
    f"{'workload':<18}{'compile s':>10}{'error':>10}{'eager ms':>10}{'ours ms':>10}"
    "   ours / eager (lowest to highest)"
)


@dataclass(frozen=True)
class Result:
    compile_seconds: float
    error: float
    timing: Timing

    def __str__(self) -> str:
        return f"{self.compile_seconds:>10.1f}{self.error:>10.1e}{self.timing}"


def measure(name: str, is_dynamic: bool, rounds: int) -> Result:
    torch.set_num_threads(THREADS)
    # transformers imports torchao, which logs its missing GPU libraries into the table.
    logging.disable(logging.WARNING)
    model, inputs = workloads.load(name)
    shapes, checked = None, [inputs]
    if is_dynamic:
        shapes = ({1: torch.export.Dim("length", min=min(LENGTHS), max=max(LENGTHS))},)
        checked = [(workloads.tokens(length),) for length in LENGTHS]

    # No system compiler may help, and no earlier compile.
    with (
        tempfile.TemporaryDirectory() as empty,
        mock.patch.dict(os.environ, PATH=empty, LOWERING_CACHE_DIR=empty),
    ):
        start = time.perf_counter()
        fast = lowering.compile(model, inputs, dynamic_shapes=shapes, threads=THREADS)
        compile_seconds = time.perf_counter() - start

    error = max(relative_error(fast(*args), model(*args)) for args in checked)
    timing = time_both(lambda: model(*inputs), lambda: fast(*inputs), rounds)
    return Result(compile_seconds, error, timing)


def main() -> int:
    known = [*workloads.MODELS, *workloads.OPS]
    parser = argparse.ArgumentParser(prog="./dev bench", description=__doc__)
    parser.add_argument("names", nargs="*", default=DEFAULT_NAMES, help=", ".join(known))
    parser.add_argument("--rounds", type=int, default=9)
    arguments = parser.parse_args()
    if unknown := [name for name in arguments.names if name not in known]:
        parser.error(f"unknown workload {', '.join(unknown)}; choose from {', '.join(known)}")
    if arguments.rounds < 1:
        parser.error("--rounds must be at least 1")

    cases = [(name, False) for name in arguments.names]
    cases += [(name, True) for name in arguments.names if name in DYNAMIC_NAMES]
    os.environ.setdefault("HF_HUB_DISABLE_PROGRESS_BARS", "1")
    print(f"float32, {THREADS} threads, {arguments.rounds} interleaved rounds\n{HEADER}")
    passed = True
    for name, is_dynamic in cases:
        print(f"{name + ' dynamic' * is_dynamic:<18}", end="", flush=True)
        # A new process, so that every compile pays for its imports and first-use costs.
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
            try:
                result = process.submit(measure, name, is_dynamic, arguments.rounds).result()
            except lowering.Error as error:
                print(f"FAILED: {error}")
                passed = False
                continue
        is_accurate = result.error <= TOLERANCE
        print(result if is_accurate else f"{result}   FAILED: error above {TOLERANCE:.0e}")
        passed &= is_accurate
    if any(is_dynamic for _, is_dynamic in cases):
        print(f"dynamic: one artifact, checked at lengths {', '.join(map(str, LENGTHS))}")
    return 0 if passed else 1


if __name__ == "__main__":
    sys.exit(main())
