"""Converts Torch-dialect IR to StableHLO, op by op."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from typing import Any

import sympy
import torch
from torch import fx
from torch.fx.experimental.symbolic_shapes import free_unbacked_symbols
from torch.utils import _pytree as pytree
from torch_mlir import ir

from lowering.capture import markers
from lowering.capture.custom_ops import is_custom
from lowering.capture.markers import Region
from lowering.capture.origin import Origin, Problem
from lowering.capture.outcomes import Trail
from lowering.errors import UnsupportedError
from lowering.importer import printing, problems, sizes
from lowering.importer.bodies import Bodies
from lowering.importer.builder import Builder
from lowering.importer.composites import write_composite, write_custom_call
from lowering.importer.functions import Function, apply_rule
from lowering.importer.registry import Call, Refusal, TensorType
from lowering.importer.rules import RULES
from lowering.importer.scopes import Scopes
from lowering.importer.sizes import Facts
from lowering.importer.tensor import Tensor
from lowering.importer.torch_mlir_api import TorchModule
from lowering.program import Composite

_NUMBERS = (bool, int, float, torch.SymBool, torch.SymInt, torch.SymFloat)
_SYMBOLIC = (torch.Tensor, torch.SymBool, torch.SymInt, torch.SymFloat)
# The importer's own casts between kinds of number. Rules promote numbers themselves.
_NUMBER_CASTS = ("torch.prim.NumToTensor.Scalar", "torch.aten.Int.bool", "torch.aten.Float.bool")


@dataclass(frozen=True)
class Converted:
    text: str
    checked_text: str
    composites: list[Composite]
    conditions: list[sympy.Basic]  # What the rules assumed about dynamic sizes.
    trail: Trail


def convert(
    source: TorchModule,
    placeholders: Sequence[fx.Node],
    weight_count: int,
    preserved: Collection[fx.Node],
    facts: Facts,
    known_problems: Sequence[Problem],
) -> Converted:
    with source.module.context, ir.Location.unknown():
        weights = [Origin.of(node).node for node in placeholders[:weight_count]]
        converter = _Converter(source, weights, preserved, facts)
        for node in placeholders:
            converter.check_argument(node)
        converter.run()
        if found := [*converter.problems, *known_problems]:
            raise problems.report(found)
        module = converter.module
        printing.tidy(module)
        try:
            module.operation.verify()
        except ir.MLIRError as error:
            raise UnsupportedError(f"a rule wrote invalid StableHLO: {error}") from error
        checked_text = printing.text_of(module)
        converter.record_locations()
        printing.remove_checks(module)
        composites = printing.composites_of(module)
        text = printing.text_of(module)
        return Converted(text, checked_text, composites, facts.required, converter.trail)


class _Converter:
    def __init__(
        self,
        source: TorchModule,
        weights: Sequence[str],
        preserved: Collection[fx.Node],
        facts: Facts,
    ) -> None:
        self.module = ir.Module.create()
        self.problems: list[Problem] = []
        self.trail = Trail()
        self._source = source
        self._preserved = preserved
        arguments = list(source.body.arguments)
        types = [_type_of(source.fakes[argument]) for argument in arguments]
        locations = [argument.location for argument in arguments]
        self._main = Function(self.module, "main", types, facts, locations)
        self._bodies = Bodies(self.module)
        names = {x.value: name for x, name in zip(self._main.arguments, weights, strict=False)}
        self._scopes = Scopes(self._main.builder, self._bodies, names)
        self._starts: list[int] = []  # For each open region, the position of its first op.
        # What each Torch value is to a rule: a Tensor, a number, a string, None or a list.
        self._values: dict[ir.Value, Any] = dict(zip(arguments, self._main.arguments, strict=True))

    @property
    def _builder(self) -> Builder:
        return self._scopes.builder

    def check_argument(self, node: fx.Node) -> None:
        try:
            problems.check_type(node.meta["val"])
        except Refusal as refusal:
            self.problems.append(problems.describe(node, refusal))

    def run(self) -> None:
        ops = [view.operation for view in self._source.body.operations]
        last_uses = {value: index for index, op in enumerate(ops) for value in op.operands}
        for index, op in enumerate(ops):
            operands = [self._values[operand] for operand in op.operands]
            node = self._source.nodes.get(op)
            if op.name == "func.return":
                self._return(self._scopes.local(operands))
            elif node is None:
                self._values.update(zip(op.results, _read_structure(op, operands), strict=True))
            elif node.target is markers.END:
                inside = ops[self._starts.pop() : index]
                live = [v for x in inside for v in x.results if last_uses.get(v, 0) > index]
                self._close_region(operands[1], live)
            else:
                self._locate(op, node)
                if node.target is markers.BEGIN:
                    self._starts.append(index)
                    self._open_region(node, [*operands[1], *operands[2]])
                else:
                    self._convert(op, node, operands)

    def record_locations(self) -> None:
        functions = self.module.body.operations
        live = {name for function in functions for name in printing.node_names(function)} - {""}
        for node in {*live, *self._bodies.twins}:
            names = {node: None, **self._bodies.twins.get(node, {})}
            self.trail.locations[node] = tuple(name for name in names if name in live)

    def _locate(self, op: ir.Operation, node: fx.Node) -> None:
        regions = self._scopes.regions
        # The body of one op has no locations: each composite that shares it carries its own.
        is_in_op = any(region.kind == "op" for region in regions)
        self._builder.location = ir.Location.unknown() if is_in_op else op.location
        if regions and not is_in_op:
            self.trail.regions[Origin.of(node).node] = regions[-1].name

    def _open_region(self, node: fx.Node, operands: list[Any]) -> None:
        region, origin = Region.of(node), Origin.of(node)
        if region.kind == "op":
            self.trail.composites.setdefault(origin.node, []).append(region.name)
        elif all(outer.kind != "op" for outer in self._scopes.regions):
            self.trail.calls.append((origin, region.name))
        self._scopes.open(region, origin.module, operands)

    def _close_region(self, returned: list[Tensor], live: list[ir.Value]) -> None:
        leaves, structure = pytree.tree_flatten([self._values[value] for value in live])
        outer = iter(self._scopes.close(returned, [x for x in leaves if isinstance(x, Tensor)]))
        leaves = [next(outer) if isinstance(x, Tensor) else x for x in leaves]
        self._values.update(zip(live, structure.unflatten(leaves), strict=True))

    def _return(self, operands: list[Any]) -> None:
        if self.problems:
            return
        self._builder.location = ir.Location.unknown()
        try:
            value = self._builder.runtime_sizes.value
            self._main.finish([x if isinstance(x, Tensor) else value(x) for x in operands])
        except Refusal as refusal:
            text = f"a returned number: {refusal.reason}; {refusal.way_out}"
            self.problems.append(Problem(Origin("output"), refusal.reason, text))

    def _convert(self, op: ir.Operation, node: fx.Node, operands: list[Any]) -> None:
        fakes = [self._source.fakes[result] for result in op.results]
        results = None
        try:
            results = self._lower(op, node, operands, pytree.tree_leaves(fakes))
        except Refusal as refusal:
            self._refuse(node, refusal)
        except (ArithmeticError, AssertionError, LookupError, TypeError, ValueError) as error:
            self._refuse(node, Refusal(f"its rule does not handle these arguments ({error!r})"))
        tensors = iter(results or ())

        def lowered(fake: Any) -> Any:
            if not isinstance(fake, torch.Tensor):
                return sizes.of(fake)
            if results is not None:
                return next(tensors)
            # A stand-in, so that the ops after a refused one are still examined.
            return self._builder.emit("constant", [], fake.shape, fake.dtype)

        self._values.update(zip(op.results, pytree.tree_map(lowered, fakes), strict=True))

    def _refuse(self, node: fx.Node, refusal: Refusal) -> None:
        inputs = pytree.tree_leaves([argument.meta.get("val") for argument in node.all_input_nodes])
        inherited = free_unbacked_symbols([x for x in inputs if isinstance(x, _SYMBOLIC)])
        # An op that has a rule is not to blame for a data-dependent size made by an earlier one.
        if not (self.problems and inherited and str(node.target) in RULES):
            self.problems.append(problems.describe(node, refusal))

    def _lower(
        self, op: ir.Operation, node: fx.Node, operands: list[Any], fakes: list[Any]
    ) -> list[Tensor]:
        name = _op_name(op)
        if _is_size_arithmetic(node):
            return []
        for fake in (*fakes, *(argument.meta.get("val") for argument in node.all_input_nodes)):
            problems.check_type(fake)
        if name not in RULES and not (is_custom(node.target) and _are_tensors(fakes)):
            raise problems.without_rule(node)
        if op in self._source.opaque:
            raise Refusal(self._source.opaque[op])
        if free_unbacked_symbols(fakes):
            raise problems.without_rule(node)
        types = tuple(_type_of(fake) for fake in fakes if isinstance(fake, torch.Tensor))
        if len(op.results) > 1 and node not in self._preserved:
            used = {user.args[1] for user in node.users if user.users}
            types = tuple(TensorType(t.shape, t.dtype, i in used) for i, t in enumerate(types))
        for size in (size for type_ in types for size in type_.shape):
            if not isinstance(size, int):
                self._builder.facts.require(size >= 1)
        origin = Origin.of(node)
        # Repeated blocks can share a body only if its checks do not name one of them.
        place = (replace(origin, module="") if self._scopes.regions else origin).place
        example = next((source.meta.get("val") for source in node.all_input_nodes), None)
        call = Call(name, self._builder, types, f"{origin.op or name}{place}", example)
        operands = self._scopes.local(operands)
        if name not in RULES:
            self.trail.custom_calls.add(origin.node)
            return write_custom_call(call, node, operands)
        if node in self._preserved and types:
            self.trail.composites.setdefault(origin.node, []).append(str(node.target))
            return write_composite(self._bodies, call, node, operands)
        return apply_rule(call, operands)


def _are_tensors(fakes: list[Any]) -> bool:
    return bool(fakes) and all(isinstance(fake, torch.Tensor) for fake in fakes)


def _type_of(fake: torch.Tensor) -> TensorType:
    return TensorType(sizes.shape_of(fake.shape), fake.dtype)


def _is_size_arithmetic(node: fx.Node) -> bool:
    """Such a node needs no rule: its sympy expression is computed where it is used."""
    value = node.meta.get("val")
    reads_data = torch.Tag.data_dependent_output in getattr(node.target, "tags", ())
    return isinstance(value, _NUMBERS) and not (reads_data and free_unbacked_symbols(value))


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
    if op.name in _NUMBER_CASTS:
        return operands
    raise UnsupportedError(f"torch-mlir's importer wrote {op.name}, which has no rule")
