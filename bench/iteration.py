"""Measures how soon a change can be tried: a schedule, a subprogram, a deeper model, a search."""

import argparse
import contextlib
import logging
import os
import statistics
import tempfile
import time
from collections.abc import Callable, Iterator
from typing import TypeVar
from unittest import mock

import torch
from torch import nn

import lowering
from bench import workloads
from bench.measure import THREADS, TOLERANCE, relative_error, time_both

T = TypeVar("T")
REPEATS = 3


@contextlib.contextmanager
def empty_cache() -> Iterator[None]:
    with (
        tempfile.TemporaryDirectory() as folder,
        mock.patch.dict(os.environ, LOWERING_CACHE_DIR=folder),
    ):
        yield


def timed(function: Callable[[], T]) -> tuple[T, float]:
    start = time.perf_counter()
    result = function()
    return result, time.perf_counter() - start


def cold_seconds(function: Callable[[], object]) -> float:
    seconds = []
    for _ in range(REPEATS):
        with empty_cache():
            seconds.append(timed(function)[1])
    return statistics.median(seconds)


def check(fast: lowering.Executable, model: nn.Module, inputs: tuple[torch.Tensor, ...]) -> None:
    if (error := relative_error(fast(*inputs), model(*inputs))) > TOLERANCE:
        raise SystemExit(f"FAILED: the error is {error:.1e}")


def one_schedule(
    model: nn.Module, inputs: tuple[torch.Tensor, ...], program: lowering.Program
) -> None:
    cold = cold_seconds(lambda: lowering.compile(model, inputs, threads=THREADS))
    fast = lowering.compile(program, threads=THREADS)
    kernels = [kernel for kernel in fast.kernels if "unroll" in kernel.schedule]
    seconds, built = [], set()
    for kernel in kernels[:: max(len(kernels) // 5, 1)]:
        schedules = lowering.Schedules().changed(kernel, unroll=kernel.schedule["unroll"] // 2)
        start = time.perf_counter()
        changed = lowering.compile(program, threads=THREADS, schedules=schedules)
        seconds.append(time.perf_counter() - start)
        built.add(len(changed.cache_report.built))
        check(changed, model, inputs)
    warm = statistics.median(seconds)
    print(
        f"one schedule: {warm:.2f} s against {cold:.2f} s cold, {cold / warm:.1f} times sooner; "
        f"kernels built: {', '.join(map(str, sorted(built)))}"
    )


def one_block(model: nn.Module, program: lowering.Program) -> None:
    blocks = [
        path for path, module in model.named_modules() if "BottleNeck" in type(module).__name__
    ]
    path = blocks[len(blocks) // 2]
    seconds = cold_seconds(
        lambda: lowering.compile(lowering.extract(program, module=path), threads=THREADS)
    )
    print(f"one block: {seconds:.2f} s to extract and compile cold")


def ten_times_deeper() -> None:
    """The widths stay, so this times the graph and not the kernels, which repeat."""
    seconds = []
    for factor in (1, 10):
        depths = [count * factor for count in (3, 4, 6, 3)]
        model, inputs = workloads.seeded(
            "ResNetModel", "ResNetConfig", workloads.image(), depths=depths
        )
        model.eval().requires_grad_(False)
        with empty_cache():
            seconds.append(
                timed(lambda m=model, x=inputs: lowering.compile(m, x, threads=THREADS))[1]
            )
    plain, deep = seconds
    print(f"ten times the layers: {deep:.1f} s against {plain:.1f} s, {deep / plain:.1f} times")


def tuned(
    model: nn.Module, inputs: tuple[torch.Tensor, ...], program: lowering.Program, seconds: float
) -> None:
    tuning, spent = timed(
        lambda: lowering.tune(program, threads=THREADS, seconds=seconds, progress=False)
    )
    plain, fast = (
        lowering.compile(program, threads=THREADS, schedules=s) for s in (None, tuning.schedules)
    )
    check(fast, model, inputs)
    timing = time_both(lambda: plain(*inputs), lambda: fast(*inputs), rounds=21)
    print(f"tuning for {spent:.0f} s: {tuning}")
    print(f"measured again, untuned ms, tuned ms and ratio:{timing}")


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.iteration", description=__doc__)
    parser.add_argument("--seconds", type=float, default=60, help="for the search")
    arguments = parser.parse_args()
    torch.set_num_threads(THREADS)
    logging.disable(logging.WARNING)
    model, inputs = workloads.load("resnet50")
    with empty_cache():
        # This also pays for the imports, which no figure below includes.
        program = lowering.export(model, inputs)
        one_schedule(model, inputs, program)
        one_block(model, program)
        ten_times_deeper()
        tuned(model, inputs, program, arguments.seconds)


if __name__ == "__main__":
    main()
