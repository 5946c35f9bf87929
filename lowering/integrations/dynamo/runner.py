"""Runs one of AOTAutograd's graphs, as partitions of native code and ops in eager."""

import operator
from collections.abc import Collection, Iterator, Sequence
from typing import Any

import torch
from torch import fx
from torch.utils import _pytree as pytree

from lowering.capture.decompositions.random import BERNOULLI_LIKE
from lowering.capture.functional.expansion import Unexpandable
from lowering.capture.graphs import editing
from lowering.importer.rules import RULES
from lowering.integrations.dynamo import layout, nodes
from lowering.integrations.dynamo.context import Context
from lowering.integrations.dynamo.partition import Partition
from lowering.integrations.dynamo.plan import InEager, Plan, Step, traced_orders
from lowering.integrations.dynamo.symbols import Symbols
from lowering.stablehlo.registry import rule_key

aten = torch.ops.aten

# These see what compiled code does not have: strides and storage.
_SEE_MEMORY = (aten.as_strided, aten.as_strided_copy, aten.as_strided_scatter, aten.resize)
_CHECK_OF_A_MATRIX = aten._linalg_check_errors.default  # It raises an exception of its own type.
# These take only the shape, the dtype and the strides of their first operand.
_DRAWN_LIKE = (
    *(BERNOULLI_LIKE, aten.bernoulli.p, aten.normal_functional.default, aten.uniform.default),
    *(aten.cauchy, aten.exponential, aten.geometric, aten.log_normal, aten.random),
    *(aten.rand_like, aten.randint_like, aten.randn_like),
)


def prepare(module: fx.GraphModule, context: Context) -> None:
    """Finds the nodes that stay in eager, and expands the others. It may add guards."""
    symbols = Symbols(module.graph)
    for node in list(module.graph.nodes):
        if node.target in _DRAWN_LIKE or editing.packet(node) in _DRAWN_LIKE:
            _draw_ahead(node, symbols)
        elif node.op == "call_function":
            try:
                _refuse_unfit(node)
                context.expander.prepare(node)
            except Unexpandable as error:
                node.meta[nodes.EAGER] = str(error) or None


def _draw_ahead(node: fx.Node, symbols: Symbols) -> None:
    """Then the draw need not wait for any compiled code."""
    like = node.all_input_nodes[0]
    if nodes.is_dense_on_cpu(nodes.fake_of(like)) and layout.order_of(nodes.fake_of(like)):
        with node.graph.inserting_before(node):
            node.update_arg(0, symbols.add_blank(like, filled=False))
    node.meta[nodes.EAGER] = None


def _refuse_unfit(node: fx.Node) -> None:
    op: Any = node.target
    inner = [x for graph in editing.subgraphs(node) for x in editing.all_nodes(graph)]
    if any(map(nodes.is_random, inner)):
        raise Unexpandable("an op inside it is random")
    if nodes.is_random(node):
        is_waiting = any(x.op != "placeholder" for x in node.all_input_nodes if nodes.computes(x))
        raise Unexpandable("it is random, and depends on the data" * is_waiting)
    if any(editing.packet(x) in _SEE_MEMORY for x in (node, *inner)):
        raise Unexpandable("an op inside it reads strides" * bool(inner))
    if op is torch.ops.higher_order.with_effects and node.args[1] is _CHECK_OF_A_MATRIX:
        raise Unexpandable()
    is_higher_order = isinstance(op, torch._ops.HigherOrderOperator)
    if is_higher_order and rule_key(f"higher_order::{op.name()}") not in RULES:
        raise Unexpandable("this higher-order op is not supported")
    if nodes.mutates(node) and not (nodes.is_write(node) and _is_written_in_place(node)):
        raise Unexpandable()
    fakes = pytree.tree_leaves([nodes.fake_of(x) for x in (node, *node.all_input_nodes)])
    if not all(map(nodes.is_dense_on_cpu, filter(torch.is_tensor, fakes))):
        raise Unexpandable("only dense tensors on the cpu are supported" * nodes.computes(node))


