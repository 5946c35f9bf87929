"""Splits Dynamo's graph where one node of autograd's could not stand for all of it.

A tensor that the user gets or has, and that later nodes go on from, ends a piece. Otherwise its
hooks and `autograd.grad` would miss the gradient that comes through those nodes.
"""

import itertools
import operator
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch import fx
from torch._dispatch.python import enable_python_dispatcher
from torch.utils import _pytree as pytree

from lowering.capture.graphs import editing
from lowering.integrations.dynamo import nodes
from lowering.integrations.dynamo.context import Context
from lowering.integrations.dynamo.nodes import example_of
from lowering.integrations.dynamo.piece import Piece, for_eager
from lowering.integrations.dynamo.plan import Plan, Step

_WITHOUT_BACKWARD = ("loop_for", "while_loop", "scan")
_TRANSFORMS = ("torch._C._functorch", "torch._functorch", "torch.autograd.forward_ad")


def compile_in_pieces(
    module: fx.GraphModule, examples: Sequence[Any], context: Context
) -> Callable[..., Any]:
    graph = module.graph
    body = [node for node in graph.nodes if node.op not in ("placeholder", "get_attr", "output")]
    eager = {node: reason for node in body if (reason := _why_eager(node))}
    is_transformed = any(
        str(getattr(x.target, "__module__", "")).startswith(_TRANSFORMS) for x in body
    )
    groups = [body] if is_transformed else _groups(body, set(_cuts(graph)), set(eager))
    if len(groups) <= 1 and not eager:
        return Piece(module, examples, context)

    inputs, output = graph.find_nodes(op="placeholder"), graph.output_node()
    fakes = dict(
        zip(inputs, pytree.tree_map_only(torch.Tensor, context.fake, list(examples)), strict=True)
    )
    steps: list[Step] = []
    with torch.set_grad_enabled(torch.is_grad_enabled()):
        for group in groups:
            steps.append(_Stretch(group, fakes, context))
    plan = Plan(steps, output.all_input_nodes)

    def run(*args: Any) -> Any:
        for node, reason in eager.items():
            context.notices.stays_eager(node, reason)
        values = dict(zip(inputs, args, strict=True))
        plan(values)
        return nodes.substitute(output.args[0], values)

    return run


class _Stretch:
    """Adds the fake values of its results, from which the next one is compiled."""

    def __init__(self, group: list[fx.Node], fakes: nodes.Values, context: Context) -> None:
        own, whole = set(group), group[0].graph
        root: Any = whole.owning_module
        sizes = [
            x for x in whole.find_nodes(op="placeholder") if isinstance(example_of(x), torch.SymInt)
        ]
        read = dict.fromkeys([*sizes, *(x for node in group for x in node.all_input_nodes)])
        self.reads = [x for x in read if x not in own and x.op != "get_attr"]
        self._results = [node for node in group if not own.issuperset(node.users)]
        graph, copies = fx.Graph(), {}
        for node in self.reads:
            copies[node] = graph.placeholder(node.name)
            copies[node].meta = dict(node.meta)
        for node in (*(x for x in read if x.op == "get_attr"), *group):
            copies[node] = graph.node_copy(node, copies.__getitem__)
        graph.output(tuple(copies[node] for node in self._results))
        module, examples = (
            fx.GraphModule(root, graph),
            [fakes[x] for x in self.reads],
        )
        is_eager = nodes.EAGER in group[0].meta
        self._run = for_eager(module) if is_eager else Piece(module, examples, context)
        sizes_from_data = context.sizes.ignore_fresh_unbacked_symbols()
        with context.mode, sizes_from_data, enable_python_dispatcher():
            fakes.update(zip(self._results, fx.Interpreter(module).run(*examples), strict=True))

    def __call__(self, values: nodes.Values) -> None:
        results = self._run(*(values[node] for node in self.reads))
        values.update(zip(self._results, results, strict=True))


def _why_eager(node: fx.Node) -> str | None:
    op: Any = node.target
    if not (isinstance(op, torch._ops.HigherOrderOperator) and _has_gradient(node)):
        return None
    if op.name() in _WITHOUT_BACKWARD and any(map(_has_gradient, node.all_input_nodes)):
        return "a loop has no compiled backward"
    if op is torch.ops.higher_order.tag_activation_checkpoint:
        inner, returned = editing.subgraphs(node)[0].graph, node.graph.output_node().all_input_nodes
        results = pytree.tree_leaves(inner.output_node().args)
        shown = [results[item.args[1]] for item in node.users if item in returned]  # type: ignore[index]
        if any(_has_gradient(user) for x in shown for user in x.users):
            return "it goes on from a tensor that is returned, whose gradient would lack that part"
    return None


def _has_gradient(node: fx.Node) -> bool:
    return any(getattr(x, "requires_grad", False) for x in pytree.tree_leaves(example_of(node)))


def _cuts(graph: fx.Graph) -> Iterator[fx.Node]:
    """An in-place op's result is the same tensor as its operand."""
    names: dict[int, list[fx.Node]] = {}
    for node in filter(_has_gradient, graph.nodes):
        names.setdefault(id(example_of(node)), []).append(node)
    results = [*filter(_has_gradient, graph.output_node().all_input_nodes)]
    for result in results:
        same = names[id(example_of(result))]
        users = [user for node in same for user in node.users if user > same[-1]]
        if same[0].op != "placeholder" and any(map(_has_gradient, users)):
            last = same[-1]
            while last.next.target is operator.getitem and not _is_value(last.next.args[0]):
                last = last.next
            yield last
    for given in filter(_has_gradient, graph.find_nodes(op="placeholder")):
        # An optimizer's step writes to leaves, and has nothing to differentiate.
        if (example := example_of(given))._version and (results or not example.is_leaf):
            yield from [node for node in graph.nodes if _may_write(node, example)][-1:]


def _may_write(node: fx.Node, tensor: torch.Tensor) -> bool:
    first = example_of(node.all_input_nodes[0]) if node.all_input_nodes else None
    is_in_place = node.target is operator.setitem or example_of(node) is first
    is_alias = torch._C._is_alias_of  # type: ignore[attr-defined]
    return is_in_place and torch.is_tensor(first) and is_alias(first, tensor)


def _is_value(node: Any) -> bool:
    return isinstance(example_of(node), (torch.Tensor, *nodes.NUMBERS))


def _groups(body: list[fx.Node], cuts: set[fx.Node], eager: set[fx.Node]) -> list[list[fx.Node]]:
    """Only tensors and numbers pass between pieces. So a block of autocast opens in eager."""
    while True:
        starts = (
            before in cuts or (before in eager) != (node in eager)
            for before, node in itertools.pairwise(body)
        )
        numbers = dict(zip(body, itertools.accumulate(starts, initial=0), strict=False))
        crossing = {
            x
            for node in body
            if not _is_value(node)
            and (node in eager or any(numbers.get(x, -1) != numbers[node] for x in node.users))
            for x in (node, *node.users)
            if x in numbers
        }
        if crossing <= eager or not (cuts or eager):
            break
        eager = eager | crossing
    for node in eager:
        node.meta[nodes.EAGER] = None
    return [list(group) for _, group in itertools.groupby(body, numbers.get)]
