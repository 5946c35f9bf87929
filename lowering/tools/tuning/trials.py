"""The work that an executor gets: build some schedules, check them, and time them.

A trial runs the whole program, so each kernel meets its real inputs and the cache as its neighbours
left it. The profile times kernels apart, so one build tries a candidate for many kernels at once.
"""

import dataclasses
import statistics
import time
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import torch

from lowering.calling.signature import Signature
from lowering.calling.structure import flat
from lowering.codegen import steps
from lowering.errors import Error, UnsupportedError
from lowering.execution import profiling
from lowering.execution.library import Library, Main
from lowering.machine.manifest import Kernel
from lowering.machine.schedules import Schedules

_TOLERANCES = {torch.float16: 1e-2, torch.bfloat16: 5e-2, torch.float64: 1e-9}
_TOLERANCE = 1e-4
_LEAST_SECONDS_TIMED = 0.01  # For each round. A short program runs more often.


@dataclass(frozen=True)
class Data:
    """A tensor that pickles as plain bytes. PyTorch's own would move it to shared memory."""

    content: bytearray
    dtype: torch.dtype
    shape: tuple[int, ...]

    @classmethod
    def of(cls, tensor: torch.Tensor) -> "Data":
        data = cls(bytearray(tensor.nbytes), tensor.dtype, tuple(tensor.shape))
        data.tensor().copy_(tensor.detach())
        return data

    def tensor(self) -> torch.Tensor:
        if not self.content:
            return torch.empty(self.shape, dtype=self.dtype)
        return torch.frombuffer(self.content, dtype=self.dtype).view(self.shape)


@dataclass(frozen=True)
class Subject:
    """All that another machine needs to build and run the program. It needs none of its classes."""

    fused: str  # The text of the `kernels` stage.
    signature: Signature
    weights: Sequence[Data]
    inputs: Sequence[Data]  # The state, then the inputs.
    threads: int | None

    @classmethod
    def of(
        cls,
        fused: str,
        signature: Signature,
        weights: Sequence[torch.Tensor],
        inputs: Sequence[torch.Tensor],
        threads: int | None,
    ) -> "Subject":
        bare = dataclasses.replace(
            signature,
            arguments={},
            defaults={},
            input_leaves=(),
            output_leaves=(),
            output_structure=flat(0),
        )
        count, data = len(weights) - len(signature.state), [*map(Data.of, (*weights, *inputs))]
        return cls(fused, bare, data[:count], data[count:], threads)


@dataclass(frozen=True)
class Change:
    """A candidate: new values for some fields of one kernel's schedule."""

    kernel: Kernel
    fields: Mapping[str, object]


@dataclass
class Comparison:
    """Times over the baseline's: of the whole call, and of each changed kernel by structure."""

    whole: float
    wins: float = 0.0  # The share of rounds in which the whole call was faster.
    ratios: dict[str, float] = field(default_factory=dict)
    kernels: dict[str, Kernel] = field(default_factory=dict)  # As built, with every field.


class _Runner:
    def __init__(self, subject: Subject, schedules: Schedules) -> None:
        build = steps.build(steps.lower("scheduled", subject.fused, None, schedules))
        self.manifest = build.manifest
        self.kernels = {k.structure: k for k in build.manifest.kernels if k.function == "main"}
        library = Library(build.library, build.manifest, subject.threads)
        constants = library.prepare([data.tensor() for data in subject.weights])
        self._main = Main(library, subject.signature, constants)
        self._inputs = [data.tensor() for data in subject.inputs]
        self.results = self._main(self._inputs)

    def time(self) -> tuple[float, dict[str, float]]:
        """The seconds of one call, and of each kernel. A part also counts for what it serves."""
        _, profile = profiling.record(self._main, self.manifest, self._inputs)
        structures = {kernel.name: kernel.structure for kernel in self.manifest.kernels}
        seconds: dict[str, float] = defaultdict(float)
        ahead, served = 0.0, ""
        for event in profile.events:
            own = (event.end - event.start) / 1e9
            structure = structures[event.site.kernel]
            seconds[structure] += own
            if event.site.kernel.startswith(("pack_", "inputs_")):
                ahead += own
            elif event.site.kernel.startswith("epilogue_"):
                seconds[served or structure] += own
            else:
                seconds[structure] += ahead
                ahead, served = 0.0, structure
        return profile.nanoseconds / 1e9, seconds