def _is_written_in_place(write: fx.Node) -> bool:
    target = nodes.fake_of(write.all_input_nodes[0])
    return layout.order_of(target) is not None and not (target.is_conj() or target.is_neg())


def why_unseen(args: Sequence[Any] = ()) -> str | None:
    """What watches the ops of this call, and would miss those in compiled code."""
    if (
        torch._C._are_functorch_transforms_active()
        or torch.autograd.forward_ad._current_level >= 0
        or any(map(torch._C._functorch.is_legacy_batchedtensor, filter(torch.is_tensor, args)))
    ):
        return "a torch.func transform or forward-mode AD would not see the ops in compiled code"
    if torch._C._len_torch_dispatch_stack():
        return "a dispatch mode would not see the ops in compiled code"
    return None


class Runner:
    """Takes its arguments in a list, which it empties so that they can be freed early."""

    _boxed_call = True

    def __init__(self, module: fx.GraphModule, context: Context) -> None:
        self._module, self._context = module, context
        self._inputs = module.graph.find_nodes(op="placeholder")
        self._output = module.graph.output_node()
        self._symbols = Symbols(module.graph)
        results = self._output.all_input_nodes
        self._orders = traced_orders([x for x in results if _is_eager(nodes.base_of(x))])
        self._plan: Plan | None = None

    def __call__(self, args: list[Any]) -> Any:
        if self._plan is None:
            self._plan = self._make_plan(self._body(), self._output.all_input_nodes)
        return self._run(self._plan, args)

    def in_eager(self, args: list[Any]) -> Any:
        return self._run(Plan([*map(InEager, self._body())], self._output.all_input_nodes), args)

    def _body(self) -> list[fx.Node]:
        return [x for x in self._module.graph.nodes if x.op not in ("placeholder", "output")]

    def _run(self, plan: Plan, args: list[Any]) -> Any:
        values = dict(zip(self._inputs, args, strict=True))
        args.clear()
        with torch._C._DisableAutocast():
            plan(values)
        for node, order in self._orders.items():
            values[node] = layout.laid_out(values[node], order)
        return [values[x] if isinstance(x, fx.Node) else x for x in self._output.args[0]]  # type: ignore[union-attr]

    def _make_plan(self, body: Sequence[fx.Node], kept: Collection[fx.Node]) -> Plan:
        steps: list[Step] = []
        needed = set(kept)
        for group in reversed(list(_groups(body))):
            if any(map(nodes.computes, group)) and not _is_eager(group[0]):
                outputs = [node for node in group if node in needed]
                found: Sequence[Step] = [
                    Partition(group, outputs, self._symbols, self._context, self._make_plan)
                ]
            else:
                found = [*map(InEager, group)]
            for step in reversed(found):
                steps.append(step)
                needed.update(step.reads)
        for node in body:
            if reason := node.meta.get(nodes.EAGER):
                self._context.notices.stays_eager(node, reason)
        return Plan(steps[::-1], kept)


def _is_eager(node: fx.Node) -> bool:
    if node.target is operator.getitem:
        return _is_eager(node.all_input_nodes[0])
    return nodes.EAGER in node.meta


def _groups(body: Sequence[fx.Node]) -> Iterator[list[fx.Node]]:
    """Stretches to compile, and single nodes, which run ahead of a stretch if they can.

    Those keep their order among themselves, and so draw eager's random numbers.
    """
    stretch: dict[fx.Node, None] = {}
    for node in body:
        waits = nodes.mutates(node) or any(source in stretch for source in node.all_input_nodes)
        if _is_eager(node) or (nodes.is_arithmetic(node) and not waits):
            if waits and stretch:
                yield list(stretch)
                stretch = {}
            yield [node]
            continue
        stretch[node] = None
        if nodes.CUT in node.meta:
            yield list(stretch)
            stretch = {}
    if stretch:
        yield list(stretch)
