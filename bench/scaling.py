"""Measures the gain from threads and batches, the cost of idle threads, and a trivial call."""

import statistics
import time
import timeit
from functools import partial

import torch

import lowering
from bench import workloads
from bench.measure import THREADS, time_both

ROUNDS, BATCH, CALLS = 15, 8, 20_000


def main() -> None:
    model, (x,) = workloads.load("resnet50")
    batch = torch.randn(BATCH, *x.shape[1:])
    program = lowering.export(model, (x,))
    shared = partial(lowering.compile(program, threads=THREADS), x)
    alone = partial(lowering.compile(program, threads=1), x)
    batched = partial(lowering.compile(model, (batch,), threads=THREADS), batch)

    print("| Measure | Result |\n|---|---|")
    print(f"| Speed of {THREADS} threads over one | {time_both(shared, alone, ROUNDS).spread} |")
    timing = time_both(lambda: [shared() for _ in batch], batched, ROUNDS)
    print(f"| Time of a batch of {BATCH} over that of as many calls | {timing.spread} |")

    shared()
    began = time.process_time()
    time.sleep(1)
    print(f"| CPU time in the second after a call | {(time.process_time() - began) * 1e3:.1f} ms |")

    few = torch.ones(4)
    trivial = partial(lowering.compile(lambda x: x + 1, (few,), threads=THREADS), few)
    seconds = statistics.median(timeit.repeat(trivial, number=CALLS, repeat=ROUNDS)) / CALLS
    print(f"| A call of `x + 1` on four floats | {seconds * 1e6:.1f} µs |")


if __name__ == "__main__":
    main()
