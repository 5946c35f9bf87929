"""Times `torch.compile(backend="lowering")` beside eager and Inductor, in each kind of work.

Each engine has a process of its own, with empty caches. The processes take turns in each round.
"""

import argparse
import contextlib
import ctypes
import gc
import multiprocessing
import os
import statistics
import sys
import tempfile
import time
import warnings
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from typing import Any

import torch

from bench import workloads
from bench.measure import THREADS, TOLERANCE, extra_megabytes, median_ms, rms_error

MODELS = ("resnet50", "mobilenet_v2", "unet", "minilm", "distilgpt2")
WORK = ("training", "bfloat16", "autocast", "float32")
OURS = "lowering"
ENGINES = ("eager", "inductor", OURS)
_EXACT = "exact"  # Eager in float64, which leaves autocast nothing to do.
_STEPS_FOR_MEMORY = 3
# One rounding that flips a ReLU can make most of a gradient's error, so several inputs count.
_SHIFTS = 7
_SLOW_SECONDS = 2  # A step that takes longer is timed once in each round.
_ERROR_RATIO = 3  # The most that our error may be over that of eager, or else of Inductor.

_step: Callable[..., list[torch.Tensor]]  # The work of this process.


def _make_step(name: str, work: str, engine: str, batch: int) -> Callable[..., Any]:
    """The step returns the output, and in training the gradients. It may first shift the inputs."""
    model, inputs = workloads.load(f"{name}-bf16" if work == "bfloat16" else name)
    inputs = tuple(torch.cat([x.roll(i, -1) for i in range(batch)]) for x in inputs)
    if engine == _EXACT:
        model, engine = model.double(), "eager"
        inputs = tuple(x.double() if x.is_floating_point() else x for x in inputs)
    call = model if engine == "eager" else torch.compile(model, backend=engine, dynamic=False)

    def step(shift: int = 0) -> list[torch.Tensor]:
        for x in inputs if shift else ():
            x.copy_(x.roll(shift, -1))
        return train() if work == "training" else infer()

    @torch.no_grad()
    def infer() -> list[torch.Tensor]:
        with torch.autocast("cpu", enabled=work == "autocast"):
            return [call(*inputs)]

    def train() -> list[torch.Tensor]:
        call(*inputs).square().mean().backward()
        gradients = [weight.grad for weight in weights if weight.grad is not None]
        model.zero_grad()
        return gradients

    weights = list(model.train().requires_grad_().parameters()) if work == "training" else []
    return step


def _start(name: str, work: str, engine: str, batch: int, folder: str) -> tuple[float, Any]:
    """The seconds that the first step takes, and a sample of its results."""
    global _step
    os.environ.update(TORCHINDUCTOR_CACHE_DIR=folder, LOWERING_CACHE_DIR=folder)
    torch.set_num_threads(THREADS)
    warnings.filterwarnings("error", "lowering: ")
    from torch._inductor import config

    config.freezing = work != "training"
    _step = _make_step(name, work, engine, batch)
    torch.manual_seed(1)
    start = time.perf_counter()
    samples = [_sample(_step())]
    seconds = time.perf_counter() - start
    samples += [_sample(_step(1)) for _ in range(_SHIFTS)]
    return seconds, torch.cat(samples).numpy()


def _sample(results: list[torch.Tensor]) -> torch.Tensor:
    return torch.cat([x.flatten()[::97].float() for x in results])


def _measure_memory() -> float:
    """What some steps need beyond the weights and the code, with all that allocators keep."""
    gc.collect()
    ctypes.CDLL(None).malloc_trim(0)
    if runtime := sys.modules.get("lowering._runtime"):
        runtime.empty_cache()
    return extra_megabytes(lambda: [len(_step()) for _ in range(_STEPS_FOR_MEMORY)])


def _measure_time() -> float:
    start = time.perf_counter()
    _step()
    seconds = time.perf_counter() - start
    return seconds * 1e3 if seconds > _SLOW_SECONDS else median_ms(_step)


@dataclass
class Figures:
    first_seconds: float
    error: float
    megabytes: float
    times: list[float]


