"""A case is one use of a composite as a program of its own, with the calls to try it on."""

import functools
import warnings
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor

from lowering.backends import uses
from lowering.backends.interface import Use
from lowering.calling.frameworks import dtype_name
from lowering.errors import ArgumentError, CheckError, FormatError
from lowering.pipeline.options import Options
from lowering.pipeline.stages import Compilation
from lowering.program.data import ProgramData
from lowering.program.preserve import DEFAULT_PRESERVE, DefaultName
from lowering.program.source import Source
from lowering.rewrites import programs
from lowering.stablehlo import blocks, kinds, printing
from lowering.tools.conformance.samples import values
from lowering.tools.conformance.samples.sample import Sample
from lowering.tools.extraction.extractor import Choice, cut_piece
from lowering.tools.verification.evaluator import evaluate
from lowering.tools.verification.interpreter import NotInterpreted
from lowering.tools.verification.lit_tests import read_test
from lowering.tools.verification.programs import example_of, reference_results
from lowering.tools.verification.verifier import INTERPRETER_SECONDS


class Call(NamedTuple):
    kind: str  # Words to follow "on", such as "large inputs".
    inputs: Sequence[Tensor]
    expected: Sequence[Tensor]


@dataclass(frozen=True)
class Case:
    name: str  # The rule that a built-in sample is for. Empty for one of the user's.
    title: str
    use: Use
    program: ProgramData
    calls: Callable[[], Iterable[Call]]
    tolerance: float | None = None


def title(composite: str, name: str, dtype: torch.dtype) -> str:
    return f"{composite}: {name}, {dtype_name(dtype)}"


def describe(use: Use) -> str:
    def sizes(shape: Sequence[int | None]) -> str:
        return ", ".join("?" if size is None else str(size) for size in shape)

    operands = (f"{dtype_name(x.dtype)}[{sizes(x.shape)}]" for x in use.operands)
    settings = (f"{key}={value!r}" for key, value in use.attributes.items())
    return f"{use.name}({', '.join([*operands, *settings])})"


@functools.cache
def of_sample(composite: str, sample: Sample, dtype: torch.dtype) -> Case:
    """It holds no tensor, so it is cheap to keep for the next back end."""

    def model(operands: list[Tensor]) -> Any:
        return sample.function(*operands)

    source = Source(model, (sample.example(dtype),), dynamic_shapes=sample.dynamic_shapes())
    extra = [DefaultName(composite)] if composite.startswith("aten.") else []
    exported = Compilation(source, Options([*DEFAULT_PRESERVE, *extra])).program()
    program = exported.replace(example_inputs=None)
    found = {(x.name, x.version): x for x, _ in composites_of(program, at_any_depth=False)}

    def expected(inputs: Sequence[Tensor]) -> Sequence[Tensor]:
        try:
            return evaluate(program, inputs)
        except NotInterpreted:
            # The interpreter would take minutes at these sizes.
            return _in_eager(sample.function, inputs, program)

    return Case(
        sample.name,
        title(composite, sample.name, dtype),
        found[composite, sample.version],
        program,
        lambda: (Call(kind, inputs, expected(inputs)) for kind, inputs in sample.calls(dtype)),
        0.0 if sample.is_exact else None,
    )


def _in_eager(
    function: Callable[..., Any], inputs: Sequence[Tensor], program: ProgramData
) -> list[Tensor]:
    """A body computes half precision in f32, and rounds once."""
    with warnings.catch_warnings(action="ignore"):  # Eager tells which library it falls back from.
        results = function(*(x.float() if x.dtype in values.HALVES else x for x in inputs))
    results = [results] if isinstance(results, Tensor) else results
    return [x.to(spec.dtype) for x, spec in zip(results, program.signature.results, strict=True)]


def of_programs(given: Iterable[Any], takes_dynamic_shapes: bool) -> Iterator[Case]:
    """Each distinct use, at the example's sizes, and also as it was exported if that is dynamic."""
    seen = set()
    for exported in given:
        if not isinstance(exported, ProgramData):
            raise ArgumentError(f"a sample must be a Program, got {type(exported).__name__}")
        forms = [programs.specialize(exported, example_of(exported))]
        forms += [exported] if takes_dynamic_shapes and exported.signature.ranges else []
        for program in forms:
            for use, occurrence in composites_of(program, at_any_depth=True):
                if repr(use) not in seen:
                    seen.add(repr(use))
                    yield _of_use(program, use, occurrence)


def _of_use(whole: ProgramData, use: Use, occurrence: int) -> Case:
    choice = Choice(composite=use.name, occurrence=occurrence)
    program = cut_piece(whole, choice, record=False)

    def calls() -> Iterator[Call]:
        # Recording compiles the model, so it waits until the case is known to be claimed.
        for kind, inputs in _varied(example_of(cut_piece(whole, choice, record=True))):
            try:
                yield Call(kind, inputs, reference_results(program, inputs, INTERPRETER_SECONDS))
            except CheckError:
                continue

    return Case("", describe(use), use, program, calls)


def _varied(example: Sequence[Tensor]) -> Iterator[tuple[str, list[Tensor]]]:
    """Integers and masks keep the example's values, since others may be out of range."""
    generator = torch.Generator().manual_seed(0)
    yield "the example's inputs", list(example)
    for kind, change in values.COMMON.items():
        drawn = (change(values.normal(x.shape, generator)) for x in example)
        pairs = zip(drawn, example, strict=True)
        yield kind, [new.to(old.dtype) if old.is_floating_point() else old for new, old in pairs]


def of_test(path: Path) -> Case:
    program, expected = read_test(path)
    if not (found := composites_of(program, at_any_depth=False)):
        raise FormatError(f"{path} has no composite to try; run it with `lowering verify`")
    call = Call("the stored inputs", example_of(program), expected)
    return Case("", describe(found[0][0]), found[0][0], program, lambda: [call])


def composites_of(program: ProgramData, at_any_depth: bool) -> list[tuple[Use, int]]:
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
                    visit(functions[blocks.callee(op)], can_cut and at_any_depth)

        visit(functions["main"], is_outside=True)
    return [(use, place) for use, place in found if place is not None]
