"""Writes what a cut needs as a program of its own."""

import dataclasses
from collections.abc import Sequence

from torch_mlir import ir

from lowering.calling.signature import Signature, TensorSpec
from lowering.calling.structure import distinct
from lowering.program.data import ProgramData
from lowering.program.source_ops import SourceOp
from lowering.rewrites import programs
from lowering.stablehlo import blocks
from lowering.stablehlo.attributes import dtype_of
from lowering.stablehlo.functions import Function
from lowering.stablehlo.registry import TensorType
from lowering.stablehlo.sizes import Facts
from lowering.stablehlo.tensor import Tensor
from lowering.tools.extraction import layouts
from lowering.tools.extraction.closure import Closure
from lowering.tools.extraction.graph import Graph
from lowering.tools.extraction.selection import Cut


class Subprogram:
    def __init__(self, graph: Graph, cut: Cut) -> None:
        self._graph, self._cut = graph, cut
        self._closure = Closure(graph, cut)
        self.inputs = self._closure.inputs
        self._names = distinct(map(graph.name_of, self.inputs))

    def program(self) -> ProgramData:
        graph, closure = self._graph, self._closure
        module = ir.Module.create()
        _Writer(graph, closure, module, self._names).write(self._cut.outputs)
        for name, body in graph.functions.items():
            if name != "main":
                body.clone(ip=ir.InsertionPoint(module.body))
        names = [graph.weights[value] for value in closure.weights]
        return programs.finish(
            graph.program,
            module,
            weights={name: graph.program.weights[name] for name in names},
            signature=self._signature(),
            example_inputs=None,
            example_channels_last=(),
            source_ops=self._source_ops(),
            notes=(),
        )

    def _signature(self) -> Signature:
        graph, closure, outputs = self._graph, self._closure, self._cut.outputs
        conditions = [x for op in closure.ops for x in graph.shapes.conditions.get(op, ())]
        signature = Signature.of_tensors(
            list(map(self._spec, self._names, self.inputs)), [self._spec("", x) for x in outputs]
        )
        return dataclasses.replace(
            signature,
            ranges={str(symbol): bounds for symbol, bounds in closure.symbols.ranges.items()},
            guards=closure.symbols.guards(graph.program.signature.guards, conditions),
        )

    def _spec(self, name: str, value: ir.Value) -> TensorSpec:
        graph = self._graph
        shape = tuple(map(self._closure.symbols.describe, graph.shapes.of(value)))
        # StableHLO has only pairs of reals. The model's signature says which are complex.
        results = dict(zip(graph.results, graph.program.signature.results, strict=True))
        known = graph.specs.get(value) or results.get(value)
        if known and known.dtype.is_complex:
            return TensorSpec(name, known.dtype, shape[:-1])
        return TensorSpec(name, dtype_of(value), shape)

    def _source_ops(self) -> list[SourceOp]:
        """Those with ops in the subprogram, and the removed ones between them."""
        graph, sources = self._graph, self._graph.program.source_ops
        kept = {node for op in self._closure.ops for node in graph.holds[op]}
        kept |= {source.node for source in sources if source.part_of in kept}
        follows = kept | {name.partition(":")[0] for name in self._names}
        for source in sources:
            if not source.nodes and source.node not in follows and follows & {*source.inputs[:1]}:
                follows.add(source.node)
        for source in reversed(sources):
            if source.node in kept:
                kept |= {
                    x.node for x in sources if not x.nodes and x.node in source.inputs
                } & follows
        return [source for source in sources if source.node in kept]


class _Writer:
    def __init__(self, graph: Graph, closure: Closure, module: ir.Module, names: list[str]) -> None:
        self._graph, self._closure = graph, closure
        values = [*closure.weights, *closure.inputs]
        types = [
            TensorType(tuple(map(closure.symbols.restate, graph.shapes.of(value))), dtype_of(value))
            for value in values
        ]
        locations = [*(value.location for value in closure.weights), *map(ir.Location.name, names)]
        self._main = Function(module, "main", types, Facts(closure.symbols.ranges), locations)
        self._builder = self._main.builder
        self._copies = {
            value: self._at_edge(value, argument.value)
            for value, argument in zip(values, self._main.arguments, strict=True)
        }

    def write(self, outputs: Sequence[ir.Value]) -> None:
        for op in self._closure.ops:
            self._builder.location = op.location
            operands = {value: self._copy_of(value) for value in self._graph.reads[op]}
            copy = op.clone(ip=self._builder.state.end).operation
            for inner in (copy, *blocks.nested_operations(copy)):
                for position, operand in enumerate(list(inner.operands)):
                    inner.operands[position] = operands.get(operand, operand)
            for result, copied in zip(op.results, copy.results, strict=True):
                self._copies.setdefault(result, copied)
        self._builder.location = ir.Location.unknown()
        results = [self._at_edge(value, self._copy_of(value)) for value in outputs]
        self._main.finish([Tensor(self._builder, x, x.type.shape, dtype_of(x)) for x in results])

    def _copy_of(self, value: ir.Value) -> ir.Value:
        if value not in self._copies:
            sizes = list(map(self._closure.symbols.restate, self._graph.shapes.held_sizes(value)))
            builder, rank = self._builder, value.type.rank
            number = builder.vector(sizes) if rank else builder.tensor(sizes[0], dtype_of(value))
            self._copies[value] = number.value
        return self._copies[value]

    def _at_edge(self, value: ir.Value, copy: ir.Value) -> ir.Value:
        order = self._graph.order_at_edge(value) if self._graph.is_data(value) else None
        return layouts.pin(copy, order, self._builder.state.end) if order else copy
