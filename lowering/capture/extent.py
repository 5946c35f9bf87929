"""Refuses a model that is too large or too deeply nested, before the work on it gets long."""

import contextlib
from collections.abc import Iterator, Mapping
from typing import Any
from unittest import mock

from torch import fx

from lowering.capture import source
from lowering.capture.origin import current_place
from lowering.errors import ArgumentError, UnsupportedError

MOST_NODES = 50_000
MOST_CONTAINER_LEVELS = 32
MOST_CONTROL_LEVELS = 16


def check_arguments(args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> None:
    level = [*args, *kwargs.values()]
    for _ in range(MOST_CONTAINER_LEVELS + 1):
        # By identity, or a container that holds itself twice would double each level.
        containers = {id(x): x for x in level if isinstance(x, tuple | list | dict)}.values()
        if not containers:
            return
        level = [
            x for each in containers for x in (each.values() if isinstance(each, dict) else each)
        ]
    raise ArgumentError(
        f"the example inputs nest more than {MOST_CONTAINER_LEVELS} containers; "
        "pass the tensors in flatter ones"
    )


@contextlib.contextmanager
def counting_nodes() -> Iterator[None]:
    """Ends a trace as soon as its graph is too large, which a Python loop may make without end."""
    create = fx.Graph.create_node

    def create_counted(graph: fx.Graph, *args: Any, **kwargs: Any) -> fx.Node:
        if len(graph.nodes) >= MOST_NODES:
            raise _too_large(current_place())
        return create(graph, *args, **kwargs)

    with mock.patch.object(fx.Graph, "create_node", create_counted):
        yield


def check_graph(root: fx.GraphModule) -> None:
    level, count = [root], 0
    for _ in range(MOST_CONTROL_LEVELS + 1):
        nodes = [node for module in level for node in module.graph.nodes]
        if (count := count + len(nodes)) > MOST_NODES:
            raise _too_large("")
        if not (level := [module for node in nodes for module in source.subgraphs(node)]):
            return
    raise UnsupportedError(
        f"the model nests more than {MOST_CONTROL_LEVELS} loops and branches; "
        "join conditions with &, or choose between values with torch.where"
    )


def _too_large(place: str) -> UnsupportedError:
    return UnsupportedError(
        f"the model's graph has more than {MOST_NODES:,} ops and weights{place}. Export unrolls "
        "Python loops: write a long one with torch.while_loop or lowering.loop_for, or compile "
        "the model in parts"
    )
