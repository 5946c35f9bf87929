"""Runs one workload on several engines, each in a process of its own, in interleaved rounds."""

import contextlib
import importlib
import logging
import multiprocessing
import statistics
import tempfile
import time
import warnings
from collections.abc import Sequence
from concurrent.futures import Executor, ProcessPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path

import torch

from bench import measure, workloads
from bench.engines import ENGINES, PEERS, Call, Live, turn_off_telemetry
from bench.machine import Work


@dataclass
class Entry:
    """How one engine did."""

    compile_seconds: float  # From the model to its first result.
    error: float
    megabytes: float | None = None  # Only a saved model's can be told from its compiler's.
    milliseconds: list[float] = field(default_factory=list)  # One for each round.

    @property
    def median(self) -> float:
        return statistics.median(self.milliseconds)


@dataclass
class Contest:
    name: str
    work: Work
    entries: dict[str, Entry] = field(default_factory=dict)
    failures: dict[str, str] = field(default_factory=dict)

    @property
    def fastest_peer(self) -> str | None:
        peers = [engine for engine in self.entries if engine in PEERS]
        return min(peers, key=lambda engine: self.entries[engine].median, default=None)

    def ratios(self, engine: str, other: str) -> list[float]:
        """In each round, the time of `engine` over that of `other`."""
        times = (self.entries[name].milliseconds for name in (engine, other))
        return [ours / theirs for ours, theirs in zip(*times, strict=True)]


def hold(name: str, engines: Sequence[str], rounds: int) -> Contest:
    """An engine that fails, or misses eager's result, is listed as a failure and not timed."""
    with tempfile.TemporaryDirectory() as root, contextlib.ExitStack() as stack:
        example = Path(root, "example.pt")
        with _new_process() as process:
            contest = Contest(name, process.submit(_save_example, name, example).result())
        processes: dict[str, Executor] = {}
        for engine in engines:
            process = stack.enter_context(_new_process())
            try:
                entry = _enter(engine, name, example, process)
            except Exception as error:
                contest.failures[engine] = f"{type(error).__name__}: {error}".splitlines()[0]
                continue
            if entry.error <= measure.TOLERANCE:
                contest.entries[engine], processes[engine] = entry, process
            else:
                contest.failures[engine] = f"its error is {entry.error:.1e}"
        turns = list(processes)
        for _ in range(rounds):
            for engine in turns:
                entry = contest.entries[engine]
                milliseconds, entry.megabytes = processes[engine].submit(_time).result()
                entry.milliseconds.append(milliseconds)
            turns.reverse()
    return contest


def _enter(engine: str, name: str, example: Path, process: Executor) -> Entry:
    folder = example.with_name(engine)
    folder.mkdir()
    seconds = 0.0
    if not isinstance(ENGINES[engine], Live):
        with _new_process() as builder:
            seconds = builder.submit(_build, engine, name, folder).result()
    entry = process.submit(_start, engine, name, example, folder).result()
    entry.compile_seconds += seconds
    return entry


def _new_process() -> Executor:
    return ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), _set_up)


# What follows runs in those processes.

_call: Call
_idle_megabytes: float | None = None


def _set_up() -> None:
    turn_off_telemetry()
    torch.set_num_threads(measure.THREADS)
    torch.set_grad_enabled(False)
    # The libraries' notices would break up the tables.
    logging.disable(logging.WARNING)
    warnings.simplefilter("ignore")


def _save_example(name: str, path: Path) -> Work:
    model, inputs = workloads.load(name)
    torch.save((inputs, model(*inputs)), path)
    return Work.of(model, inputs)


def _build(engine: str, name: str, folder: Path) -> float:
    model, inputs = workloads.load(name)
    began = time.perf_counter()
    ENGINES[engine].build(model, inputs, folder)
    return time.perf_counter() - began


def _start(engine: str, name: str, example: Path, folder: Path) -> Entry:
    global _call, _idle_megabytes
    inputs, expected = torch.load(example)
    chosen = ENGINES[engine]
    if isinstance(chosen, Live):
        model, _ = workloads.load(name)
        began = time.perf_counter()
        _call = chosen.start(model, inputs, folder)
    else:
        importlib.import_module(chosen.library)
        _idle_megabytes = measure.reset_peak_megabytes()
        began = time.perf_counter()
        _call = chosen.load(inputs, folder)
    result = _call()
    seconds = time.perf_counter() - began
    entry = Entry(seconds, measure.relative_error(torch.as_tensor(result), expected))
    del result
    measure.reset_peak_megabytes()
    return entry


def _time() -> tuple[float, float | None]:
    milliseconds = measure.median_ms(_call)
    if _idle_megabytes is None:
        return milliseconds, None
    return milliseconds, measure.peak_megabytes() - _idle_megabytes
