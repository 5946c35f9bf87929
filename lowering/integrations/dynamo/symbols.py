"""Finds the values that a graph's symbols have in a call."""

from collections.abc import Iterable
from typing import Any

import sympy
import torch
from torch import fx

from lowering.calling.symbolic import linear_form
from lowering.integrations.dynamo import layout, nodes


class Symbols:
    """For each symbol, the first node that shows its value."""

    def __init__(self, graph: fx.Graph) -> None:
        self._places: dict[sympy.Symbol, tuple[fx.Node, int, int, int]] = {}
        # A tensor would be kept alive for its size alone, and a gradient may be absent.
        inputs = sorted(graph.find_nodes(op="placeholder"), key=lambda x: not nodes.is_number(x))
        for node in (*inputs, *graph.nodes):
            for axis, size in enumerate(nodes.sizes_in(nodes.fake_of(node))):
                if size.is_Symbol:
                    self._places.setdefault(size, (node, axis, 1, 0))
                elif size.is_integer and size.free_symbols and (form := linear_form(size)):
                    self._places.setdefault(form[0], (node, axis, *form[1:]))

    def __contains__(self, symbol: sympy.Symbol) -> bool:
        return symbol in self._places

    def holder(self, symbol: sympy.Symbol) -> fx.Node:
        return self._places[symbol][0]

    def value(self, symbol: sympy.Symbol, held: Any) -> Any:
        """`held` is the value of its holder."""
        _, axis, scale, offset = self._places[symbol]
        number = held.shape[axis] if isinstance(held, torch.Tensor) else held
        return number if (scale, offset) == (1, 0) else (number - offset) // scale

    def values(self, symbols: Iterable[sympy.Symbol], values: nodes.Values) -> dict[Any, Any]:
        return {symbol: self.value(symbol, values[self.holder(symbol)]) for symbol in symbols}

    def add_blank(self, like: fx.Node, *, filled: bool) -> fx.Node:
        """A node for a tensor that is laid out like another's result, which it does not need."""
        fake, symbols = nodes.fake_of(like), sorted(nodes.symbols_in(like), key=str)
        sizes, order = nodes.sizes_in(fake), torch.is_tensor(fake) and layout.stored_order(like)

        def blank(*held: Any) -> Any:
            known = {x: self.value(x, value) for x, value in zip(symbols, held, strict=True)}
            shape = [int(size.xreplace(known)) for size in sizes]
            if order is False:
                return shape[0]
            tensor = torch.empty_permuted(shape, order, dtype=fake.dtype, device=fake.device)
            return tensor.zero_() if filled else tensor

        node = like.graph.call_function(blank, tuple(map(self.holder, symbols)))
        node.meta.update({"val": fake, nodes.EAGER: None})
        return node
