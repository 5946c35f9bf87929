"""Imports a graph into the Torch dialect. Every use of the FX importer's private hooks is here."""

import operator
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import fx
from torch.utils import _pytree as pytree
from torch_mlir import ir
from torch_mlir.dialects import torch as torch_dialect
from torch_mlir.extras import fx_importer

from lowering.program.origin import Origin
from lowering.stablehlo.bindings import new_context
from lowering.stablehlo.locations import location

COMPLEX_NUMBER = "torch.complex_number"  # The Torch dialect has no constant for one.
# The importer lacks one of PyTorch's numbers for these, and has the others wrong.
_COMPLEX_CODES = {torch.complex32: 8, torch.complex64: 9, torch.complex128: 10}
_SYMBOLIC = (torch.SymInt, torch.SymFloat, torch.SymBool)
_INTEGER_ARITHMETIC = (operator.add, operator.sub, operator.mul, operator.floordiv)


@dataclass
class TorchModule:
    """Torch-dialect IR, with what its types cannot hold: each value's symbolic shape."""

    module: ir.Module
    nodes: dict[ir.Operation, fx.Node] = field(default_factory=dict)
    fakes: dict[ir.Value, Any] = field(default_factory=dict)
    values: dict[fx.Node, ir.Value] = field(default_factory=dict)
    subgraphs: dict[fx.Node, ir.Block] = field(default_factory=dict)  # By the node that names one.
    # Ops that stand in for a node that the importer could not express, with the reason.
    opaque: dict[ir.Operation, str] = field(default_factory=dict)

    @property
    def body(self) -> ir.Block:
        return self.module.body.operations[0].regions[0].blocks[0]

    def __str__(self) -> str:
        return str(self.module.operation.get_asm(enable_debug_info=True, use_local_scope=True))


def import_graph(graph: fx.Graph, context: ir.Context | None = None) -> TorchModule:
    """Imports a functional graph whose placeholders are its weights and inputs."""
    context = context or new_context()
    torch_dialect.register_dialect(context)
    imported = TorchModule(ir.Module.create(ir.Location.unknown(context)))

    class NodeImporter(_NodeImporter):
        record = imported

    importer = fx_importer.FxImporter(module=imported.module, graph_node_importer_cls=NodeImporter)
    importer._cc = _ContextCache(context, py_attr_tracker=importer._py_attr_tracker)
    with context:
        importer.import_stateless_graph(graph)
    return imported


class _ContextCache(fx_importer.ContextCache):
    def get_node_location(self, node: fx.Node) -> ir.Location:
        return location(Origin.of(node), self._c)

    def value_info_to_type(self, val: Any, **_: Any) -> ir.Type:
        if isinstance(val, list | tuple):
            return ir.Type.parse("!torch.list<vtensor>", self._c)
        if not isinstance(val, torch.Tensor):
            return super().value_info_to_type(val)
        if val.dtype not in fx_importer.TORCH_DTYPE_TO_MLIR_TYPE_ASM:
            return ir.Type.parse("!torch.vtensor", self._c)
        return self.get_vtensor_type(val.shape, val.dtype)


