"""Refuses a model that is too large or too deeply nested, before the work on it gets long."""

import contextlib
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from torch import fx, nn
from torch.export import ExportedProgram

from lowering.capture.graphs import editing
from lowering.capture.patches import hooks
from lowering.errors import ArgumentError, UnsupportedError
from lowering.program.origin import current_place

MOST_NODES = 50_000
MOST_CONTAINER_LEVELS = 32
MOST_CONTROL_LEVELS = 16
MOST_MODULE_LEVELS = 64


def _is_deeper(roots: Iterable[Any], children: Callable[[Any], Iterable[Any]], limit: int) -> bool:
    """Without recursion, which is what the limits guard."""
    level = list(roots)
    for _ in range(limit + 1):
        # By identity, or a container that holds itself twice would double each level.
        level = [child for each in {id(x): x for x in level}.values() for child in children(each)]
    return bool(level)


def _items(value: Any) -> Iterable[Any]:
    if isinstance(value, dict):
        return value.values()
    return value if isinstance(value, tuple | list) else ()


def check_arguments(args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> None:
    if _is_deeper([*args, *kwargs.values()], _items, MOST_CONTAINER_LEVELS):
        raise ArgumentError(
            f"the example inputs nest more than {MOST_CONTAINER_LEVELS} containers; "
            "pass the tensors in flatter ones"
        )


def check_modules(model: Any) -> None:
    seen = {id(model)}  # A module may refer back to one that holds it.

    def new_children(module: nn.Module) -> list[nn.Module]:
        children = [child for child in module.children() if id(child) not in seen]
        seen.update(map(id, children))
        return children

    if isinstance(model, nn.Module) and _is_deeper([model], new_children, MOST_MODULE_LEVELS):
        raise UnsupportedError(
            f"the model nests more than {MOST_MODULE_LEVELS} modules; "
            "list a chain of them in one nn.Sequential"
        )


def counting_nodes() -> contextlib.AbstractContextManager[None]:
    """Ends a trace as soon as its graph is too large, which a Python loop may make without end."""

    def create_counted(create: Any, graph: fx.Graph, *args: Any, **kwargs: Any) -> fx.Node:
        if len(graph.nodes) >= MOST_NODES:
            raise _too_large(current_place())
        return create(graph, *args, **kwargs)

    return hooks.new_nodes(create_counted)


def check_program(program: ExportedProgram) -> None:
    if _is_deeper([program.call_spec.out_spec], lambda x: x.children(), MOST_CONTAINER_LEVELS):
        raise UnsupportedError(
            f"the model's results nest more than {MOST_CONTAINER_LEVELS} containers; "
            "return the tensors in flatter ones"
        )
    if _is_deeper([program.graph_module], _subgraphs, MOST_CONTROL_LEVELS):
        raise UnsupportedError(
            f"the model nests more than {MOST_CONTROL_LEVELS} loops and branches; "
            "join conditions with &, or choose between values with torch.where"
        )
    if sum(len(x.graph.nodes) for x in editing.graph_modules(program.graph_module)) > MOST_NODES:
        raise _too_large("")


def _subgraphs(module: fx.GraphModule) -> list[fx.GraphModule]:
    return [subgraph for node in module.graph.nodes for subgraph in editing.subgraphs(node)]


def _too_large(place: str) -> UnsupportedError:
    return UnsupportedError(
        f"the model's graph has more than {MOST_NODES:,} ops and weights{place}. Export unrolls "
        "Python loops: write a long one with torch.while_loop or lowering.loop_for, or compile "
        "the model in parts"
    )
