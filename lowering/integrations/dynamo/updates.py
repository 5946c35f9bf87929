"""Cuts a graph that rewrites many inputs, as an optimizer's step does, into several partitions.

A call holds every new value until it has succeeded, which would take as much memory again.
"""

from torch import fx

from lowering.capture.composites import markers
from lowering.integrations.dynamo import layout, nodes

_LEAST_BYTES = 32 << 20
_MOST_PARTS = 8  # Each costs a compile.


def cut_into_parts(graph: fx.Graph) -> None:
    body = [node for node in graph.nodes if node.op == "call_function"]
    writes = [node for node in body if nodes.is_write(node)]
    total = sum(map(layout.count_bytes, writes))
    # Ops in eager, and markers, have an order that the graph's edges do not show.
    if total <= _LEAST_BYTES or any(nodes.EAGER in x.meta or markers.is_marker(x) for x in body):
        return
    held, output = 0, graph.output_node()
    for group in _independent(body):
        for node in group:
            output.prepend(node)
        held += sum(layout.count_bytes(node) for node in group if nodes.is_write(node))
        if held >= max(_LEAST_BYTES, total / _MOST_PARTS):
            held, group[-1].meta[nodes.CUT] = 0, True


def _independent(body: list[fx.Node]) -> list[list[fx.Node]]:
    """Groups that share no node, and no input that is written to. Each is in its old order."""
    leaders: dict[fx.Node, fx.Node] = {}

    def leader(node: fx.Node) -> fx.Node:
        while (above := leaders.get(node, node)) is not node:
            leaders[node] = leaders.get(above, above)
            node = above
        return node

    for node in body:
        for source in node.all_input_nodes:
            if source.op != "placeholder" or nodes.is_overwritten(source):
                leaders[leader(node)] = leader(source)
    groups: dict[fx.Node, list[fx.Node]] = {}
    for node in body:
        groups.setdefault(leader(node), []).append(node)
    return list(groups.values())
