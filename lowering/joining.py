"""Joins the graphs that a model has for different sizes into one `main`, with one signature."""

import dataclasses
import itertools
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import sympy
import torch
from torch import fx

from lowering import formula, structure
from lowering.capture import constraints, interface
from lowering.capture.interface import Interface
from lowering.capture.sizes import forms
from lowering.capture.sizes.coverage import Coverage, Path
from lowering.capture.sizes.declared import AXIS_OF_AN_INT, Declared
from lowering.importer import sizes
from lowering.importer.cases import Argument, Case, Main, Result
from lowering.importer.registry import TensorType
from lowering.importer.sizes import Facts
from lowering.sharing import Sharing
from lowering.signature import Leaf, Signature, TensorSpec

_NUMBER_DTYPES = {bool: torch.bool, int: torch.int64, float: torch.float64}
# What `join` works out for itself. The parts must agree on the rest of their signatures.
_JOINED = {"inputs", "outputs", "output_leaves", "written", "state", "sharing", "layouts"}


@dataclass(frozen=True)
class Part:
    """A functional graph, which equals the model wherever one of its `paths` holds."""

    graph: fx.Graph
    preserved: Collection[fx.Node]
    interface: Interface
    signature: Signature  # Without ranges and guards.
    paths: Sequence[Path]
    replacements: Mapping[sympy.Symbol, Any]  # What the graph has in place of declared symbols.


@dataclass(frozen=True)
class Joined:
    main: Main
    weights: dict[str, torch.Tensor]
    signature: Signature
    fixed: dict[sympy.Symbol, Any]  # Each symbol with only one value, and the condition behind it.


def obstacle(first: Part, other: Part) -> str | None:
    """Why one function cannot serve both."""
    a, b, interfaces = first.signature, other.signature, (first.interface, other.interface)
    names = [field.name for field in dataclasses.fields(a) if field.name not in _JOINED]
    if any(getattr(a, name) != getattr(b, name) for name in names):
        return "the model returns another structure there"
    if not all({*x.state} <= y.weights.keys() for x, y in itertools.permutations(interfaces)):
        return "the model has other state there"
    if (a.sharing.ties if a.sharing else ()) != (b.sharing.ties if b.sharing else ()):
        return "the model treats inputs that share memory otherwise there"
    if list(map(_kind, _outputs(first))) != list(map(_kind, _outputs(other))):
        return "the model returns another type or constant there"
    return None


def _outputs(part: Part) -> list[Any]:
    """A written input is known here by its position among all inputs."""
    written = part.interface.written
    outputs = part.interface.outputs
    return [Leaf(x.kind, written[x.value]) if isinstance(x, Leaf) else x for x in outputs]


def _kind(output: Any) -> Any:
    if isinstance(output, torch.Tensor):
        return torch.Tensor, output.dtype
    kind = output.node.pytype if isinstance(output, torch.types.py_sym_types) else type(output)
    return kind if kind in _NUMBER_DTYPES else output


def join(parts: Sequence[Part], declared: Declared, reasons: Mapping[Any, str]) -> Joined:
    """`reasons` says of a condition why calls must meet it."""
    shared = _shared_replacements(parts, declared)
    ranges = {symbol: bounds for symbol, bounds in declared.ranges.items() if symbol not in shared}
    bounds = [x for symbol in shared for x in _within(symbol, *declared.ranges[symbol])]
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
    outputs = _Outputs(parts, [_facts(coverage) for coverage in coverages], facts, written)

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
    guards = _Guards(whole, declared, fixed, reasons)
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
    )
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


def _within(symbol: sympy.Symbol, low: int, high: int | None) -> list[Any]:
    lowest = sympy.Ge(symbol, low, evaluate=False)
    return [lowest] if high is None else [lowest, sympy.Le(symbol, high, evaluate=False)]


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


