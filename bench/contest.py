"""Runs one workload on several engines, each in a process of its own, in interleaved rounds."""

import contextlib
import functools
import importlib
import logging
import math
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
from bench.engines import PEERS, Call, Inputs, Live, Saved, engines_for, turn_off_telemetry
from bench.machine import Work

_ERROR_OF_ZEROS = 1.0
# Rounding to few bits is chaotic, so the errors of fewer numbers than this compare by luck.
_LEAST_COMPARED = 1000
# The errors of one result move together, by up to a third from one input to the next.
_LEAST_INPUTS = 12


@dataclass
class Entry:
    """How one engine did."""

    compile_seconds: float  # From the model to its first result.
    error: float
    remark: str = ""
    megabytes: float | None = None  # Only a saved model's can be told from its compiler's.
    milliseconds: list[float] = field(default_factory=list)  # One for each round.

    @property
    def median(self) -> float:
        return statistics.median(self.milliseconds)


@dataclass
class Contest:
    name: str
    work: Work
    # In low precision, that of eager. All errors are then RMS errors against the float32 model.
    eager_error: float | None = None
    entries: dict[str, Entry] = field(default_factory=dict)
    failures: dict[str, str] = field(default_factory=dict)

    @property
    def fastest_peer(self) -> str | None:
        peers = [engine for engine in self.entries if engine in PEERS]
        return min(peers, key=lambda engine: self.entries[engine].median, default=None)

    def most_error(self, engine: str) -> float:
        if self.eager_error is None:
            return measure.TOLERANCE
        if engine in PEERS:  # It quantizes in its own way, so only garbage is left out.
            return max(_ERROR_OF_ZEROS, 2 * self.eager_error)
        return measure.ERROR_RATIO * self.eager_error

    def ratios(self, engine: str, other: str) -> list[float]:
        """In each round, the time of `engine` over that of `other`."""
        times = (self.entries[name].milliseconds for name in (engine, other))
        return [ours / theirs for ours, theirs in zip(*times, strict=True)]


def hold(name: str, engines: Sequence[str], rounds: int) -> Contest:
    """An engine that fails, or misses eager's result, is listed as a failure and not timed."""
    with tempfile.TemporaryDirectory() as root, contextlib.ExitStack() as stack:
        example = Path(root, "example.pt")
        with _new_process() as process:
            contest = process.submit(_set_contest, name, example).result()
        processes: dict[str, Executor] = {}
        for engine in engines:
            process = stack.enter_context(_new_process())
            try:
                entry = _enter(engine, name, example, process)
            except Exception as error:
                contest.failures[engine] = f"{type(error).__name__}: {error}".splitlines()[0]
                continue
            if entry.error <= contest.most_error(engine):
                contest.entries[engine], processes[engine] = entry, process
            else:
                contest.failures[engine] = (
                    f"its error is {entry.error:.2e}, above {contest.most_error(engine):.2e}"
                )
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
    if not isinstance(_choose(engine, name)[0], Live):
        with _new_process() as builder:
            seconds = builder.submit(_build, engine, name, folder).result()
    entry = process.submit(_start, engine, name, example, folder).result()
    entry.compile_seconds += seconds
    return entry


def _choose(engine: str, name: str) -> tuple[Live | Saved, str]:
    """The engine as it is set up for this workload, and the workload that it starts from."""
    original, precision = workloads.split(name)
    chosen = engines_for(precision)[engine]
    return chosen, original if isinstance(chosen, Saved) and chosen.takes_float32 else name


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


def _set_contest(name: str, path: Path) -> Contest:
    """Saves the inputs of the workload and of its float32 form, and the result of that form."""
    original, precision = workloads.split(name)
    model, inputs = workloads.load(original)
    examples, expected = {original: inputs}, model(*inputs)
    contest = Contest(name, Work.of(model, inputs))
    if precision:
        count = max(math.ceil(_LEAST_COMPARED / expected.numel()), _LEAST_INPUTS)
        expected = _sample(functools.partial(model, *inputs), inputs, count)
        model, inputs = workloads.load(name)
        examples[name] = inputs
        results = _sample(functools.partial(model, *inputs), inputs, count)
        contest.eager_error = measure.rms_error(results, expected)
        tensors = [*inputs, *_weights_of(model), results[0]]
        contest.work = contest.work.narrowed(precision, tensors)
    torch.save((examples, expected), path)
    return contest


def _weights_of(model: torch.nn.Module) -> list[torch.Tensor]:
    weights = dict(model.named_parameters()) | dict(model.named_buffers())
    if not isinstance(model, torch.fx.GraphModule):
        return list(weights.values())
    # PT2E leaves the float weights in place, unread.
    read = {node.target for node in model.graph.nodes if node.op == "get_attr" and node.users}
    return [weight for name, weight in weights.items() if name in read]


def _sample(call: Call, inputs: Inputs, count: int) -> torch.Tensor:
    """The results for the example and for shifts of it, which fit the same calibration."""
    example, first = inputs[0].clone(), torch.as_tensor(call())
    # Made at once, since many small results would pin the heap and count as the engine's memory.
    results = first.expand(count, *first.shape).clone()
    for shift in range(1, count):
        inputs[0].copy_(example.roll(shift))
        results[shift] = torch.as_tensor(call())
    inputs[0].copy_(example)
    return results


def _build(engine: str, name: str, folder: Path) -> float:
    chosen, source = _choose(engine, name)
    model, inputs = workloads.load(source)
    began = time.perf_counter()
    chosen.build(model, inputs, folder)
    return time.perf_counter() - began


def _start(engine: str, name: str, example: Path, folder: Path) -> Entry:
    global _call, _idle_megabytes
    chosen, source = _choose(engine, name)
    examples, expected = torch.load(example)
    inputs, remark = examples[source], ""
    if isinstance(chosen, Live):
        model, _ = workloads.load(name)
        began = time.perf_counter()
        _call = chosen.start(model, inputs, folder)
    else:
        importlib.import_module(chosen.library)
        remark = chosen.remark()
        _idle_megabytes = measure.reset_peak_megabytes()
        began = time.perf_counter()
        _call = chosen.load(inputs, folder)
    result = _call()
    seconds = time.perf_counter() - began
    if workloads.split(name)[1]:
        error = measure.rms_error(_sample(_call, inputs, len(expected)), expected)
    else:
        error = measure.relative_error(torch.as_tensor(result), expected)
    entry = Entry(seconds, error, remark)
    del result
    measure.reset_peak_megabytes()
    return entry


def _time() -> tuple[float, float | None]:
    milliseconds = measure.median_ms(_call)
    if _idle_megabytes is None:
        return milliseconds, None
    return milliseconds, measure.peak_megabytes() - _idle_megabytes
