"""Converts Torch-dialect IR to StableHLO, op by op."""

import functools
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import sympy
import torch
from torch import fx
from torch.utils import _pytree as pytree
from torch_mlir import ir

from lowering.capture.composites import markers
from lowering.capture.composites.custom_ops import is_custom
from lowering.capture.composites.markers import Span
from lowering.capture.composites.outcomes import Provenance
from lowering.capture.functional.interface import UPDATES
from lowering.capture.graphs.nodes import named_arguments
from lowering.errors import UnsupportedError
from lowering.importer import float8, limits, problems
from lowering.importer.bodies import Bodies
from lowering.importer.cases import Argument, Case, Main
from lowering.importer.composites import write_composite, write_custom_call
from lowering.importer.rules import RULES
from lowering.importer.scopes import Scopes
from lowering.importer.symbols import Symbols, is_number
from lowering.importer.torch_mlir_api import COMPLEX_NUMBER, TorchModule, import_graph
from lowering.program.origin import Origin, Problem
from lowering.stablehlo import blocks, control, printing
from lowering.stablehlo.bindings import new_context
from lowering.stablehlo.builder import Builder
from lowering.stablehlo.functions import Function, apply_rule
from lowering.stablehlo.locations import location
from lowering.stablehlo.numerics.pairs import as_complex
from lowering.stablehlo.registry import Call, Refusal, Subgraph
from lowering.stablehlo.sizes import Facts
from lowering.stablehlo.tensor import Tensor

# The importer's own casts between kinds of number. Rules promote numbers themselves.
_NUMBER_CASTS = ("torch.prim.NumToTensor.Scalar", "torch.aten.Int.bool", "torch.aten.Float.bool")


@dataclass(frozen=True)
class Converted:
    printed: printing.Printed
    conditions: dict[Any, str]  # What the rules assumed about the inputs' sizes, and why.
    provenance: Provenance
    unused: set[str]  # The weights that `main` does not take, since nothing reads them.


def convert(main: Main, state: Collection[str] = ()) -> Converted:
    with new_context(), ir.Location.unknown():
        facts = Facts(main.ranges, ints=[x.symbol for x in main.arguments if x.symbol is not None])
        converter = _Converter(main.arguments, facts)
        converter.run(main)
        if converter.problems:
            raise problems.report(converter.problems)
        printing.remove_passed_checks(converter.module)
        printing.tidy(converter.module)
        unused = _remove_unused_weights(converter.module, main.arguments, state)
        converter.record_locations()
        try:
            printed = printing.print_program(converter.module)
        except ir.MLIRError as error:
            raise UnsupportedError(f"a rule wrote invalid StableHLO: {error}") from error
        return Converted(printed, facts.required, converter.provenance, unused)


def _remove_unused_weights(
    module: ir.Module, arguments: Sequence[Argument], state: Collection[str]
) -> set[str]:
    main, unused = blocks.functions_of(module)["main"], set()
    block = blocks.entry_block(main)
    for position, argument in reversed(list(enumerate(arguments))):
        if (
            argument.weight
            and argument.weight not in state
            and not blocks.users(block.arguments[position])
        ):
            block.erase_argument(position)
            unused.add(argument.weight)
    blocks.update_type(main)
    return unused


