"""Turns a static program into a graph of LiteRT's ops, or refuses it by op and line."""

import contextlib
import dataclasses
import math
from collections.abc import Sequence

import torch
from torch_mlir import ir

from lowering.calling.signature import TensorSpec
from lowering.errors import UnsupportedError
from lowering.integrations.tflite import control, facts, nodes, quantization, reach, values
from lowering.integrations.tflite import indexing as indexing
from lowering.integrations.tflite import products as products
from lowering.integrations.tflite.nodes import Node, Region, Steps
from lowering.integrations.tflite.rules import RULES, Call, combiner_of
from lowering.integrations.tflite.values import Value
from lowering.program.data import ProgramData
from lowering.program.origin import Origin
from lowering.rewrites import programs
from lowering.stablehlo import (
    attributes,
    blocks,
    evaluation,
    folding,
    kinds,
    locations,
    printing,
    weights,
)
from lowering.stablehlo.registry import Refusal
from lowering.support.notices import warn

# What depends on no input is computed now, and stays a tensor until an op of LiteRT's reads it.
Known = torch.Tensor | Value

_ARITHMETIC = ("add", "subtract", "multiply", "divide")
_MOST_NAMED = 3
_MOST_ELEMENTS = 2**31 - 1
_MOST_COMPUTED = 2**27  # By one op on constants, beyond those that it is given.
_BOUND_IT = "if its size depends on data, bound that with torch._check"


def translate(program: ProgramData) -> Region:
    """Of a flat program. The weights become constants."""
    start, translator = nodes.now(), _Translator(program)
    specs = program.signature.inputs
    arguments = [Node("argument", (), _shape(spec), spec.dtype) for spec in specs]
    with programs.parsed(program.clean_text) as module, torch.no_grad():
        translator.read(module)
        given: list[Known] = [x.detach().cpu() for x in program.weights.values()]
        given += map(translator.argument, specs, arguments)
        results = translator.run(blocks.entry_block(translator.functions["main"]), given)
        returned = list(map(translator.result, program.signature.results, results))
    translator.report()
    return Region(start, arguments, returned)


def _shape(spec: TensorSpec) -> tuple[int, ...]:
    return tuple(size for size in spec.shape if isinstance(size, int))


def _as_value(x: Known) -> Value:
    return x if isinstance(x, Value) else values.constant(x)


def _opaque(x: Value) -> Value:
    """The converter would regroup arithmetic on constants, and multiply by their reciprocals."""
    if x.node.data is None or not x.is_float:
        return x
    bits = nodes.constant(x.node.data.contiguous().view(torch.int32))
    return x.with_node(nodes.retyped("bitcast", bits, torch.float32))


def _stand_in(shape: Sequence[int], dtype: torch.dtype) -> Value:
    """For a refused result, so that the search for more refusals goes on."""
    return Value.of(Node("refused", (), tuple(shape), values.HELD_AS.get(dtype, torch.float32)))