class _NodeImporter(fx_importer.GraphNodeImporter):
    """Imports every node, even one that cannot be lowered, so that one error can list them all."""

    record: TorchModule

    def bind_node_value(self, node: fx.Node, value: ir.Value, result_index: int = 0) -> None:
        super().bind_node_value(node, value, result_index)
        self.record.values.setdefault(node, value)
        fake: Any = node.meta.get("val")
        self.record.fakes[value] = fake[result_index] if node in self._multi_result_nodes else fake

    def import_nodes(self, nodes: Iterable[fx.Node], **_: Any) -> None:
        arguments = iter(self._b.arguments)
        for node in nodes:
            loc = self._cc.get_node_location(node)
            if node.op == "placeholder":
                argument = next(arguments)
                argument.set_location(loc)
                self.bind_node_value(node, argument)
            elif node.op == "output" or node.target is operator.getitem:
                super().import_nodes([node])
            elif node.op == "get_attr":
                self._import_subgraph(node)
            elif node.op == "call_function":
                with ir.InsertionPoint(self._b), loc:
                    self._mark(node, self._import_call(loc, node))

    def _import_argument(self, loc: ir.Location, arg: Any, expected_jit_type: Any = None) -> Any:
        if isinstance(arg, torch.dtype) and arg.is_complex:
            arg = _COMPLEX_CODES[arg]
        elif isinstance(arg, torch.dtype) and arg not in fx_importer.TORCH_DTYPE_TO_INT:
            arg = str(arg)  # Such as int4, which only names a range.
        if not isinstance(arg, complex):
            return super()._import_argument(loc, arg, expected_jit_type)
        return ir.Operation.create(
            "torch.operator",
            attributes={"name": ir.StringAttr.get(COMPLEX_NUMBER)},
            results=[ir.Type.parse("!torch.number")],
            operands=[self._import_argument(loc, part) for part in (arg.real, arg.imag)],
        ).result

    def _import_subgraph(self, node: fx.Node) -> None:
        """It becomes a function, which its higher-order op names."""
        module = operator.attrgetter(str(node.target))(node.graph.owning_module)
        if isinstance(module, fx.GraphModule):
            function = self.fx_importer.import_stateless_graph(
                module.graph, func_name=node.name, func_visibility="private"
            )
            self.record.subgraphs[node] = function.regions[0].blocks[0]

    def _import_call(self, loc: ir.Location, node: fx.Node) -> str | None:
        """Returns why the node had to be imported as an opaque op, if it had to."""
        if isinstance(node.target, torch._ops.OpOverload):
            try:
                # Naming the target skips the stock rewrites, which drop assertions.
                self._import_torch_op_overload(loc, node, node.target)
            except (AssertionError, KeyError, RuntimeError, TypeError, ValueError) as error:
                self._import_generic(loc, node)
                return f"torch-mlir cannot import its arguments ({error})"
        elif node.target in _INTEGER_ARITHMETIC and all(map(_is_integer, node.args)):
            self._import_symbolic_torch_op(loc, node, node.target)
        else:
            self._import_generic(loc, node)
            is_number = isinstance(node.meta.get("val"), (*_SYMBOLIC, int, float))
            if not (is_number or isinstance(node.target, torch._ops.HigherOrderOperator)):
                return "it is not an ATen op"
        return None

    def _import_generic(self, loc: ir.Location, node: fx.Node) -> None:
        fakes = node.meta.get("val")
        if isinstance(fakes, tuple | list):
            self._multi_result_nodes.add(node)
        else:
            fakes = [fakes]
        operands = []
        for arg in pytree.tree_leaves((node.args, node.kwargs)):
            if isinstance(arg, fx.Node) and (arg, 0) in self._v:
                operands.append(self.resolve_node_value(arg))
            elif isinstance(arg, float) or (isinstance(arg, int) and arg.bit_length() < 64):
                operands.append(self._import_argument(loc, arg))
        operation = ir.Operation.create(
            "torch.operator",
            attributes={"name": ir.StringAttr.get(f"torch.{Origin.op_name(node)}")},
            results=[self._cc.value_info_to_type(fake) for fake in fakes],
            operands=operands,
        )
        subgraphs = [self.record.subgraphs.get(argument) for argument in node.all_input_nodes]
        if names := [block.owner.attributes["sym_name"].value for block in subgraphs if block]:
            references = [ir.FlatSymbolRefAttr.get(name) for name in names]
            operation.attributes["subgraphs"] = ir.ArrayAttr.get(references)
        for index, value in enumerate(operation.results):
            self.bind_node_value(node, value, index)

    def _mark(self, node: fx.Node, opaque: str | None) -> None:
        value = self._v.get((node, 0))
        # Indexing a block walks it, so that is left to the few ops without a result.
        owner = self._b.operations[len(self._b.operations) - 1] if value is None else value.owner
        self.record.nodes[owner.operation] = node
        if opaque:
            self.record.opaque[owner.operation] = opaque


def _is_integer(arg: Any) -> bool:
    return type(arg) is int or (isinstance(arg, fx.Node) and type(arg.meta["val"]) is torch.SymInt)
