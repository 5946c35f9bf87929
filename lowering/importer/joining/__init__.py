"""Joins the graphs that a model has for different sizes into one `main`, with one signature."""

import dataclasses
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import sympy
import torch
from torch import fx

from lowering.calling.sharing import Sharing
from lowering.calling.signature import Signature, TensorSpec
from lowering.capture.functional import interface
from lowering.capture.sizes import forms
from lowering.capture.sizes.coverage import Coverage
from lowering.capture.sizes.declared import AXIS_OF_AN_INT, Declared
from lowering.importer.cases import Argument, Case, Main
from lowering.importer.joining.guards import Guards, within
from lowering.importer.joining.outputs import Outputs
from lowering.importer.joining.part import Part
from lowering.stablehlo import sizes
from lowering.stablehlo.registry import TensorType
from lowering.stablehlo.sizes import Facts


@dataclass(frozen=True)
class Joined:
    main: Main
    weights: dict[str, torch.Tensor]
    signature: Signature
    fixed: dict[sympy.Symbol, Any]  # Each symbol with only one value, and the condition behind it.


def join(parts: Sequence[Part], declared: Declared, reasons: Mapping[Any, str]) -> Joined:
    """`reasons` says of a condition why calls must meet it."""
    shared = _shared_replacements(parts, declared)
    ranges = {symbol: bounds for symbol, bounds in declared.ranges.items() if symbol not in shared}
    bounds = [x for symbol in shared for x in within(symbol, *declared.ranges[symbol])]
    reasons = {
        _replaced(condition, shared): text for condition, text in reversed([*reasons.items()])
    }
    paths = [[[_replaced(x, shared) for x in (*bounds, *p)] for p in part.paths] for part in parts]
    whole = Coverage.of([path for own in paths for path in own], ranges)
    coverages = [Coverage.of(own, ranges) for own in paths] if len(parts) > 1 else [whole]

    ints = declared.ints
    facts = Facts(whole.ranges, ints)
    inputs = _inputs(parts[0], declared, shared, facts)
    written = sorted({index for part in parts for index in part.interface.written})
    state = {spec.name: spec for part in parts for spec in part.signature.state}
    weights, arguments, positions = _arguments(parts, inputs, state)
    outputs = Outputs(parts, [_facts(coverage) for coverage in coverages], facts, written)

    def updated(inputs: Iterable[int], state: Iterable[str]) -> list[int]:
        return [*(len(weights) + index for index in inputs), *map([*weights].index, state)]

    own = [updated(part.interface.written, part.interface.state) for part in parts]
    outputs.add_new_values({at: arguments[at] for at in updated(written, state)}, own)
    cases = [
        Case(
            part.graph,
            part.preserved,
            positions[index],
            coverage.ranges,
            coverage.common,
            _condition(coverage, whole),
            outputs.results[index] if len(parts) > 1 else None,
        )
        for index, (part, coverage) in enumerate(zip(parts, coverages, strict=True))
    ]
    # A size with one value is static in the signature, and an int stays an argument.
    fixed = {s: low for s, (low, high) in whole.ranges.items() if low == high and s not in ints}
    guards = Guards(whole, declared, fixed, reasons)
    signature = dataclasses.replace(
        parts[0].signature,
        inputs=tuple(
            TensorSpec(spec.name, spec.dtype, interface.described(shape))
            for spec, (shape, _) in zip(parts[0].signature.inputs, inputs, strict=True)
        ),
        outputs=tuple(outputs.specs),
        output_leaves=tuple(outputs.leaves),
        ranges={str(s): ends for s, ends in whole.ranges.items() if s not in {*fixed, *ints}},
        guards=tuple(guards.on_sizes),
        reasons=guards.reasons,
        written=tuple(written),
        state=tuple(state.values()),
        sharing=_sharing([part.signature.sharing for part in parts]),
        layouts=tuple({repr(x): x for part in parts for x in part.signature.layouts}.values()),
        finite_weights=tuple(sorted({x for part in parts for x in part.signature.finite_weights})),
    ).with_named_outputs()
    main = Main(arguments, cases, {**whole.ranges, **{s: ranges[s] for s in ints}}, guards.on_ints)
    causes = {
        symbol: whole.causes.get((symbol, 1), whole.causes.get((symbol, 0)))
        for symbol, (low, high) in whole.ranges.items()
        if low == high
    }
    return Joined(main, weights, signature, causes)


