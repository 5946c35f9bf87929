"""Compares compiled code with eager PyTorch, in result and in speed."""

import re
import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import torch

THREADS = 2
TOLERANCE = 1e-4
ERROR_RATIO = 1.1  # In low precision, the most that our error may be over eager's.

_CALLS_PER_ROUND = 3
_RESET_PEAK = "5"  # See proc_pid_clear_refs(5).


class Pace(NamedTuple):
    # Idle threads spin before they sleep, and would take a core from the other engine.
    settle_seconds: float = 0.25
    round_seconds: float = 0.2


_USUAL_PACE = Pace()


def relative_error(actual: torch.Tensor, expected: torch.Tensor) -> float:
    """The largest error as a share of the largest output; infinite for a wrong shape or NaN."""
    if actual.shape != expected.shape or actual.isnan().any():
        return float("inf")
    return float((actual - expected).abs().max() / expected.abs().max())


def rms_error(actual: torch.Tensor, expected: torch.Tensor) -> float:
    """The error's root mean square over the output's; infinite for a wrong shape or NaN."""
    if actual.shape != expected.shape or actual.isnan().any():
        return float("inf")
    return float((actual.double() - expected).norm() / expected.norm())


@dataclass(frozen=True)
class Timing:
    """Medians over the rounds. A ratio is compiled time over eager time in one round."""

    eager_ms: float
    compiled_ms: float
    ratio: float
    lowest_ratio: float
    highest_ratio: float

    @property
    def spread(self) -> str:
        return f"{self.ratio:.2f} ({self.lowest_ratio:.2f} to {self.highest_ratio:.2f})"

    def __str__(self) -> str:
        return f"{self.eager_ms:>10.2f}{self.compiled_ms:>10.2f}   {self.spread}"


def time_both(
    eager: Callable[[], object],
    compiled: Callable[[], object],
    rounds: int,
    pace: Pace = _USUAL_PACE,
) -> Timing:
    """Interleaves the two, so that drift in the machine's speed falls on both alike."""
    eager_ms: list[float] = []
    compiled_ms: list[float] = []
    turns = [(eager, eager_ms), (compiled, compiled_ms)]
    with torch.inference_mode():
        for _ in range(rounds):
            for function, times in turns:
                times.append(median_ms(function, pace))
            turns.reverse()
    ratios = [ours / theirs for ours, theirs in zip(compiled_ms, eager_ms, strict=True)]
    medians = map(statistics.median, (eager_ms, compiled_ms, ratios))
    return Timing(*medians, min(ratios), max(ratios))


def median_ms(function: Callable[[], object], pace: Pace = _USUAL_PACE) -> float:
    time.sleep(pace.settle_seconds)
    function()
    seconds: list[float] = []
    end = time.perf_counter() + pace.round_seconds
    while len(seconds) < _CALLS_PER_ROUND or time.perf_counter() < end:
        start = time.perf_counter()
        function()
        seconds.append(time.perf_counter() - start)
    return statistics.median(seconds) * 1e3


def peak_megabytes() -> float:
    return int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0]) / 1024


def reset_peak_megabytes() -> float:
    """Returns the present use, which is the new peak."""
    Path("/proc/self/clear_refs").write_text(_RESET_PEAK)
    return peak_megabytes()


def extra_megabytes(function: Callable[[], object]) -> float:
    before = reset_peak_megabytes()
    function()
    return peak_megabytes() - before