class _Outputs:
    """The results that all parts share, and how each part's own become those."""

    def __init__(
        self, parts: Sequence[Part], each: Sequence[Facts], whole: Facts, written: list[int]
    ) -> None:
        self.specs: list[TensorSpec] = []
        self.leaves: list[Leaf] = []
        self.results: list[list[Result]] = [[] for _ in parts]
        self._facts, self._whole, self._taken = each, whole, [0] * len(parts)
        first = parts[0].signature
        names = structure.leaf_names(first.output_structure, "output")
        outputs = zip(*map(_outputs, parts), strict=True)
        for name, leaf, values in zip(names, first.output_leaves, outputs, strict=True):
            if leaf.kind == "tensor":
                self._add_tensor(name, values)
            elif leaf.kind == "written":
                self.leaves.append(Leaf(leaf.kind, written.index(values[0].value)))
            elif all(repr(x) == repr(values[0]) and not _is_symbolic(x) for x in values):
                self.leaves.append(leaf)
            else:
                self.leaves.append(Leaf("number"))
                self._add_number(name, values)

    def add_new_values(self, updated: Mapping[int, Argument], own: Sequence[list[int]]) -> None:
        """Of these arguments. Each part returns those of its `own`, and leaves the others alone."""
        for results, taken, positions in zip(self.results, self._taken, own, strict=True):
            results += [
                Result(taken + positions.index(at), argument.type.shape)
                if at in positions
                else Result(argument=at)
                for at, argument in updated.items()
            ]

    def _take(self, index: int, shape: Sequence[Any]) -> None:
        self.results[index].append(Result(self._taken[index], shape))
        self._taken[index] += 1

    def _add_number(self, name: str, values: Sequence[Any]) -> None:
        dtype = _NUMBER_DTYPES[_kind(values[0])]
        self.specs.append(TensorSpec(name, dtype, ()))
        for index, value in enumerate(values):
            if _is_symbolic(value):
                self._take(index, ())
            else:
                self.results[index].append(Result(None, number=value, dtype=dtype))

    def _add_tensor(self, name: str, fakes: Sequence[torch.Tensor]) -> None:
        ranks = [fake.dim() for fake in fakes]
        shapes = [(1,) * (max(ranks) - x.dim()) + sizes.shape_of(x.shape) for x in fakes]
        shape = [self._shared_size(each) for each in zip(*shapes, strict=True)]
        unknown = (sympy.Symbol(f"u{len(self.specs)}_{axis}") for axis in range(len(shape)))
        shown = [
            other if size is None else size for size, other in zip(shape, unknown, strict=True)
        ]
        self.specs.append(TensorSpec(name, fakes[0].dtype, interface.described(shown)))
        for index in range(len(fakes)):
            self._take(index, [size if self._whole.knows(size) else None for size in shape])
        self.leaves.append(Leaf("tensor" if len(set(ranks)) == 1 else "ranked"))
        if len(set(ranks)) > 1:
            self._add_number(f"{name}.ndim", ranks)

    def _shared_size(self, each: Sequence[Any]) -> Any:
        """A formula that is right for every part, if one of theirs is."""
        pairs = list(zip(self._facts, each, strict=True))
        for size in (*(facts.simplified(own) for facts, own in pairs), *each):
            is_comparable = self._whole.knows(size) or len(each) == 1
            if is_comparable and all(f.simplified(size) == f.simplified(own) for f, own in pairs):
                return size
        return None


def _is_symbolic(value: Any) -> bool:
    return isinstance(value, torch.types.py_sym_types)


class _Guards:
    """The conditions that a call is checked against, less those that follow from the ranges."""

    def __init__(
        self,
        whole: Coverage,
        declared: Declared,
        fixed: Mapping[sympy.Symbol, int],
        reasons: Mapping[Any, str],
    ) -> None:
        self.on_sizes: list[str] = []
        self.on_ints: list[tuple[Any, str]] = []
        self.reasons: dict[str, str] = {}
        self._declared, self._why = declared, reasons
        self._sizes = whole.ranges.keys() - declared.ints - fixed.keys()
        self._facts = Facts({**whole.ranges, **{s: declared.ranges[s] for s in declared.ints}})
        for symbol, (low, high) in whole.ranges.items():
            for end, condition in enumerate(_within(symbol, low, high)):
                if symbol in declared.ints:
                    self._check(condition, reasons.get(whole.causes.get((symbol, end))))
                elif symbol in self._sizes and whole.causes.get((symbol, end)) in reasons:
                    self.reasons[self._text(condition)] = reasons[whole.causes[symbol, end]]
        self._facts.restrict(whole.ranges, ())
        for condition, original in self._open(whole.common):
            self._add([[(condition, original)]])
        if all(paths := [list(self._open(path)) for path in whole.alternatives]) and paths:
            self._add(paths)

    def _open(self, path: Path) -> Iterator[tuple[Any, Any]]:
        for original in path:
            condition = self._facts.simplified(original)
            if not self._facts.holds(condition):
                yield sympy.sympify(condition), original

    def _add(self, paths: Sequence[Sequence[tuple[Any, Any]]]) -> None:
        every = [pair for path in paths for pair in path]
        if any(condition.free_symbols & self._declared.ints for condition, _ in every):
            either = sympy.Or(*(sympy.And(*(x for x, _ in path)) for path in paths))
            self._check(either, self._why.get(every[0][1]) if len(every) == 1 else None)
            return
        self.reasons |= {self._text(x): self._why[key] for x, key in every if key in self._why}
        texts = [[self._text(condition) for condition, _ in path] for path in paths]
        if (guard := formula.either(texts)) not in self.on_sizes:
            self.on_sizes.append(guard)

    def _text(self, condition: Any) -> str:
        return formula.normal(constraints.checkable(constraints.to_formula(condition), self._sizes))

    def _check(self, condition: Any, reason: str | None) -> None:
        reason = reason or "the exported graph relies on it"
        spelt = self._declared.spell(condition)
        self.on_ints.append((condition, f"expected arguments with {spelt}; {reason}"))