def _hold(name: str, work: str, engines: Sequence[str], batch: int, rounds: int) -> Any:
    spawn, figures = multiprocessing.get_context("spawn"), {}
    with contextlib.ExitStack() as stack:
        workers = {x: stack.enter_context(ProcessPoolExecutor(1, spawn)) for x in engines}
        with ProcessPoolExecutor(1, spawn) as worker:
            exact = torch.from_numpy(
                worker.submit(_start, name, work, _EXACT, batch, "").result()[1]
            )
        for engine, worker in workers.items():
            folder = stack.enter_context(tempfile.TemporaryDirectory())
            seconds, sample = worker.submit(_start, name, work, engine, batch, folder).result()
            memory = worker.submit(_measure_memory).result() if work == "training" else 0
            figures[engine] = Figures(
                seconds, rms_error(torch.from_numpy(sample), exact), memory, []
            )
        for _ in range(rounds):
            for engine, worker in workers.items():
                figures[engine].times.append(worker.submit(_measure_time).result())
    return figures


def _ratios(figures: dict[str, Figures], work: str) -> dict[str, float]:
    """Ours over the faster peer's time, and over Inductor's other costs."""
    ours, inductor = figures.get(OURS), figures.get("inductor")
    peers = [x.times for engine, x in figures.items() if engine != OURS]
    if not (ours and peers):
        return {}
    best = min(peers, key=statistics.median)
    ratios = {"time": statistics.median(a / b for a, b in zip(ours.times, best, strict=True))}
    if inductor:
        ratios["first step"] = ours.first_seconds / inductor.first_seconds
    if inductor and work == "training":
        ratios["memory"] = ours.megabytes / inductor.megabytes
    return ratios


def _describe(figures: dict[str, Figures], work: str) -> str:
    return " | ".join(
        f"{engine} {statistics.median(x.times):.1f} ms, first {x.first_seconds:.0f} s"
        + f", {x.megabytes:.0f} MB" * (work == "training")
        + f", error {x.error:.1e}"
        for engine, x in figures.items()
    )


def _is_right(figures: dict[str, Figures]) -> bool:
    peer = figures.get("eager") or figures.get("inductor")
    if not (peer and OURS in figures):
        return True
    return figures[OURS].error <= max(TOLERANCE, _ERROR_RATIO * peer.error)


def main(arguments: Sequence[str]) -> int:
    parser = argparse.ArgumentParser(prog="./dev bench --torch-compile", description=__doc__)
    listed = {"type": lambda text: text.split(",")}
    parser.add_argument("names", nargs="*", default=MODELS, help=f"default: {' '.join(MODELS)}")
    parser.add_argument("--work", default=WORK, help=f"some of {','.join(WORK)}", **listed)
    parser.add_argument("--engines", default=ENGINES, help=f"of {','.join(ENGINES)}", **listed)
    parser.add_argument("--batch", type=int, default=1)
    parser.add_argument("--rounds", type=int, default=5)
    given = parser.parse_args(arguments)
    if unknown := {*given.work, *given.engines} - {*WORK, *ENGINES}:
        parser.error(f"unknown work or engine: {', '.join(sorted(unknown))}")
    os.environ.update(HF_HUB_DISABLE_PROGRESS_BARS="1", TRANSFORMERS_VERBOSITY="error")
    wrong = []
    for work in given.work:
        columns: dict[str, list[float]] = {}
        for name in given.names:
            figures = _hold(name, work, given.engines, given.batch, given.rounds)
            wrong += [] if _is_right(figures) else [f"{work} {name}"]
            ratios = _ratios(figures, work)
            for title, ratio in ratios.items():
                columns.setdefault(title, []).append(ratio)
            shown = ", ".join(f"{title} {ratio:.2f}" for title, ratio in ratios.items())
            print(f"{work} {name}: {shown}\n  {_describe(figures, work)}", flush=True)
        for title, column in columns.items():
            mean = statistics.geometric_mean(column)
            print(f"{work}, {title}: mean {mean:.2f}, highest {max(column):.2f}", flush=True)
    for failure in wrong:
        print(f"our results are wrong: {failure}", file=sys.stderr)
    return int(bool(wrong))