def survey(subject: Subject, schedules: Schedules) -> list[tuple[Kernel, float]]:
    """Each kernel that runs, with its share of the time, the hottest first."""
    runner = _Runner(subject, schedules)
    total, seconds = min((runner.time() for _ in range(3)), key=lambda timing: timing[0])
    shares = [(runner.kernels[structure], own / total) for structure, own in seconds.items()]
    return sorted(shares, key=lambda pair: -pair[1])


def compare(subject: Subject, old: Schedules, new: Schedules, rounds: int) -> Comparison:
    return _time_both(_Runner(subject, old), _Runner(subject, new), rounds)


def attempt(
    subject: Subject,
    schedules: Schedules,
    batches: Sequence[Sequence[Change]],
    rounds: int,
    seconds: float,
) -> list[Comparison]:
    """Compares each batch with `schedules`, until `seconds` have passed.

    A change that is illegal or alters the results has no ratio.
    """
    end = time.monotonic() + seconds
    baseline = _Runner(subject, schedules)
    targets = {change.kernel.target for batch in batches for change in batch}
    if foreign := {kernel.target for kernel in baseline.kernels.values()} - targets:
        raise UnsupportedError(
            f"a worker's CPU is '{foreign.pop()}' and the search is for '{targets.pop()}'; give "
            "tune an executor whose workers all have one kind of CPU"
        )

    def try_batch(batch: Sequence[Change]) -> Comparison:
        changed = schedules
        for change in batch:
            changed = changed.changed(change.kernel, **change.fields)
        runner = _build_checked(subject, changed, baseline)
        if runner:
            return _time_both(
                baseline, runner, rounds, [change.kernel.structure for change in batch]
            )
        found = Comparison(whole=float("inf"))
        for half in (batch[::2], batch[1::2]) if len(batch) > 1 else ():
            part = try_batch(half) if time.monotonic() < end else found
            found.ratios |= part.ratios
            found.kernels |= part.kernels
        return found

    comparisons: list[Comparison] = []
    for batch in batches:
        if comparisons and time.monotonic() > end:
            break
        comparisons.append(try_batch(batch))
    return comparisons


def _build_checked(subject: Subject, schedules: Schedules, baseline: _Runner) -> _Runner | None:
    try:
        runner = _Runner(subject, schedules)
    except (Error, MemoryError):
        return None
    return runner if all(map(_agrees, runner.results, baseline.results)) else None


def _agrees(actual: torch.Tensor, expected: torch.Tensor) -> bool:
    if actual.shape != expected.shape or not expected.numel():
        return actual.shape == expected.shape
    if not (expected.is_floating_point() or expected.is_complex()):
        return torch.equal(actual, expected)
    scale = expected.abs().nan_to_num(0, posinf=0).max().item()
    allowed = _TOLERANCES.get(expected.dtype, _TOLERANCE) * scale
    return torch.allclose(actual, expected, rtol=0, atol=allowed, equal_nan=True)


def _time_both(
    old: _Runner, new: _Runner, rounds: int, structures: Sequence[str] = ()
) -> Comparison:
    """Interleaved, so that drift falls on both alike. A ratio is the median of the pairs'."""
    pairs: list[dict[_Runner, tuple[float, dict[str, float]]]] = []
    end = time.monotonic() + rounds * _LEAST_SECONDS_TIMED
    while len(pairs) < rounds or time.monotonic() < end:
        turns = (new, old) if len(pairs) % 2 else (old, new)
        pairs.append({runner: runner.time() for runner in turns})
    wholes = [pair[new][0] / pair[old][0] for pair in pairs]
    found = Comparison(statistics.median(wholes), statistics.mean(ratio < 1 for ratio in wholes))
    for structure in structures:
        if all(structure in seconds for _, seconds in pairs[0].values()):
            found.ratios[structure] = statistics.median(
                pair[new][1][structure] / max(pair[old][1][structure], 1e-9) for pair in pairs
            )
            found.kernels[structure] = new.kernels[structure]
    return found