class _Converter:
    # These belong to the case that is being written.
    _source: TorchModule
    _preserved: Collection[fx.Node]
    _symbols: Symbols

    def __init__(self, arguments: Sequence[Argument], facts: Facts) -> None:
        self.module = ir.Module.create()
        self.problems: list[Problem] = []
        self.provenance = Provenance()
        origins = [Origin(x.weight) if x.weight else Origin.of(x.node) for x in arguments]
        locations = [location(origin, self.module.context) for origin in origins]
        self._main = Function(self.module, "main", [x.type for x in arguments], facts, locations)
        self._bodies = Bodies(self.module)
        given = list(zip(arguments, self._main.arguments, strict=True))
        names = {value.value: argument.weight for argument, value in given if argument.weight}
        self._scopes = Scopes(self._main.builder, self._bodies, names)
        # What each Torch value is to a rule: a Tensor, a number, a string, None or a list.
        self._values: dict[ir.Value, Any] = {}
        self._sources: list[TorchModule] = []  # Those values live only as long as their modules.
        for argument, value in given:
            self._take(argument, value)

    @property
    def _builder(self) -> Builder:
        return self._scopes.builder

    def _take(self, argument: Argument, value: Tensor) -> None:
        name = Origin.of(argument.node).node
        try:
            problems.check_type(argument.node.meta["val"])
        except Refusal as refusal:
            self.problems.append(problems.describe(argument.node, refusal))
        for axis, size in enumerate(value.shape):
            self._builder.facts.explain(size, f"{name}.shape[{axis}]")
        if argument.symbol is not None:
            self._builder.facts.explain(argument.symbol, name)
            self._builder.runtime_sizes.add_number(argument.symbol, value)

    def run(self, main: Main) -> None:
        builder = self._builder
        for condition, message in main.checks:
            builder.check(builder.tensor(condition, torch.bool), message)
        try:
            results = self._choose(main.cases)
            if not self.problems:
                self._main.finish(results)
        except Refusal as refusal:
            text = f"a returned number: {refusal.reason}; {refusal.way_out}"
            self.problems.append(Problem(Origin("output"), refusal.reason, text))

    def _choose(self, cases: Sequence[Case]) -> list[Tensor]:
        first, *rest = cases
        if not rest:
            return self._write_case(first)

        def in_block(write: Callable[[], list[Tensor]]) -> list[Tensor]:
            with self._scopes.block():
                return write()

        return control.branch(
            self._builder.tensor(first.when, torch.bool),
            lambda: in_block(lambda: self._write_case(first)),
            lambda: in_block(lambda: self._choose(rest)),
        )

    def _write_case(self, case: Case) -> list[Tensor]:
        builder = self._builder
        builder.facts.restrict(case.ranges, case.facts)
        self._source = import_graph(case.graph, self.module.context)
        self._sources.append(self._source)
        self._preserved, self._symbols = case.preserved, Symbols(builder.facts)
        for argument, position in zip(self._source.body.arguments, case.arguments, strict=True):
            fake, value = self._source.fakes[argument], self._main.arguments[position]
            if isinstance(fake, torch.Tensor):
                self._values[argument] = value.assume_shape(self._symbols.type_of(fake).shape)
            else:
                self._values[argument] = self._symbols.number(fake)
        returned = self._convert_block(self._source.body)
        if self.problems:
            return []
        builder.location = ir.Location.unknown()
        results = self._as_tensors(returned)
        if case.results is None:
            return results
        return [result.taken_from(self._main, results) for result in case.results]

    def _convert_block(self, block: ir.Block) -> list[Any]:
        """Returns what the block does."""
        ops, end = blocks.split(block)
        last_uses = {value: i for i, op in enumerate((*ops, end)) for value in op.operands}
        starts: list[int] = []  # For each open span, the position of its first op.
        for index, op in enumerate(ops):
            operands = [self._values[operand] for operand in op.operands]
            node = self._source.nodes.get(op)
            if node is None:
                self._values.update(zip(op.results, _read_structure(op, operands), strict=True))
            elif node.target is markers.END:
                inside = ops[starts.pop() : index]
                live = [v for x in inside for v in x.results if last_uses.get(v, 0) > index]
                self._close_span(operands[1], live)
            else:
                self._locate(op, node)
                if node.target is markers.BEGIN:
                    starts.append(index)
                    self._open_span(node, [*operands[1], *operands[2]])
                else:
                    self._convert(op, node, operands)
        return self._scopes.local([self._values[operand] for operand in end.operands])

    def _as_tensors(self, values: list[Any]) -> list[Tensor]:
        value = self._builder.runtime_sizes.value
        return [x if isinstance(x, Tensor) else value(x) for x in values if x is not None]

    def record_locations(self) -> None:
        functions = self.module.body.operations
        live = {name for function in functions for name in printing.node_names(function)} - {""}
        for node in {*live, *self._bodies.twins}:
            names = {node: None, **self._bodies.twins.get(node, {})}
            self.provenance.locations[node] = tuple(name for name in names if name in live)

    def _locate(self, op: ir.Operation, node: fx.Node) -> None:
        spans = self._scopes.spans
        # The body of one op has no locations: each composite that shares it carries its own.
        is_in_op = any(span.kind == "op" for span in spans)
        self._builder.location = ir.Location.unknown() if is_in_op else op.location
        if spans and not is_in_op:
            self.provenance.spans[Origin.of(node).node] = spans[-1].name

    def _open_span(self, node: fx.Node, operands: list[Any]) -> None:
        span, origin = Span.of(node), Origin.of(node)
        if span.kind == "op":
            self.provenance.composites.setdefault(origin.node, []).append(span.name)
        elif all(outer.kind != "op" for outer in self._scopes.spans):
            self.provenance.calls.append((origin, span.name))
        self._scopes.open(span, origin.module, operands)

    def _close_span(self, returned: list[Tensor], live: list[ir.Value]) -> None:
        leaves, structure = pytree.tree_flatten([self._values[value] for value in live])
        tensors = [x for x in leaves if isinstance(x, Tensor)]
        outer = iter(self._scopes.close(returned, tensors, leaves))
        leaves = [next(outer) if isinstance(x, Tensor) else x for x in leaves]
        self._values.update(zip(live, structure.unflatten(leaves), strict=True))

    def _convert(self, op: ir.Operation, node: fx.Node, operands: list[Any]) -> None:
        fakes = [self._source.fakes[result] for result in op.results]
        if _is_size_arithmetic(node):
            self._values.update(zip(op.results, map(self._symbols.number, fakes), strict=True))
            return
        leaves, structure = pytree.tree_flatten(fakes)
        try:
            results = self._bind(node, leaves, self._lower(op, node, operands, leaves))
        except Refusal as refusal:
            results = self._refuse(node, leaves, refusal)
        except (ArithmeticError, AssertionError, LookupError, TypeError, ValueError) as error:
            refusal_ = Refusal(f"its rule does not handle these arguments ({error!r})")
            results = self._refuse(node, leaves, refusal_)
        self._values.update(zip(op.results, structure.unflatten(results), strict=True))

    def _bind(self, node: fx.Node, fakes: list[Any], results: list[Tensor]) -> list[Any]:
        tensors, meaning = iter(results), f"the result of {self._subject(node)}"
        return [
            self._symbols.bind(self._builder, fake, next(tensors), meaning)
            if _is_value(fake)
            else None
            for fake in fakes
        ]

    def _refuse(self, node: fx.Node, fakes: list[Any], refusal: Refusal) -> list[Any]:
        """Returns stand-ins, so that the ops after a refused one are still examined."""
        self.problems.append(problems.describe(node, refusal))
        builder, stand_ins = self._builder, []
        for fake in filter(_is_value, fakes):
            type_ = self._symbols.type_of(fake)
            shape = [
                n if builder.facts.knows(n) else builder.facts.new_symbol() for n in type_.shape
            ]
            stand_ins.append(builder.emit("constant", [], shape, type_.dtype))
            builder.runtime_sizes.add_argument(stand_ins[-1])
        try:
            return self._bind(node, fakes, stand_ins)
        except (Refusal, ValueError):
            raise problems.report(self.problems) from None

    def _subject(self, node: fx.Node) -> str:
        origin = Origin.of(node)
        # Repeated blocks can share a body only if its checks do not name one of them.
        place = (replace(origin, module="") if self._scopes.spans else origin).place
        return f"{origin.op or Origin.op_name(node)}{place}"

    def _lower(
        self, op: ir.Operation, node: fx.Node, operands: list[Any], fakes: list[Any]
    ) -> list[Tensor]:
        name, origin = _op_name(op), Origin.of(node)
        for fake in (*fakes, *(argument.meta.get("val") for argument in node.all_input_nodes)):
            problems.check_type(fake)
        if name not in RULES and not (is_custom(node.target) and _are_tensors(fakes)):
            raise problems.without_rule(node)
        if op in self._source.opaque:
            raise Refusal(self._source.opaque[op])
        types = tuple(map(self._symbols.type_of, filter(_is_value, fakes)))
        if len(op.results) > 1 and node not in self._preserved:
            used = {user.args[1] for user in node.users if user.users}
            types = tuple(replace(type_, is_used=i in used) for i, type_ in enumerate(types))
        example = next((source.meta.get("val") for source in node.all_input_nodes), None)
        call = Call(name, self._builder, types, self._subject(node), example)
        call = replace(call, updates=UPDATES in node.meta)
        self._builder.subject = call.subject
        limits.check_results(call)
        if isinstance(node.target, torch._ops.HigherOrderOperator):
            return self._lower_higher_order(call, node)
        operands = _with_dtypes(node, self._scopes.local(operands))
        if name not in RULES:
            self.provenance.custom_calls.add(origin.node)
            return write_custom_call(call, node, operands)
        float8.check_op(name, node)
        if node in self._preserved and types:
            self.provenance.composites.setdefault(origin.node, []).append(str(node.target))
            return write_composite(self._bodies, call, node, operands)
        return apply_rule(call, operands)

    def _lower_higher_order(self, call: Call, node: fx.Node) -> list[Tensor]:
        def argument(source: fx.Node) -> Any:
            if (block := self._source.subgraphs.get(source)) is None:
                return self._scopes.local(self._values[self._source.values[source]])
            *_, end = block.operations
            fakes = [
                self._source.fakes.get(value, self._values.get(value)) for value in end.operands
            ]
            types = tuple(map(self._symbols.type_of, filter(_is_value, fakes)))
            return Subgraph(functools.partial(self._write_subgraph, block), types)

        args, kwargs = fx.map_arg((node.args, node.kwargs), argument)
        known = len(self.problems)
        call = replace(call, enclose=functools.partial(self._enclose, Origin.of(node)))
        results = apply_rule(call, args, kwargs)
        # Whoever would run a refused op in eager has to run this whole node there.
        self.problems += [replace(p, origin=Origin.of(node)) for p in self.problems[known:]]
        return results

    def _write_subgraph(self, block: ir.Block, operands: Sequence[Any]) -> list[Tensor]:
        builder = self._builder
        location, subject = builder.location, builder.subject
        with self._symbols.scope(), self._scopes.block():
            for argument, operand in zip(block.arguments, operands, strict=True):
                fake, local = self._source.fakes[argument], self._scopes.local(operand)
                if isinstance(fake, torch.Tensor) and fake.is_complex():
                    local = as_complex(local)
                self._values[argument] = self._symbols.bind(builder, fake, local)
            returned = self._convert_block(block)
            builder.location, builder.subject = location, subject
            return self._as_tensors(returned)

    def _enclose(
        self,
        origin: Origin,
        call: Call,
        name: str,
        version: int,
        attributes: Mapping[str, Any],
        operands: Sequence[tuple[str, Any]],
        write: Callable[..., Sequence[Tensor]],
    ) -> list[Tensor]:
        passed = [(key, x) for key, x in operands if isinstance(x, Tensor | sympy.Basic)]
        span = Span(name, version, "marked", [key for key, _ in passed], dict(attributes))
        self.provenance.composites.setdefault(origin.node, []).append(name)
        self._scopes.open(span, origin.module, [x for _, x in passed])
        self._builder.location, self._builder.subject = call.builder.location, call.subject
        try:
            inner = replace(call, builder=self._builder)
            results = list(write(inner, *self._scopes.local([x for _, x in operands])))
        except Exception:
            self._scopes.leave()
            raise
        return self._scopes.close(results, results)


