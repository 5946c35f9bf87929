"""What this machine can do at best, and the least that a workload asks of it."""

import ctypes
import functools
import math
import mmap
import os
import subprocess
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from torch import nn
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.flop_counter import FlopCounterMode

from bench.measure import THREADS, median_ms

_ITERATIONS, _TRIES = 20_000_000, 9
# For each precision, its function in fma_peak.c. Others are computed in float32.
_PEAKS = {"int8": "int8", "xnnpack": "int8", "bf16": "bfloat16"}
_HUGE_PAGE = 2 << 20
_STREAMS = (1, 2, 4, 8)


@dataclass(frozen=True)
class Work:
    flops: int  # Of its matmuls, convolutions and attention, done the direct way.
    bytes: int  # Of its inputs, weights and result.
    precision: str = ""

    @classmethod
    def of(cls, model: nn.Module, inputs: tuple[torch.Tensor, ...]) -> "Work":
        # The counter does not know the CPU's fused attention.
        with sdpa_kernel(SDPBackend.MATH), FlopCounterMode(display=False) as counter:
            result = model(*inputs)
        tensors = (*inputs, *model.parameters(), result)
        return cls(counter.get_total_flops(), sum(tensor.nbytes for tensor in tensors))

    def narrowed(self, precision: str, tensors: list[torch.Tensor]) -> "Work":
        """The same work in a lower precision, where these are the inputs, weights and result."""
        return Work(self.flops, sum(tensor.nbytes for tensor in tensors), precision)

    def share(self, milliseconds: float) -> str:
        """How near that time is to the tighter of the machine's two limits."""
        best = peak(self.precision)
        least_ms = {
            f"{best.instruction} peak": self.flops / best.rate * 1e3,
            "bandwidth": _copy_ms(self.bytes),
        }
        limit = max(least_ms, key=least_ms.__getitem__)
        return f"{least_ms[limit] / milliseconds:.0%} of {limit}"


@dataclass(frozen=True)
class Peak:
    rate: float  # Operations in a second, on all the benchmark's threads.
    instruction: str


def peak(precision: str = "") -> Peak:
    """That of the fastest exact instruction, which for bfloat16 may well be float32's."""
    names = ["float32", _PEAKS.get(precision, "float32")]
    found = [_measure_peak(name) for name in names if hasattr(_load("fma_peak"), name)]
    return max(found, key=lambda one: one.rate)


class Reader:
    """A buffer on huge pages, like the runtime's blocks, of which each thread reads a part."""

    def __init__(self, size: int) -> None:
        self._memory = mmap.mmap(-1, size + _HUGE_PAGE, flags=mmap.MAP_PRIVATE)
        self._memory.madvise(mmap.MADV_HUGEPAGE)
        array = np.frombuffer(self._memory, np.uint8)
        array.fill(1)  # Pages that were never written are all the same one.
        start = array.ctypes.data + -array.ctypes.data % _HUGE_PAGE
        self._part = size // THREADS // mmap.PAGESIZE * mmap.PAGESIZE
        self._starts = [start + thread * self._part for thread in range(THREADS)]

    def best_ms(self) -> float:
        """The time to read it, with the number of streams that suits the machine."""
        read_all = _load("read_peak").readAll
        read_all.argtypes = [ctypes.c_void_p, ctypes.c_size_t, ctypes.c_size_t]

        def read(streams: int) -> None:
            first, *rest = self._starts
            others = [pool.submit(read_all, start, self._part, streams) for start in rest]
            read_all(first, self._part, streams)
            for other in others:
                other.result()

        with ThreadPoolExecutor(THREADS) as pool:
            return min(median_ms(functools.partial(read, streams)) for streams in _STREAMS)


@functools.cache
def _load(name: str) -> ctypes.CDLL:
    with tempfile.TemporaryDirectory() as folder:
        library, source = Path(folder, f"{name}.so"), Path(__file__).with_name(f"{name}.c")
        flags = ["-O2", "-march=native", "-ffp-contract=fast", "-shared", "-fPIC"]
        subprocess.run([os.environ.get("CC", "cc"), *flags, source, "-o", library], check=True)
        return ctypes.CDLL(str(library))


@functools.cache
def _measure_peak(name: str) -> Peak:
    library = _load("fma_peak")
    work = getattr(library, name)
    work.argtypes, work.restype = [ctypes.c_long], ctypes.c_long
    rates = []
    with ThreadPoolExecutor(THREADS) as pool:
        for _ in range(_TRIES):
            began = time.perf_counter()
            operations = sum(pool.map(work, [_ITERATIONS] * THREADS))
            rates.append(operations / (time.perf_counter() - began))
    return Peak(max(rates), ctypes.c_char_p.in_dll(library, f"{name}Instruction").value.decode())


@functools.cache
def _copy_ms(traffic: int) -> float:
    """A copy that moves as many bytes, and so meets the same level of the cache."""
    source = torch.ones(math.ceil(traffic / 2 / torch.float32.itemsize))
    target = torch.empty_like(source)
    return median_ms(lambda: target.copy_(source))
