"""Imports a model's graphs as one program, which chooses among them by the sizes of a call."""

import dataclasses
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from lowering.calling.signature import Signature
from lowering.capture.functional.layouts import find_channels_last
from lowering.capture.sizes import witnesses
from lowering.capture.sizes.variant import Explored, Variant, failing_with
from lowering.errors import Error, ExportError, UnsupportedError
from lowering.importer import joining
from lowering.importer.captured import Captured
from lowering.importer.convert import Converted, convert
from lowering.importer.joining import Joined
from lowering.importer.joining.part import Part, obstacle
from lowering.program.data import ProgramData
from lowering.support import local_paths


@dataclasses.dataclass(frozen=True)
class _Imported:
    parts: Sequence[Part]
    joined: Joined
    converted: Converted


def to_program(explored: Explored[Captured]) -> ProgramData:
    first, *others = sorted(explored.variants, key=lambda x: not _serves_example(x, explored))
    imported = _import_alone(first, explored)
    # Only a rule may notice that a size of 1 in the example broadcasts.
    if not _hold_for_example(imported.converted.conditions, explored) and explored.fix_example():
        first, others = explored.variants[-1], [first, *others]
        imported = _import_alone(first, explored)
    kept, parts = [first], [*imported.parts]
    for variant in others:
        try:
            (part,) = _import_alone(variant, explored).parts
            why = obstacle(parts[0], part)
        except Error as error:
            why = failing_with(error)
        if why is None:
            kept.append(variant)
            parts.append(part)
        else:
            for branch in explored.leading_away_from(variant):
                explored.reasons.setdefault(branch.condition, branch.reason(why))
    if len(parts) > 1:
        imported = _import(parts, explored)
    joined = joining.join(imported.parts, explored.declared, _reasons(explored))
    converted, signature = imported.converted, joined.signature
    reports = [variant.capture.report(converted.provenance) for variant in kept]
    notes = [*reports[0][1], *_check_fixed_sizes(joined, first, explored), *_gaps(explored)]
    example = first.traced.example
    return ProgramData(
        **converted.printed._asdict(),
        weights={name: x for name, x in joined.weights.items() if name not in converted.unused},
        signature=signature,
        example_inputs=signature.flatten(*example) if example else None,
        example_channels_last=find_channels_last(first.traced.program, signature),
        source_ops=[op for ops, _ in reports for op in ops],
        notes=list(dict.fromkeys(notes)),
    )


def _serves_example(variant: Variant[Captured], explored: Explored[Captured]) -> bool:
    return any(_hold_for_example((x.condition for x in path), explored) for path in variant.paths())


def _hold_for_example(conditions: Iterable[Any], explored: Explored[Captured]) -> bool:
    example = explored.declared.example
    return not example or all(witnesses.holds(condition, example) for condition in conditions)


def _import_alone(variant: Variant[Captured], explored: Explored[Captured]) -> _Imported:
    """A custom op whose body cannot be lowered is tried again as a custom call."""
    capture, symbols = variant.capture, explored.declared.ranges
    part = Part(
        capture.program.graph,
        capture.preserved(),
        capture.interface,
        capture.signature(),
        [[x.condition for x in path] for path in variant.paths()],
        {symbol: variant.environment.replace(symbol) for symbol in symbols},
    )
    try:
        return _import([part], explored)
    except UnsupportedError as error:
        refused = {
            node: f"an op in it cannot be lowered: {reason}"
            for node, _, reason in error.ops
            if node in capture.traced_ops and node not in capture.opaque
        }
        if not refused:
            raise
    variant.capture = capture.with_opaque(refused)
    return _import_alone(variant, explored)


def _import(parts: Sequence[Part], explored: Explored[Captured]) -> _Imported:
    """The rules add conditions of their own, which may fix sizes that were open."""
    before = joining.join(parts, explored.declared, _reasons(explored))
    converted = convert(before.main, [spec.name for spec in before.signature.state])
    for condition, reason in converted.conditions.items():
        explored.reasons.setdefault(condition, local_paths.from_message(reason))
    parts = [
        dataclasses.replace(part, paths=[[*path, *converted.conditions] for path in part.paths])
        for part in parts
    ]
    after = joining.join(parts, explored.declared, {}) if converted.conditions else before
    if _static_sizes(after.signature) != _static_sizes(before.signature):
        return _import(parts, explored)
    return _Imported(parts, after, converted)


def _static_sizes(signature: Signature) -> list[Any]:
    specs = (*signature.inputs, *signature.outputs)
    return [size if isinstance(size, int) else None for spec in specs for size in spec.shape]


def _reasons(explored: Explored[Captured]) -> dict[Any, str]:
    return {**{x.condition: x.reason() for x in explored.assumptions()}, **explored.reasons}


def _check_fixed_sizes(
    joined: Joined, first: Variant[Captured], explored: Explored[Captured]
) -> Iterator[str]:
    """Refuses one that the model fixes, and notes one that a later step does."""
    on_route = {x.condition for route in first.routes for x in route}
    for entry in explored.declared.entries:
        if not entry.size.free_symbols <= joined.fixed.keys():
            continue
        cause = joined.fixed[min(entry.size.free_symbols, key=str)]
        if cause is None:
            continue  # The declared range has one value.
        if cause not in on_route:
            yield (
                f"{entry} is no longer dynamic: a custom op's body or a decomposition used its "
                "size as a Python int; compute with x.shape, and not with len() or int()"
            )
        elif not entry.may_be_static:
            raise ExportError(
                f"the model fixes {entry}, which was declared dynamic, by "
                f"{explored.declared.spell(cause)}: {_reasons(explored)[cause]}. If a Python loop "
                "runs over that size, write it with lowering.loop_for; else make it static or "
                "Dim.AUTO"
            )


def _gaps(explored: Explored[Captured]) -> Iterator[str]:
    for assumption in explored.unexplored[:1]:
        yield (
            f"the model has more cases of sizes than are traced, so some calls will be refused: "
            f"{assumption.asker} asks whether {explored.declared.spell(assumption.condition)}. "
            "Narrow the ranges in dynamic_shapes, or write such branches with torch.cond"
        )
