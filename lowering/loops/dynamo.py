"""Teaches Dynamo to trace the loop, for `torch.compile` and strict export.

Dynamo's handler for a `BaseHOP` gives the op the results of its body, whereas a loop's results have
other shapes than its chunks.
"""

import dataclasses
from typing import Any

import torch
from torch import fx
from torch._dynamo.utils import specialize_symnode
from torch._dynamo.variables import BaseListVariable, TupleVariable, higher_order_ops
from torch._dynamo.variables.base import VariableTracker
from torch._dynamo.variables.builder import wrap_fx_proxy

from lowering.capture.patches.scalar_outputs import sizes_from_data
from lowering.capture.tracing.scalar_indices import ScalarIndices
from lowering.loops import contract, shapes
from lowering.loops.op import LOOP_FOR


class LoopVariable(higher_order_ops.TorchHigherOrderOperatorVariable):
    _HOP_NAME = contract.NAME

    def _call_function(
        self, tx: Any, args: list[VariableTracker], kwargs: dict[str, VariableTracker]
    ) -> VariableTracker:
        body, n_iter, *operands = args
        with sizes_from_data(tx.output.shape_env), shapes.own_scope(tx.fake_mode):
            graph, lifted = _trace_body(tx, body, operands)
            output = graph.output_node()
            is_single = not isinstance(output.args[0], tuple | list)
            output.args = (output.args if is_single else tuple(output.args[0]),)
            chunks = contract.chunks_of(fx.map_arg(output.args[0], _example_of))
            dims, max_sizes = (_constant(kwargs.get(name)) for name in ("dims", "max_sizes"))
            layout = dataclasses.asdict(contract.Layout.of(chunks, dims, max_sizes))
            module = fx.GraphModule(tx.output.nn_modules, graph)
            attribute = higher_order_ops.make_attr(
                tx, tx.output.install_subgraph("loop_body", module)
            )
            proxies = [value.as_proxy() for value in (n_iter, *operands)]
            results = _call(tx, LOOP_FOR, attribute, *proxies, *lifted, **layout)
        assert isinstance(results, TupleVariable)
        return results.items[0] if is_single else results


def _trace_body(tx: Any, body: VariableTracker, operands: list[VariableTracker]) -> Any:
    """Its graph, and the proxies of what that reads besides `i` and `operands`."""
    with higher_order_ops.discard_graph_changes(tx):
        i = _call(tx, torch.empty, (), dtype=torch.int64)
    # A float that varies would be read from a tensor inside the body, where few ops accept it.
    with (
        torch._dynamo.config.patch(specialize_float=True),
        ScalarIndices(_example_of(i.as_proxy().node)),
    ):
        _, graph, lifted = higher_order_ops.speculate_subgraph(
            tx,
            body,
            [i, *operands],
            {},
            contract.NAME,
            source_target=LOOP_FOR,
            set_subgraph_inputs="manual",
            supports_input_mutation=False,
        )
    return graph, lifted


def _call(tx: Any, function: Any, *args: Any, **kwargs: Any) -> VariableTracker:
    return wrap_fx_proxy(tx, tx.output.create_proxy("call_function", function, args, kwargs))


def _example_of(node: fx.Node) -> Any:
    return node.meta["example_value"]


def _constant(variable: Any) -> Any:
    """Fixes an integer that Dynamo has made dynamic, and guards on its value."""
    if variable is None:
        return None
    if isinstance(variable, BaseListVariable):
        return [_constant(item) for item in variable.items]
    return specialize_symnode(variable).as_python_constant()


def register() -> None:
    higher_order_ops._hop_name_to_variable_class[LOOP_FOR.name()] = LoopVariable
