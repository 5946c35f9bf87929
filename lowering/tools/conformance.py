"""`lowering.check_backend`: compares a back end's kernels with the composites' bodies."""

import itertools
import logging
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import torch

from lowering.backends import uses
from lowering.backends.interface import BackendCore, Claim, Use
from lowering.backends.native import NativeBackend
from lowering.backends.registry import find_backend
from lowering.calling.frameworks import dtype_name
from lowering.errors import ArgumentError, CheckError, Error
from lowering.pipeline.driver import compile
from lowering.program.data import ProgramData
from lowering.rewrites import programs
from lowering.stablehlo import blocks, kinds, printing
from lowering.tools.conformance_samples import default_samples
from lowering.tools.extraction.extractor import Choice, cut_out
from lowering.tools.verification import programs as reference
from lowering.tools.verification.verifier import INTERPRETER_SECONDS, check_amount

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Conformance:
    """True if every claim was tried, and no kernel differs from a body."""

    passed: dict[str, int]  # How many distinct uses of each composite.
    failures: tuple[str, ...]

    def __bool__(self) -> bool:
        return not self.failures

    def __str__(self) -> str:
        lines = [f"{name}: {count} uses match their bodies" for name, count in self.passed.items()]
        return "\n".join([*lines, *self.failures]) or "the target claims no composite"


def check_backend(
    target: str | BackendCore,
    samples: Iterable[ProgramData] = (),
    *,
    tolerance: float | None = None,
) -> Conformance:
    """Compares a back end's kernels with the bodies of its composites. See docs/backends.md.

    Args:
        target: A `Backend` or its name.
        samples: Programs with example inputs, whose composites are tried too.
        tolerance: As for `verify`.

    Returns:
        A report that is true if every claim was tried and none differs. It prints what was found.

    Example:
        >>> print(lowering.check_backend(lowering.Backend()))
        the target claims no composite
    """
    backend = find_backend(target)
    if tolerance is not None:
        check_amount("tolerance", tolerance)
    claims = backend.claims
    if isinstance(backend, NativeBackend) and backend.kernels:
        claims = backend.kernels
    wanted = default_samples(lambda name: any(claim.is_for(name) for claim in claims))
    passed: Counter[str] = Counter()
    failures, seen, tried = [], set(), []
    for program in map(_static, itertools.chain(wanted, backend.samples(), samples)):
        for use, occurrence in _composites(program):
            if repr(use) in seen or not (claim := uses.find_claim(claims, use)):
                continue
            seen.add(repr(use))
            tried.append(claim)
            _log.info("trying %s", _describe(use))
            if problem := _try(backend, program, use.name, occurrence, tolerance):
                failures.append(f"{_describe(use)} {problem}")
            else:
                passed[use.name] += 1
    failures += [_untried(claim) for claim in claims if claim not in tried]
    return Conformance(dict(passed), tuple(failures))


def _static(program: Any) -> ProgramData:
    if not isinstance(program, ProgramData):
        raise ArgumentError(f"a sample must be a Program, got {type(program).__name__}")
    return programs.specialize(program, reference.example_of(program))


def _composites(program: ProgramData) -> list[tuple[Use, int]]:
    """Each with its place among those of its name, as `extract` counts. It cannot cut one out of
    a loop or a branch, so those are left out."""
    found, counts = [], Counter[str]()
    with programs.parsed(program.checked_text) as module:
        functions = blocks.functions_of(module)

        def visit(function: Any, is_outside: bool) -> None:
            for op in printing.operations(function):
                if op.name == kinds.COMPOSITE:
                    use = uses.use_of(op)
                    can_cut = is_outside and op.parent.name == "func.func"
                    found.append((use, counts[use.name] if can_cut else None))
                    counts[use.name] += 1
                    visit(functions[blocks.callee(op)], can_cut)

        visit(functions["main"], is_outside=True)
    return [(use, place) for use, place in found if place is not None]


def _try(
    backend: BackendCore, program: ProgramData, name: str, occurrence: int, tolerance: float | None
) -> str | None:
    try:
        subprogram = cut_out(program, Choice(composite=name, occurrence=occurrence), record=True)
        run = compile(subprogram, target=backend).run_from_cpu
        for kind, inputs in _inputs(reference.example_of(subprogram)):
            try:
                expected = reference.reference_results(subprogram, inputs, INTERPRETER_SECONDS)
            except CheckError:
                continue
            given = [x.clone() for x in inputs]
            results = run(given)
            if not all(map(_has_same_bits, given, inputs)):
                return f"writes to an operand on {kind}; a kernel may only read those"
            if wrong := reference.differences(subprogram, results, expected, tolerance):
                result, difference = next(iter(wrong.items()))
                return f"differs from its body on {kind}: {result} {difference.text}"
    except Error as error:
        return f"fails: {error}"
    except Exception as error:  # The back end's own code may raise anything.
        return f"fails: {type(error).__name__}: {error}"
    return None


def _has_same_bits(a: torch.Tensor, b: torch.Tensor) -> bool:
    return torch.equal(a.flatten().view(torch.uint8), b.flatten().view(torch.uint8))


def _with_outlier(x: torch.Tensor) -> torch.Tensor:
    """Its exponential overflows in float32."""
    x.view(-1)[:1] = 100
    return x


def _inputs(example: Sequence[torch.Tensor]) -> Iterator[tuple[str, list[torch.Tensor]]]:
    """Integers and masks keep the example's values, since others may be out of range."""
    generator = torch.Generator().manual_seed(0)
    yield "the example's inputs", list(example)
    changes: dict[str, Callable[[torch.Tensor], torch.Tensor]] = {
        "normal inputs": lambda x: x,
        "large inputs": lambda x: x * 10,
        "inputs with an outlier": _with_outlier,
        "small inputs": lambda x: x / 100,
        "inputs with ties and zeros": torch.round,
        "zeros": torch.zeros_like,
    }
    for kind, change in changes.items():
        drawn = (change(torch.randn(x.shape, generator=generator)) for x in example)
        pairs = zip(drawn, example, strict=True)
        yield kind, [new.to(old.dtype) if old.is_floating_point() else old for new, old in pairs]


def _describe(use: Use) -> str:
    operands = (f"{dtype_name(x.dtype)}{list(x.shape)}" for x in use.operands)
    settings = (f"{key}={value!r}" for key, value in use.attributes.items())
    return f"{use.name}({', '.join([*operands, *settings])})"


def _untried(claim: Claim) -> str:
    return (
        f"{claim.name} is untried: no sample has a composite that the claim takes, outside loops "
        "and branches; add one to samples(), with lowering.Preserve(op, body=...) if it is a "
        "custom call"
    )
