"""Traces a loop's body into a graph that takes, as operands, whatever it reads from outside.

PyTorch's own control flow leaves this to Dynamo. Doing without lets a body be any Python that
non-strict export accepts, and keeps the module paths and the hooks of the modules that it calls.
"""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch import fx
from torch._higher_order_ops.utils import _maybe_run_with_interpreter, reenter_make_fx
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.export import _trace  # Its names may not exist yet: importing it imports this module.
from torch.fx.experimental import proxy_tensor
from torch.utils import _pytree as pytree

from lowering.capture.graphs.memory import declared_writes, memories
from lowering.capture.graphs.nodes import calls
from lowering.capture.tracing.scalar_indices import ScalarIndices
from lowering.loops import contract, shapes


def trace_body(
    outer: Any, mode: FakeTensorMode, body: Callable[..., Any], operands: Sequence[Any]
) -> tuple[fx.GraphModule, list[Any], Any]:
    """Returns a graph of `(i, *operands)`, those operands, and what `body` returned.

    `outer` is the tracer of the graph that will hold the loop.
    """
    lifted = _Lifted(outer)
    returned = []

    def run(i: torch.Tensor) -> tuple[torch.Tensor, ...]:
        lifted.attach(proxy_tensor.get_proxy_mode().tracer)  # type: ignore[union-attr]
        with ScalarIndices(i):
            returned.append(_maybe_run_with_interpreter(body)(i, *operands))
        return contract.chunks_of(returned[0])

    with _outer_tracing_paused(), mode, shapes.own_scope(mode):
        module = reenter_make_fx(run)(shapes.unknown_index())
    operands = lifted.finish(module)
    _name_modules_as_export_does(module.graph)
    if _writes_to_operand(module):
        raise contract.misuse(
            "body_fn writes to i or to a tensor from outside, which only eager can do; "
            "write to a clone, and return the chunks"
        )
    return module, operands, returned[0]


def _name_modules_as_export_does(graph: fx.Graph) -> None:
    """Export wraps the model, and takes the wrapper out of module paths only in its main graph."""
    for node in graph.nodes:
        if stack := node.meta.get("nn_module_stack"):
            node.meta["nn_module_stack"] = pytree.tree_map(_trace._strip_root, stack)


def _writes_to_operand(body: fx.GraphModule) -> bool:
    outside = memories(body.graph.find_nodes(op="placeholder"))
    return any(outside & memories(declared_writes(node)) for node in calls(body))


@contextlib.contextmanager
def _outer_tracing_paused() -> Iterator[None]:
    with (
        proxy_tensor.disable_proxy_modes_tracing(),
        proxy_tensor._temp_remove_pre_dispatch_torch_function_mode(),
        proxy_tensor._temp_remove_metadata_torch_function_mode(),
    ):
        yield


class _Lifted:
    """Gives the body's graph a placeholder for a value of the outer graph when it is first read."""

    def __init__(self, outer: Any) -> None:
        self._outer = outer
        self._values: dict[fx.Node, Any] = {}

    def attach(self, inner: Any) -> None:
        self._inner = inner
        inner.tensor_tracker = _Tracker(inner.tensor_tracker, self._lift_tensor)
        inner.symnode_tracker = _Tracker(inner.symnode_tracker, self._lift_number)

    def finish(self, module: fx.GraphModule) -> list[Any]:
        """Lifts the tensor constants too, since export allows none in a sub-graph."""
        graph = module.graph
        constants: dict[str, fx.Node] = {}
        for node in graph.find_nodes(op="get_attr"):
            if isinstance(constant := getattr(module, node.target), torch.Tensor):
                if node.target not in constants:
                    constants[node.target] = self._placeholder(graph, constant)
                    constants[node.target].meta["val"] = node.meta["val"]
                node.replace_all_uses_with(constants[node.target])
                graph.erase_node(node)
        for name in constants:
            delattr(module, name)
        for node in [node for node in self._values if not node.users]:
            graph.erase_node(node)
            del self._values[node]
        graph.set_codegen(fx.CodeGen())
        module.recompile()
        return list(self._values.values())

    def _lift_tensor(self, tensor: torch.Tensor) -> None:
        if self._outer.tensor_tracker.get(tensor) is not None:
            self._lift(tensor)

    def _lift_number(self, number: Any) -> None:
        expr, outer = number.node.expr, self._outer
        if not number.node.is_symbolic() or expr in self._inner.sympy_expr_tracker:
            return
        if outer.symnode_tracker.get(number) is not None or expr in outer.sympy_expr_tracker:
            self._lift(number)

    def _lift(self, value: Any) -> None:
        proxy = fx.Proxy(self._placeholder(self._inner.graph, value), self._inner)
        with proxy_tensor.disable_proxy_modes_tracing():
            proxy_tensor.track_tensor_tree(value, proxy, constant=None, tracer=self._inner)

    def _placeholder(self, graph: fx.Graph, value: Any) -> fx.Node:
        placeholders = graph.find_nodes(op="placeholder")
        with graph.inserting_after(placeholders[-1]):
            node = graph.placeholder(f"operand_{len(self._values)}")
        self._values[node] = value
        return node


class _Tracker:
    """A tracer's table from values to proxies, which tries `lift` on a value that it lacks."""

    def __init__(self, table: Any, lift: Callable[[Any], None]) -> None:
        self._table, self._lift = table, lift

    def get(self, value: Any, default: Any = None) -> Any:
        if value not in self._table:
            self._lift(value)
        return self._table.get(value, default)

    def __contains__(self, value: Any) -> bool:
        return value in self._table

    def __getitem__(self, value: Any) -> Any:
        if (proxy := self.get(value)) is None:
            raise KeyError(value)
        return proxy

    def __setitem__(self, value: Any, proxy: Any) -> None:
        self._table[value] = proxy

    def __getattr__(self, name: str) -> Any:
        return getattr(self._table, name)
