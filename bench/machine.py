"""What this machine can do at best, and the least that a workload asks of it."""

import ctypes
import functools
import math
import os
import subprocess
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import torch
from torch import nn
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.flop_counter import FlopCounterMode

from bench.measure import THREADS, median_ms

_ITERATIONS, _TRIES = 20_000_000, 9


@dataclass(frozen=True)
class Work:
    flops: int  # Of its matmuls, convolutions and attention, done the direct way.
    bytes: int  # Of its inputs, weights and result.

    @classmethod
    def of(cls, model: nn.Module, inputs: tuple[torch.Tensor, ...]) -> "Work":
        # The counter does not know the CPU's fused attention.
        with sdpa_kernel(SDPBackend.MATH), FlopCounterMode(display=False) as counter:
            result = model(*inputs)
        tensors = (*inputs, *model.parameters(), result)
        return cls(counter.get_total_flops(), sum(tensor.nbytes for tensor in tensors))

    def share(self, milliseconds: float) -> str:
        """How near that time is to the tighter of the machine's two limits."""
        least_ms = {
            "FMA peak": self.flops / peak_flops() * 1e3,
            "bandwidth": _copy_ms(self.bytes),
        }
        limit = max(least_ms, key=least_ms.__getitem__)
        return f"{least_ms[limit] / milliseconds:.0%} of {limit}"


@functools.cache
def peak_flops() -> float:
    """Float32 operations in a second, on all the benchmark's threads."""
    with tempfile.TemporaryDirectory() as folder:
        library, source = Path(folder, "fma_peak.so"), Path(__file__).with_name("fma_peak.c")
        flags = ["-O2", "-march=native", "-ffp-contract=fast", "-shared", "-fPIC"]
        subprocess.run([os.environ.get("CC", "cc"), *flags, source, "-o", library], check=True)
        multiply_add = ctypes.CDLL(str(library)).multiplyAdd
    multiply_add.restype = ctypes.c_long

    def work(_: int) -> int:
        return multiply_add(ctypes.c_long(_ITERATIONS), (ctypes.c_float * 2)(0.5))

    rates = []
    with ThreadPoolExecutor(THREADS) as pool:
        for _ in range(_TRIES):
            began = time.perf_counter()
            rates.append(sum(pool.map(work, range(THREADS))) / (time.perf_counter() - began))
    return max(rates)


@functools.cache
def _copy_ms(traffic: int) -> float:
    """A copy that moves as many bytes, and so meets the same level of the cache."""
    source = torch.ones(math.ceil(traffic / 2 / torch.float32.itemsize))
    target = torch.empty_like(source)
    return median_ms(lambda: target.copy_(source))
