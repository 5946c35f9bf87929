"""Makes a graph of its own from a stretch of nodes, in the form that compiled code needs.

That code takes row-major tensors and returns new ones. So a view that is wanted afterwards is
taken again, in eager, from its compiled base.
"""

import collections
import operator
from collections.abc import Mapping, Sequence
from typing import Any

import sympy
import torch
from torch import fx

from lowering.calling.symbolic import linear_form
from lowering.capture.functional.expansion import copy_expanded
from lowering.capture.graphs import editing
from lowering.capture.patterns import reading
from lowering.integrations.dynamo import layout, nodes, packing
from lowering.integrations.dynamo.symbols import Symbols

aten = torch.ops.aten


class Outline:
    """Its graph takes `literals`, `weights`, `tensors`, and then the values of `numbers`.

    It returns `computed`, and then the new value for each of `writes`.
    """

    def __init__(
        self, body: Sequence[fx.Node], outputs: Sequence[fx.Node], symbols: Symbols
    ) -> None:
        self._body, self._symbols, own = body, symbols, set(body)
        read = dict.fromkeys(x for node in body for x in node.all_input_nodes if x not in own)
        self.sources = list(read)
        given = [x for x in read if torch.is_tensor(nodes.fake_of(x))]
        self.writes = [node for node in body if nodes.is_write(node)]
        self.weights = packing.worth_packing(body, given)
        self.tensors = [x for x in given if x not in self.weights]
        # Compiled code may write a tensor before it has read another view of that.
        targets = {write.all_input_nodes[0] for write in self.writes}
        views = enumerate(map(nodes.viewed, self.tensors))
        self.copied = [i for i, viewed in views if viewed and nodes.base_of(viewed) in targets]
        self.computed, self.replayed = _results(body, outputs)
        used = set().union(*map(nodes.symbols_in, (*read, *body)))
        outer = [x for x in used if x in symbols and symbols.holder(x) not in own]
        self.symbols = sorted(outer, key=str)
        sizes = [size for x in self.tensors for size in nodes.sizes_in(nodes.fake_of(x))]
        shown = {form[0] for size in sizes if size.free_symbols and (form := linear_form(size))}
        self.numbers = [symbol for symbol in self.symbols if symbol not in shown]
        self.literals: list[torch.Tensor] = []

    def ranges(self, environment: Any) -> dict[sympy.Symbol, Any]:
        def bounds(symbol: sympy.Symbol) -> tuple[int | None, ...]:
            known = environment.var_to_range[symbol]
            return tuple(int(x) if x.is_Integer else None for x in (known.lower, known.upper))

        return {symbol: bounds(symbol) for symbol in self.symbols if symbol.is_integer}

    def build(self, environment: Any) -> fx.GraphModule:
        module, values = fx.GraphModule({}, fx.Graph()), dict[fx.Node, Any]()
        graph, tensors = module.graph, [*self.weights, *self.tensors]
        stored = [_input(graph, x.name, _permuted(x, layout.stored_order(x))) for x in tensors]
        numbers = [_input(graph, str(x), _number(x, environment)) for x in self.numbers]
        for symbol, node in zip(self.numbers, numbers, strict=True):
            if not symbol.is_integer:
                known = environment.create_symfloatnode(symbol, hint=None)
                graph.call_function(aten._local_scalar_dense.default, (node,)).meta["val"] = known
        for source, node in zip(tensors, stored, strict=True):
            order = layout.inverse(layout.stored_order(source))
            values[source] = _permute(node, order, nodes.fake_of(source))
        for source in self.sources:
            if source not in values:
                values[source] = _stand_in(graph, source)
        for node in self._body:
            if nodes.is_write(node):
                values[node] = self._new_value(node, values)
            else:
                copy_expanded(node, module, values)
        placed = [(x, x) for x in self.computed] + [(x, x.all_input_nodes[0]) for x in self.writes]
        orders = [(x, layout.stored_order(like), like) for x, like in placed]
        graph.output([_permute(values[x], by, _permuted(like, by)) for x, by, like in orders])
        self.literals = _lift_literals(module)
        return module

    def _new_value(self, write: fx.Node, values: Mapping[fx.Node, Any]) -> fx.Node:
        old, new = (nodes.fake_of(x) for x in write.args[:2])  # type: ignore[arg-type]
        operands = tuple(values[x] for x in write.args[:2])  # type: ignore[index]
        if (old.dtype, nodes.sizes_in(old)) == (new.dtype, nodes.sizes_in(new)):
            return operands[1]
        node = operands[0].graph.call_function(aten.copy.default, operands)
        node.meta["val"] = old
        return node


