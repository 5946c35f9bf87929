"""Time and memory of `loop_for` beside eager, as its iterations grow: `python -m bench.loops`."""

import argparse
import functools
import multiprocessing
import sys
from collections.abc import Callable

import torch
from torch.export import Dim

import lowering
from bench.measure import extra_megabytes, time_both

LEAST_SPEEDUP = 5.0

# Iterations, and the length of `x`. A slice stops at the end of `x`, so with 10 elements the output
# grows as the iterations do, and with as many elements as iterations it grows as their square.
SHORT_CHUNKS = [(1_000, 10), (10_000, 10)]
LONG_CHUNKS = [(1_000, 1_000), (10_000, 10_000)]


def prefixes(n: torch.Tensor, x: torch.Tensor) -> torch.Tensor:
    return lowering.loop_for(n, lambda i, x: x[: i.item() + 1].unsqueeze(1), (x,))


def _inputs(count: int, length: int) -> tuple[torch.Tensor, torch.Tensor]:
    return torch.tensor(count), torch.arange(float(length))


def _megabytes(function: Callable[[], object]) -> float:
    """In a child, so that no call reuses the memory that another has freed."""
    context = multiprocessing.get_context("fork")
    answers = context.SimpleQueue()
    child = context.Process(target=lambda: answers.put(extra_megabytes(function)))
    child.start()
    child.join()
    if child.exitcode:
        sys.exit("the call failed")
    return answers.get()


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=5)
    rounds = parser.parse_args().rounds
    threads = torch.get_num_threads()
    # PyTorch's threads do not survive a fork, so none may start before memory is measured.
    torch.set_num_threads(1)
    shapes = (None, {0: Dim.DYNAMIC})
    fast = lowering.compile(prefixes, _inputs(4, 10), dynamic_shapes=shapes, threads=threads)
    calls = {
        sizes: [functools.partial(function, *_inputs(*sizes)) for function in (prefixes, fast)]
        for sizes in (*SHORT_CHUNKS, *LONG_CHUNKS)
    }
    memory = {sizes: list(map(_megabytes, pair)) for sizes, pair in calls.items()}
    torch.set_num_threads(threads)

    print(
        "| Iterations | Length of `x` | Output, MiB | Eager, ms | Compiled, ms | Speed-up ", end=""
    )
    print("| Eager, MiB | Compiled, MiB |\n" + "|---" * 8 + "|")
    is_too_slow = False
    for sizes, (eager, compiled) in calls.items():
        torch.testing.assert_close(output := compiled(), eager(), rtol=0, atol=0)
        timing = time_both(eager, compiled, rounds)
        cells = [f"{size:,}" for size in sizes]
        cells += [f"{output.nbytes / 2**20:.2f}", f"{timing.eager_ms:.1f}"]
        cells += [f"{timing.compiled_ms:.3f}", f"{1 / timing.ratio:.1f}"]
        cells += [f"{megabytes:.1f}" for megabytes in memory[sizes]]
        print(f"| {' | '.join(cells)} |", flush=True)
        is_too_slow |= sizes in SHORT_CHUNKS and 1 / timing.ratio < LEAST_SPEEDUP
    return int(is_too_slow)


if __name__ == "__main__":
    sys.exit(main())