def _with_dtypes(node: fx.Node, operands: list[Any]) -> list[Any]:
    """torch-mlir has turned each dtype into a number."""
    pairs = zip(named_arguments(node).values(), operands, strict=True)
    return [spelt if isinstance(spelt, torch.dtype) else operand for spelt, operand in pairs]


def _is_value(fake: Any) -> bool:
    return isinstance(fake, torch.Tensor) or is_number(fake)


def _are_tensors(fakes: list[Any]) -> bool:
    return bool(fakes) and all(isinstance(fake, torch.Tensor) for fake in fakes)


def _is_size_arithmetic(node: fx.Node) -> bool:
    """Such a node needs no rule: its sympy expression is computed where it is used."""
    reads_data = torch.Tag.data_dependent_output in getattr(node.target, "tags", ())
    return is_number(node.meta.get("val")) and not reads_data


def _op_name(op: ir.Operation) -> str:
    name: str = op.attributes["name"].value if op.name == "torch.operator" else op.name
    name = name.removeprefix("torch.")
    return name if name.count(".") > 1 else f"{name}.default"


def _read_structure(op: ir.Operation, operands: list[Any]) -> list[Any]:
    """The results of an op that only builds an argument: a constant or a list."""
    if op.name == "torch.constant.none":
        return [None]
    if op.name.startswith("torch.constant."):
        return [op.attributes["value"].value]
    if op.name == "torch.prim.ListConstruct":
        return [operands]
    if op.name == "torch.prim.ListUnpack":
        return list(operands[0])
    if op.name == "torch.operator" and op.attributes["name"].value == COMPLEX_NUMBER:
        return [complex(*operands)]
    if op.name in _NUMBER_CASTS:
        return operands
    raise UnsupportedError(f"torch-mlir's importer wrote {op.name}, which has no rule")
