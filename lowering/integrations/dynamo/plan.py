"""Runs steps in their order, and lets go of each value after its last use."""

from collections.abc import Collection, Sequence
from typing import Protocol

from torch import fx

from lowering.integrations.dynamo import layout, nodes


class Step(Protocol):
    @property
    def reads(self) -> Collection[fx.Node]: ...

    def __call__(self, values: nodes.Values) -> None:
        """Takes its operands from the values, and adds its results."""


class InEager:
    """Gives each operand the strides that it was traced with, on which a view relies."""

    def __init__(self, node: fx.Node) -> None:
        self._node, self.reads = node, node.all_input_nodes
        self._orders = {} if nodes.is_number(node) else traced_orders(self.reads)

    def __call__(self, values: nodes.Values) -> None:
        for source, order in self._orders.items():
            values[source] = layout.laid_out(values[source], order)
        values[self._node] = nodes.evaluate(self._node, values)


def traced_orders(sources: Collection[fx.Node]) -> dict[fx.Node, layout.Order]:
    """Of the tensors that may have come in another: eager's own ops do not all keep to it."""
    orders = {}
    for node in sources:
        base, fake = nodes.base_of(node), nodes.fake_of(node)
        is_given = base.op == "placeholder" and layout.STORED not in base.meta
        if not is_given and nodes.is_dense_on_cpu(fake) and fake.dim() > 1:
            orders[node] = layout.order_of(fake)
    return {node: order for node, order in orders.items() if order is not None}


class Plan:
    def __init__(self, steps: Sequence[Step], kept: Collection[fx.Node]) -> None:
        """`kept` are the values that are wanted afterwards."""
        self._steps: list[tuple[Step, list[fx.Node]]] = []
        needed = set(kept)
        for step in reversed(steps):
            self._steps.append((step, [node for node in step.reads if node not in needed]))
            needed.update(step.reads)
        self._steps.reverse()

    def __call__(self, values: nodes.Values) -> None:
        for step, finished in self._steps:
            step(values)
            for node in finished:
                del values[node]
