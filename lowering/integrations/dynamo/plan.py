"""Runs nodes in their order: some in eager, and each stretch between those as a partition."""

import functools
from collections.abc import Callable, Collection, Sequence

from torch import fx

from lowering.integrations.dynamo.nodes import Values, evaluate

Step = Callable[[Values], None]  # Reads its operands from the values, and adds its results.


class Plan:
    """Nothing is reordered, so writes, random numbers and changes of mode happen as in eager.

    `outputs` are the nodes whose values are wanted afterwards. `partition` makes the step for a
    stretch of nodes and its outputs. A stretch also ends after each node in `cuts`.
    """

    def __init__(
        self,
        nodes: Sequence[fx.Node],
        outputs: Collection[fx.Node],
        partition: Callable[[list[fx.Node], list[fx.Node]], Step],
        *,
        eager: Collection[fx.Node] = (),
        cuts: Collection[fx.Node] = (),
    ) -> None:
        groups: list[list[fx.Node]] = []
        for previous, node in zip([None, *nodes], nodes, strict=False):
            if previous is None or previous in eager or previous in cuts or node in eager:
                groups.append([])
            groups[-1].append(node)
        self._steps: list[tuple[Step, list[fx.Node]]] = []
        own, needed = set(nodes), set(outputs)
        for group in reversed(groups):
            if group[0] in eager:
                step: Step = functools.partial(_run_in_eager, group[0])
            else:
                step = partition(group, [node for node in group if node in needed])
            read = {source for node in group for source in node.all_input_nodes}
            self._steps.append((step, list(({*read, *group} & own) - needed)))
            needed |= read
        self._steps.reverse()

    def __call__(self, values: Values) -> None:
        for step, finished in self._steps:
            step(values)
            for node in finished:
                values.pop(node, None)


def _run_in_eager(node: fx.Node, values: Values) -> None:
    values[node] = evaluate(node, values)