def _shared_replacements(parts: Sequence[Part], declared: Declared) -> dict[sympy.Symbol, Any]:
    """The sizes that every graph found to follow from others."""
    sizes = declared.ranges.keys() - declared.ints
    return {
        symbol: value
        for symbol, value in parts[0].replacements.items()
        if symbol in sizes and value != symbol and value.free_symbols
        if value.free_symbols <= sizes and all(x.replacements[symbol] == value for x in parts)
    }


def _replaced(condition: Any, replacements: Mapping[sympy.Symbol, Any]) -> Any:
    return sympy.sympify(condition).xreplace(replacements)


def _facts(coverage: Coverage) -> Facts:
    facts = Facts(coverage.ranges)
    facts.restrict({}, coverage.common)
    return facts


def _condition(case: Coverage, whole: Coverage) -> Any:
    own = [x for x in case.common if x not in whole.common]
    either = [sympy.Or(*(sympy.And(*path) for path in case.alternatives))] * bool(case.alternatives)
    return sympy.And(*own, *either)


def _inputs(
    first: Part, declared: Declared, shared: Mapping[sympy.Symbol, Any], facts: Facts
) -> list[tuple[Any, sympy.Symbol | None]]:
    """The shape of each, and the symbol of an int."""
    inputs: list[tuple[Any, sympy.Symbol | None]] = []
    for leaf, fake in enumerate(first.interface.inputs):
        dynamic = declared.sizes_of(leaf)
        if isinstance(fake, torch.Tensor):
            shape = [sympy.sympify(dynamic.get(i, sizes.of(n))) for i, n in enumerate(fake.shape)]
            inputs.append((tuple(facts.simplified(n.xreplace(shared)) for n in shape), None))
        elif dynamic:
            inputs.append(((), dynamic[AXIS_OF_AN_INT]))
    return inputs


def _arguments(
    parts: Sequence[Part], inputs: Sequence[tuple[Any, Any]], state: Collection[str]
) -> tuple[dict[str, torch.Tensor], list[Argument], list[list[int]]]:
    """The weights and the arguments of `main`, and for each part the positions of its own."""
    weights: dict[str, torch.Tensor] = {}
    nodes: dict[str, fx.Node] = {}
    names: list[list[str]] = []
    for index, part in enumerate(parts):
        names.append([])
        placeholders = part.graph.find_nodes(op="placeholder")
        for (name, weight), node in zip(part.interface.weights.items(), placeholders, strict=False):
            if name not in state and not forms.are_equal(weights.get(name, weight), weight):
                name = f"{name}_case{index}"  # Export numbers the constants that it meets.
            weights.setdefault(name, weight)
            nodes.setdefault(name, node)
            names[-1].append(name)
    for name in state:
        weights[name] = weights.pop(name)
    arguments = [
        Argument(nodes[name], TensorType(tuple(x.shape), x.dtype), weight=name)
        for name, x in weights.items()
    ]
    given = parts[0].graph.find_nodes(op="placeholder")[len(names[0]) :]
    for node, spec, (shape, symbol) in zip(given, parts[0].signature.inputs, inputs, strict=True):
        arguments.append(Argument(node, TensorType(shape, spec.dtype), symbol=symbol))
    places = {name: position for position, name in enumerate(weights)}
    after = range(len(weights), len(arguments))
    return weights, arguments, [[*map(places.__getitem__, own), *after] for own in names]


def _sharing(each: Sequence[Sharing | None]) -> Sharing | None:
    """The graphs count their ops differently, so a read of any may follow a write of any."""
    if all(sharing == each[0] for sharing in each):
        return each[0]
    writing = [sharing for sharing in each if sharing is not None]
    writes = {index: 0 for sharing in writing for index in sharing.first_writes}
    return Sharing(writes, [1] * len(writing[0].last_reads), writing[0].ties)