class _Translator:
    def __init__(self, program: ProgramData) -> None:
        self.functions: dict[str, ir.Operation] = {}
        self._sources = {node: op for op in program.source_ops for node in (op.node, *op.nodes)}
        self._values: dict[ir.Value, Known] = {}
        self._callers: list[ir.Operation] = []
        self._problems: dict[str, str] = {}
        self._warnings: dict[str, dict[str, None]] = {}

    def read(self, module: ir.Module) -> None:
        self.functions = blocks.functions_of(module)
        self._exposed, self._watched = reach.exposed(self.functions), reach.watched(self.functions)
        self._rounded = reach.rounded(self.functions)

    def argument(self, spec: TensorSpec, node: Node) -> Known:
        if 0 in node.shape:
            return torch.empty(node.shape, dtype=spec.dtype)
        try:
            return Value.of(nodes.cast(node, values.held_as(spec.dtype))).knowing(facts.GIVEN)
        except Refusal as refusal:
            self._refuse(f"argument '{spec.name}'", refusal)
            return _stand_in(node.shape, spec.dtype)

    def result(self, spec: TensorSpec, x: Known) -> Node:
        shape = _shape(spec)
        try:
            if 0 not in shape:
                return nodes.cast(_as_value(x).dense(), spec.dtype)
            values.held_as(spec.dtype)
            return _empty(shape, spec.dtype)
        except Refusal as refusal:
            self._refuse(f"result '{spec.name}'", refusal)
            return _stand_in(shape, spec.dtype).node

    def run(self, block: ir.Block, arguments: Sequence[Known]) -> list[Known]:
        self._values.update(zip(block.arguments, arguments, strict=True))
        ops, end = blocks.split(block)
        for op in ops:
            operands = [self._values[x] for x in op.operands]
            try:
                results = self._fold(op, operands) or self._write(op, operands)
            except Refusal as refusal:
                if not any(isinstance(x, Value) and x.node.op == "refused" for x in operands):
                    self._refuse(self._describe(op), refusal)
                results = [_stand_in(x.type.shape, attributes.dtype_of(x)) for x in op.results]
            self._values.update(zip(op.results, results, strict=True))
        return [self._values[x] for x in end.operands]

    def _fold(self, op: ir.Operation, operands: Sequence[Known]) -> list[Known] | None:
        if op.results and all(0 in x.type.shape for x in op.results):
            return [torch.empty(x.type.shape, dtype=attributes.dtype_of(x)) for x in op.results]
        tensors = [x for x in operands if isinstance(x, torch.Tensor)]
        if len(tensors) != len(operands) or op.name in (kinds.COMPOSITE, *kinds.CONTROL_FLOW):
            return None
        if kinds.of(op) == "constant" and (value := op.attributes["value"]).is_splat:
            one = ir.RankedTensorType.get([], value.type.element_type)
            scalar = weights.to_tensor(ir.DenseElementsAttr.get_splat(one, value.get_splat_value()))
            return [scalar.expand(value.type.shape)]
        if kinds.of(op) == "convert" and values.is_narrow_weight(tensors[0]):
            return None
        needed = folding.as_needed(op, tensors)
        if op.results and kinds.of(op) != "constant":
            held = sum(folding.compact(x).numel() for x in needed)
            if folding.elements_in(op, needed) - held > _MOST_COMPUTED:
                raise Refusal("the file would hold a table of over 2**27 elements", _BOUND_IT)
        with contextlib.suppress(evaluation.NotEvaluated):
            return [evaluation.compute(op, needed).expand(op.result.type.shape)]
        return None

    def _write(self, op: ir.Operation, operands: Sequence[Known]) -> Sequence[Known]:
        if op.name == kinds.COMPOSITE:
            self._callers.append(op)
            try:
                return self._composite(op, operands)
            finally:
                self._callers.pop()
        if any(math.prod(x.type.shape) > _MOST_ELEMENTS for x in op.results):
            raise Refusal("LiteRT's tensors have fewer than 2**31 elements", _BOUND_IT)
        if kinds.of(op) not in RULES:
            raise Refusal(f"LiteRT has nothing for {op.name}", "write it with other ops")
        for result in op.results:
            values.held_as(attributes.dtype_of(result))
        given = list(map(_as_value, operands))
        if any(x.node.op == "refused" for x in given):
            raise Refusal("it follows from a refused op")
        given = self._as_needed(op, given)
        call = self._call(op, _facts_of(op, given))
        written = RULES[kinds.of(op)](call, *given)
        if not isinstance(written, Value):
            return self._named(op, written)
        return self._named(op, [written.knowing(call.facts)])

    def _as_needed(self, op: ir.Operation, operands: list[Value]) -> list[Value]:
        """A network's inputs count as finite, unless it looks for infinities itself."""
        is_in_network = any(x.facts.is_activation for x in operands)
        if not is_in_network and kinds.of(op) in _ARITHMETIC and op.result in self._rounded:
            operands = list(map(_opaque, operands))
        is_shown = not is_in_network and not self._exposed.isdisjoint(op.results)
        if is_shown or blocks.is_on_scalars(op) or not self._watched.isdisjoint(op.results):
            return operands
        return [x.knowing(x.facts.with_finite_inputs()) for x in operands]

    def _composite(self, op: ir.Operation, operands: Sequence[Known]) -> Sequence[Known]:
        name, body = blocks.name_of(op), blocks.entry_block(self.functions[blocks.callee(op)])
        if name in quantization.COMPOSITES:

            def plainly() -> Value:
                return _as_value(self.run(body, operands)[0])

            settings = printing.to_python(blocks.settings_of(op))
            return self._named(op, [quantization.translate(name, settings, operands, plainly)])
        if not any(isinstance(x, Value) for x in operands):
            return self.run(body, operands)
        call = self._call(op, facts.Facts())
        return self._named(op, control.composite(call, body, list(map(_as_value, operands))))

    def _call(self, op: ir.Operation, known: facts.Facts) -> Call:
        def note(text: str) -> None:
            self._warnings.setdefault(text, {})[self._describe(op)] = None

        return Call(op, known, lambda block, xs: list(map(_as_value, self.run(block, xs))), note)

    def _named(self, op: ir.Operation, results: Sequence[Value]) -> Sequence[Value]:
        """The file's tensors take their names from the model's nodes."""
        name, pending = self._node_of(op), [x.node for x in results]
        while pending and name:
            if not (node := pending.pop()).source:
                node.source = name
                pending += node.operands
        return results

    def _node_of(self, op: ir.Operation) -> str:
        return next(filter(None, map(locations.node_of, (op, *reversed(self._callers)))), "")

    def _describe(self, op: ir.Operation) -> str:
        if source := self._sources.get(self._node_of(op)):
            return source.op + Origin("", "", source.module, source.file, source.line).place
        return str(op.name) + locations.at(op)

    def _refuse(self, subject: str, refusal: Refusal) -> None:
        self._problems.setdefault(subject, f"{subject}: {refusal.reason}; {refusal.way_out}")

    def report(self) -> None:
        if count := len(self._problems):
            heading = f"cannot lower {count} op{'s' * (count != 1)} for LiteRT:"
            raise UnsupportedError("\n  ".join([heading, *self._problems.values()]))
        for text, subjects in self._warnings.items():
            first, rest = list(subjects)[:_MOST_NAMED], len(subjects) - _MOST_NAMED
            warn(
                f"on LiteRT, each of these {text}: {', '.join(first)}"
                + f", and {rest} more" * (rest > 0)
            )


def _facts_of(op: ir.Operation, operands: Sequence[Value]) -> facts.Facts:
    kind, floats = kinds.of(op), [x.facts for x in operands if x.is_float]
    if kind in ("reduce", "reduce_window"):
        kind, floats = combiner_of(op) or "", floats[:1]
    is_square = kind == "multiply" and len(set(op.operands)) == 1
    known = facts.of_result(kind, floats, is_square)
    # What only weights and constants go into is a weight.
    is_fixed = all(x.facts.is_quantized_weight or x.node.data is not None for x in operands)
    is_weight = is_fixed and any(x.facts.is_quantized_weight for x in operands)
    return dataclasses.replace(known, is_quantized_weight=is_weight)


def _empty(shape: tuple[int, ...], dtype: torch.dtype) -> Node:
    """The interpreter cannot return an empty constant, and the converter folds no dequantize."""
    row = nodes.dequantize(nodes.constant(torch.ones(1, dtype=torch.int8), Steps((1.0,))))
    none = row.like("slice", nodes.integers([0]), nodes.integers([0]), shape=[0])
    return nodes.cast(none.like("reshape", nodes.integers(shape), shape=shape), dtype)
