"""`lowering.tune`: its arguments, its progress bar and its result."""

import contextlib
import hashlib
import math
import os
import time
from collections.abc import Iterable, Mapping, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from tqdm import tqdm

from lowering.errors import ArgumentError, Error
from lowering.machine import kernel_cache
from lowering.machine.schedules import Schedules, as_schedules
from lowering.pipeline.options import Options
from lowering.pipeline.stages import Compilation
from lowering.program.preserve import DEFAULT_PRESERVE
from lowering.program.source import Source
from lowering.tools.tuning.progress import Progress
from lowering.tools.tuning.search import Search
from lowering.tools.tuning.trials import Subject


@dataclass(frozen=True)
class Tuning:
    schedules: Schedules  # For `lowering.compile`.
    speedup: float  # Of a whole call, over the schedules that `tune` was given. At least 1.
    candidates: int  # How many this search tried.

    def __str__(self) -> str:
        return (
            f"{self.speedup:.2f} times as fast, with {len(self.schedules)} schedules; "
            f"{self.candidates} candidates tried"
        )


@dataclass(frozen=True)
class Plan:
    """How a search may spend its time, and where it keeps what it finds."""

    seconds: float
    path: str | os.PathLike[str] | None
    executor: Executor | None
    jobs: int
    shows_progress: bool

    def __post_init__(self) -> None:
        if type(self.seconds) not in (int, float) or not 0 < self.seconds < math.inf:
            raise ArgumentError(f"seconds: expected a positive number, got {self.seconds!r}")
        if not isinstance(self.path, str | os.PathLike | None):
            raise ArgumentError(f"path: expected a file's path, got {type(self.path).__name__}")
        if type(self.jobs) is not int or self.jobs < 1:
            raise ArgumentError(f"jobs: expected a positive integer, got {self.jobs!r}")
        if not (self.executor is None or isinstance(self.executor, Executor)):
            raise ArgumentError(
                f"executor: expected a concurrent.futures.Executor, such as a dask client's "
                f"get_executor(), got {type(self.executor).__name__}"
            )


def tune(
    model: Any,
    args: Sequence[Any] | None = None,
    kwargs: Mapping[str, Any] | None = None,
    *,
    dynamic_shapes: Any = None,
    preserve: Iterable[Any] = DEFAULT_PRESERVE,
    threads: int | None = None,
    schedules: Schedules | str | os.PathLike[str] | None = None,
    seconds: float = 60,
    path: str | os.PathLike[str] | None = None,
    executor: Executor | None = None,
    jobs: int = 1,
    progress: bool = True,
) -> Tuning:
    """Searches for schedules that make the example call faster. See docs/schedules.md.

    Args:
        model: As for `compile`, like the arguments up to `schedules`. A `Program` has its example.
        seconds: About how long to search.
        path: The file that gets the findings after each round, and that a later search resumes
            from. By default they go to the cache.
        executor: A `concurrent.futures.Executor` to run the trials. Its workers' CPU is the target.
        jobs: How many trials the executor runs at a time.
        progress: Whether to show a progress bar.

    Returns:
        The `schedules`, their `speedup` over those given, and the number of `candidates` tried.

    Example:
        >>> fast = lowering.compile(program, schedules=lowering.tune(program, seconds=5).schedules)
    """
    plan = Plan(seconds, path, executor, jobs, progress)
    options = Options(preserve, threads=threads, schedules=as_schedules(schedules))
    compilation = Compilation(Source(model, args, kwargs, dynamic_shapes), options)
    program = compilation.program()
    inputs: Sequence[torch.Tensor] | None = program.example_inputs
    if args is not None or kwargs is not None:
        inputs = program.signature.flatten(args or (), kwargs)
    if inputs is None:
        raise ArgumentError("the program has no example to run: give tune its args")
    return run_search(compilation, inputs, plan)


def run_search(compilation: Compilation, inputs: Sequence[torch.Tensor], plan: Plan) -> Tuning:
    program, options = compilation.program(), compilation.options
    weights = list((program.weights | compilation.held_weights()).values())
    subject = Subject.of(
        compilation.text("kernels"), compilation.signature, weights, inputs, options.threads
    )
    progress = _resume(subject, plan)
    start = time.monotonic()
    layout = "tuning {bar} {n:.0f}/{total:.0f} s{postfix}"
    with tqdm(total=plan.seconds, bar_format=layout, disable=not plan.shows_progress) as bar:
        search = Search(
            subject, options.schedules or Schedules(), progress, plan.executor, plan.jobs
        )
        while search.step(start + plan.seconds):
            bar.n = min(time.monotonic() - start, plan.seconds)
            bar.set_postfix_str(
                f"{search.candidates} candidates, {len(progress.found)} kernels faster"
            )
        ratio = search.finish()
    return Tuning(search.schedules, 1 / ratio, search.candidates)


def _resume(subject: Subject, plan: Plan) -> Progress:
    if plan.path is not None:
        return Progress.resume(Path(plan.path))
    if not kernel_cache.limit_bytes():
        return Progress(None)
    identity = repr((subject.fused, [data.shape for data in subject.inputs], subject.threads))
    folder = kernel_cache.root() / kernel_cache.SEARCHES
    path = folder / f"{hashlib.sha256(identity.encode()).hexdigest()[:32]}.json"
    progress = Progress(path)
    with contextlib.suppress(Error, OSError):
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        progress = Progress.resume(path)
    progress.is_in_cache = True
    return progress
