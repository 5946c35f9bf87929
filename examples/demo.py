"""Compiles a U-Net, checks it against eager PyTorch and times both. Run it with `./dev demo`."""

import sys
import time
from collections import Counter

import torch

import lowering
from bench import workloads
from bench.measure import TOLERANCE, relative_error, time_both


def main() -> int:
    model, (image,) = workloads.load("unet")
    threads = torch.get_num_threads()

    print(f"Exporting a U-Net for a {list(image.shape)} image...", flush=True)
    start = time.perf_counter()
    program = lowering.export(model, (image,))
    print("These ops stay whole, as StableHLO composites:")
    for name, uses in Counter(composite.name for composite in program.composites).items():
        print(f"  {uses:2} x {name}")

    print("Compiling it for this CPU...", flush=True)
    fast = lowering.compile(program, threads=threads)
    print(f"  {len(fast.kernels)} kernels, {time.perf_counter() - start:.1f} s with the export")

    error = relative_error(fast(image), model(image))
    print(f"Largest error against eager: {error:.1e} of the largest output")
    if error > TOLERANCE:
        print(f"That is above the bound of {TOLERANCE:.0e}.", file=sys.stderr)
        return 1

    print(f"Timing both on {threads} threads...", flush=True)
    timing = time_both(lambda: model(image), lambda: fast(image), rounds=3)
    print(f"  eager    {timing.eager_ms:7.1f} ms")
    print(f"  compiled {timing.compiled_ms:7.1f} ms  ({1 / timing.ratio:.2f} times as fast)")
    return 0


if __name__ == "__main__":
    sys.exit(main())