def _results(body: Sequence[fx.Node], outputs: Sequence[fx.Node]) -> tuple[Any, Any]:
    """The nodes that compiled code returns, and those that are then run in eager."""
    own, needed = set(body), set(outputs)
    aliases = collections.Counter(map(nodes.base_of, outputs))
    computed, replayed = [], []
    for node in filter(needed.__contains__, reversed(body)):
        base = nodes.base_of(node)
        is_new = node is base or (base in own and aliases[base] == 1 and _covers(node, base))
        if nodes.is_write(node):
            continue
        if torch.is_tensor(nodes.fake_of(node)) and is_new and base.op != "get_attr":
            computed.append(node)
        else:
            replayed.append(node)
            needed.update(node.all_input_nodes)
            aliases.update(map(nodes.base_of, node.all_input_nodes))
    return computed[::-1], replayed[::-1]


def _covers(view: fx.Node, base: fx.Node) -> bool:
    """Whether nothing tells the view from a tensor with memory of its own."""
    fakes = nodes.fake_of(view), nodes.fake_of(base)
    if nodes.is_write(base) or not all(map(torch.is_tensor, fakes)):
        return False
    counts = {sympy.prod(nodes.sizes_in(fake)) for fake in fakes}
    if any(editing.packet(user) is aten.as_strided for user in view.users):
        return False
    return len(counts) == 1 and layout.order_of(fakes[0]) is not None


def _input(graph: fx.Graph, name: str, fake: Any) -> fx.Node:
    node = graph.placeholder(name)
    node.meta["val"] = fake
    return node


def _permuted(node: fx.Node, order: layout.Order) -> Any:
    fake = nodes.fake_of(node)
    return fake if layout.is_plain(order) else fake.permute(order)


def _permute(node: fx.Node, order: layout.Order, result: Any) -> fx.Node:
    if not layout.is_plain(order):
        node = node.graph.call_function(aten.permute.default, (node, list(order)))
        node.meta["val"] = result
    return node


def _number(symbol: sympy.Symbol, environment: Any) -> Any:
    if symbol.is_integer:
        return environment.create_symintnode(symbol, hint=None)
    return torch.empty((), dtype=torch.float64, device="meta")


def _stand_in(graph: fx.Graph, number: fx.Node) -> Any:
    """The importer computes a number from its formula, whatever the node calls."""
    fake = nodes.fake_of(number)
    if not isinstance(fake, torch.types.py_sym_types):
        return fake
    node = graph.call_function(operator.pos, ())
    node.meta["val"] = fake
    return node


def _lift_literals(module: fx.GraphModule) -> list[torch.Tensor]:
    """Makes the tensors that the graph holds its first arguments."""
    literals: list[torch.Tensor] = []
    for each in editing.graph_modules(module):
        for node in each.graph.find_nodes(op="get_attr"):
            if torch.is_tensor(tensor := getattr(each, node.target)):
                with module.graph.inserting_before(next(iter(module.graph.nodes))):
                    lifted = _input(module.graph, node.name, node.meta.get("val", tensor))
                lifted.meta[reading.LITERAL] = tensor
                literals.insert(0, tensor)
                node.replace_all_uses_with(editing.passed_to(each.graph, lifted))
                each.graph.erase_node(node)
    return literals
