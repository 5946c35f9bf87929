"""Writes the loop as an ONNX `Loop`, which collects each output's chunks in a sequence."""

import functools
import itertools
from collections.abc import Sequence
from typing import Any

import onnx_ir as ir
import sympy
import torch
from torch import fx
from torch.onnx._internal.exporter._torchlib.ops.hop import call_op

from lowering.calling.symbolic import linear_form
from lowering.errors import UnsupportedError
from lowering.loops import contract

# The sympy functions that a size is made of, by class name.
_OPS = {name: name for name in ("Add", "Mul", "Max", "Min", "Mod", "Pow")} | {
    "FloorDiv": "Div",
    "CleanDiv": "Div",
    "PythonMod": "Mod",
}


def write_loop(
    body: ir.Function, n_iter: Any, *operands: Any, dims: Sequence[int], max_sizes: Any = None
) -> Sequence[ir.Value]:
    count = _call("Cast", _value(n_iter), to=ir.DataType.INT64)
    count = _unless(_call("Less", count, _value(0)), count, contract.NEGATIVE_COUNT)
    values = [_value(operand) for operand in operands]
    sequences = call_op(
        "Loop",
        count,
        _value(True),
        *(_call("SequenceEmpty", dtype=chunk.dtype) for chunk in body.outputs),
        body=_iteration(body, values),
        _num_outputs=len(dims),
    )
    # An empty sequence cannot be concatenated.
    graph = body.inputs[0].meta["node"].graph
    sizes = _Sizes(graph.find_nodes(op="placeholder")[1:], values)
    empties = [
        ir.node("Expand", [_value(0, chunk.dtype), sizes.empty_shape(node, dim)])
        for chunk, node, dim in zip(body.outputs, graph.output_node().args[0], dims, strict=True)
    ]
    joined = [
        ir.node("ConcatFromSequence", [sequence], {"axis": dim})
        for sequence, dim in zip(sequences, dims, strict=True)
    ]
    results = call_op(
        "If",
        _call("Greater", count, _value(0)),
        then_branch=_branch(f"{body.name}_joined", joined),
        else_branch=_branch(f"{body.name}_empty", empties),
        _num_outputs=len(dims),
    )
    if max_sizes is None:
        return results
    return [_bounded(*each) for each in zip(itertools.count(), results, dims, max_sizes)]


def _bounded(output: int, result: ir.Value, dim: int, bound: int) -> ir.Value:
    size = _call("Gather", _call("Shape", result), _value(dim))
    is_over = _call("Greater", size, _value(bound))
    return _unless(is_over, result, contract.overflow(output, dim, bound))


def _unless(is_wrong: ir.Value, value: ir.Value, rule: str) -> ir.Value:
    """ONNX has no assertion, but an index that is out of bounds is an error."""
    index = _call("Cast", is_wrong, to=ir.DataType.INT64)
    checked = _call("Gather", _call("Unsqueeze", value, _value([0])), index)
    checked.producer().doc_string = f"Fails if {rule}."  # type: ignore[union-attr]
    return checked


def _iteration(body: ir.Function, operands: Sequence[ir.Value]) -> ir.Graph:
    i = ir.val(f"{body.name}_i", ir.DataType.INT64, [])
    go_on = ir.val(f"{body.name}_go_on", ir.DataType.BOOL, [])
    dtypes: list[Any] = [chunk.dtype for chunk in body.outputs]
    sequences = [
        ir.Value(name=f"{body.name}_chunks_{k}", type=ir.SequenceType(ir.TensorType(dtype)))
        for k, dtype in enumerate(dtypes)
    ]
    # Inlining renames what the body returns, which may be an operand and so an input of the model.
    copies = [ir.node("Identity", [operand]) for operand in operands]
    arguments = [i, *(copy.outputs[0] for copy in copies)]
    call = ir.node(body.name, arguments, domain=body.domain, num_outputs=len(sequences))
    carried = [ir.node("Identity", [go_on])]
    carried += [ir.node("SequenceInsert", x) for x in zip(sequences, call.outputs, strict=True)]
    results = [node.outputs[0] for node in carried]
    for result, like in zip(results, [go_on, *sequences], strict=True):
        result.type = like.type
    nodes = [*copies, call, *carried]
    return _graph(f"{body.name}_iteration", [i, go_on, *sequences], nodes, results)


def _branch(name: str, nodes: Sequence[ir.Node]) -> ir.Graph:
    return _graph(name, [], nodes, [node.outputs[0] for node in nodes])


def _graph(
    name: str, inputs: Sequence[ir.Value], nodes: Sequence[ir.Node], outputs: Sequence[ir.Value]
) -> ir.Graph:
    # ONNX allows no value to have the name of one in an enclosing graph.
    for position, value in enumerate(value for node in nodes for value in node.outputs):
        value.name = f"{name}_{position}"
    return ir.Graph(inputs, outputs, nodes=nodes, name=name)


class _Sizes:
    """Computes sizes of the body's chunks outside the loop, from the loop's operands."""

    def __init__(self, parameters: Sequence[fx.Node], operands: Sequence[ir.Value]) -> None:
        self._holders: dict[sympy.Expr, tuple[ir.Value, int | None]] = {}
        for parameter, operand in zip(parameters, operands, strict=True):
            fake = parameter.meta["val"]
            sizes = enumerate(fake.shape) if isinstance(fake, torch.Tensor) else [(None, fake)]
            for axis, size in sizes:
                if isinstance(size, torch.SymInt):
                    self._holders.setdefault(size.node.expr, (operand, axis))
        self._symbols = {symbol for size in self._holders for symbol in size.free_symbols}

    def empty_shape(self, chunk: fx.Node, dim: int) -> ir.Value:
        """A size that depends on an iteration's data is 0, as in eager."""
        sizes = [sympy.sympify(size) for size in chunk.meta["val"].shape]
        sizes[dim] = sympy.S.Zero
        known = [size if size.free_symbols <= self._symbols else sympy.S.Zero for size in sizes]
        return _call("Concat", *map(self._compute, known), axis=0)

    def _compute(self, size: sympy.Expr) -> ir.Value:
        """As a vector of one element."""
        if size.is_Integer:
            return _value([int(size)])
        if size in self._holders:
            holder, axis = self._holders[size]
            if axis is None:
                return _call("Reshape", holder, _value([1]))
            return _call("Shape", holder, start=axis, end=axis + 1)
        if name := _OPS.get(type(size).__name__):
            return functools.reduce(functools.partial(_call, name), map(self._compute, size.args))
        for known in self._holders:
            if (form := linear_form(known)) and form[0] == size:
                scaled = _call("Sub", self._compute(known), _value([form[2]]))
                return _call("Div", scaled, _value([form[1]]))
        raise UnsupportedError(
            f"{contract.NAME}: the size {size} of a chunk cannot be computed for a loop with no "
            "iteration; compute it outside body_fn"
        )


def _value(given: Any, dtype: ir.DataType | None = None) -> ir.Value:
    if isinstance(given, ir.Value):
        return given
    return _call("Constant", value=ir.tensor(given, dtype))


def _call(name: str, *operands: ir.Value, **attributes: Any) -> ir.Value:
    return call_op(name, *operands, **attributes)[0]
