"""`lowering.check_backend`: chooses the cases that a back end claims, and tries each."""

import logging
import os
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import torch

from lowering.backends import uses
from lowering.backends.interface import BackendCore, Claim, Use
from lowering.backends.native import NativeBackend
from lowering.backends.registry import find_backend
from lowering.errors import ArgumentError, Error
from lowering.program.data import ProgramData
from lowering.tools.conformance import cases
from lowering.tools.conformance.cases import Case
from lowering.tools.conformance.report import Conformance, Outcome
from lowering.tools.conformance.samples import SAMPLES
from lowering.tools.conformance.trial import find_fault
from lowering.tools.verification.verifier import check_amount

_log = logging.getLogger(__name__)


def check_backend(
    target: str | BackendCore,
    samples: Iterable[ProgramData] = (),
    *,
    tolerance: float | None = None,
    only: Sequence[str] = (),
) -> Conformance:
    """Compares a back end's kernels with the bodies of its composites. See docs/conformance.md.

    Args:
        target: A `Backend` or its name.
        samples: Programs with example inputs, whose composites are tried too.
        tolerance: As for `verify`.
        only: Tries just the cases whose title holds one of these strings.

    Returns:
        A report that is true if every claim was tried and none differs. It prints what was found,
        and its `save(folder)` writes each failing case as a lit test.

    Example:
        >>> print(lowering.check_backend(lowering.Backend()))
        the target claims no composite
    """
    backend = find_backend(target)
    if tolerance is not None:
        check_amount("tolerance", tolerance)
    if not isinstance(only, tuple | list) or not all(isinstance(x, str) for x in only):
        raise ArgumentError(f"argument 'only': expected a list of strings, got {only!r}")
    outcomes, tried, declined = [], [], Counter[str]()
    for case in _cases(backend, samples, only):
        if taking := _claims_taking(backend, case):
            tried += taking
            outcomes.append(_try(backend, case, tolerance))
        elif any(claim.is_for(case.use.name) for claim in _claims(backend)):
            declined[case.use.name] += 1
    if only and not outcomes:
        raise ArgumentError(
            f"argument 'only': the target '{backend}' claims no case whose title holds "
            f"{' or '.join(map(repr, only))}; a title reads like 'aten.softmax.int: long rows, "
            "float32'"
        )
    untried = [] if only else [claim.name for claim in _claims(backend) if claim not in tried]
    return Conformance(target, tuple(outcomes), tuple(untried), dict(declined))


def replay(
    target: str | BackendCore, path: str | os.PathLike[str], *, tolerance: float | None = None
) -> Conformance:
    """Tries the one case in a test that `Conformance.save` wrote."""
    backend = find_backend(target)
    if tolerance is not None:
        check_amount("tolerance", tolerance)
    case = cases.of_test(Path(path))
    if not _claims_taking(backend, case):
        return Conformance(target, (), (case.use.name,), {})
    return Conformance(target, (_try(backend, case, tolerance),), (), {})


def _try(backend: BackendCore, case: Case, tolerance: float | None) -> Outcome:
    _log.info("trying %s", case.title)
    tolerance = case.tolerance if tolerance is None else tolerance
    return Outcome.of(case, find_fault(backend, case, tolerance), tolerance)


def _claims(backend: BackendCore) -> Sequence[Claim]:
    if isinstance(backend, NativeBackend) and backend.kernels:
        return backend.kernels
    return backend.claims


def _claims_taking(backend: BackendCore, case: Case) -> list[Claim]:
    """They see the case as the back end's rewrite leaves it."""
    if not _has_dtypes(backend, case.use):
        return []
    found = [case.use]
    if _rewrites(backend):
        try:
            rewritten = backend.apply_rewrite(case.program)
            found = [use for use, _ in cases.composites_of(rewritten, at_any_depth=False)]
        except Error:
            _log.info("the rewrite refuses %s", case.title)
    return [claim for use in found if (claim := uses.find_claim(_claims(backend), use))]


def _has_dtypes(backend: BackendCore, use: Use) -> bool:
    """Narrowing leaves the values of indices alone, and those of scales that came from float32."""
    needed = {x.dtype for x in use.operands} | {x.dtype for x in use.results} - {torch.float64}
    return backend.element_types is None or needed <= {torch.int64, *backend.element_types}


def _rewrites(backend: BackendCore) -> bool:
    """Whether it overrides `Backend.rewrite`, which is in a layer above this one."""
    return sum("rewrite" in vars(x) for x in (backend, *type(backend).__mro__)) > 1


def _cases(
    backend: BackendCore, given: Iterable[ProgramData], only: Sequence[str]
) -> Iterator[Case]:
    def is_asked_for(title: str) -> bool:
        return not only or any(part in title for part in only)

    for name, samples in SAMPLES.items():
        asked = [
            (sample, dtype)
            for sample in samples
            for dtype in sample.dtypes
            if is_asked_for(cases.title(name, sample.name, dtype))
            and (backend.takes_dynamic_shapes or not sample.is_dynamic)
        ]
        for version in sorted({sample.version for sample, _ in asked}):
            if _may_take(backend, name, version):
                yield from (cases.of_sample(name, *x) for x in asked if x[0].version == version)
    programs = [*backend.samples(), *given]
    for case in cases.of_programs(programs, backend.takes_dynamic_shapes):
        if is_asked_for(case.title):
            yield case


def _may_take(backend: BackendCore, name: str, version: int) -> bool:
    """Spares exporting every sample of a composite that the back end has nothing to do with."""
    for claim in _claims(backend):
        if claim.is_for(name) and (claim.versions is None or version in claim.versions):
            return True
    if not (_claims(backend) and _rewrites(backend)):
        return False
    plainest = next(sample for sample in SAMPLES[name] if sample.version == version)
    for case in (cases.of_sample(name, plainest, dtype) for dtype in plainest.dtypes):
        try:
            rewritten = backend.apply_rewrite(case.program)
        except Error:
            continue
        if name not in (composite.name for composite in rewritten.composites):
            return True
    return False
