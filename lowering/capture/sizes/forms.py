"""Tells whether two traces of a model gave the same graph."""

import itertools
import operator
from collections.abc import Iterator
from typing import Any

import torch
from torch import fx
from torch.utils import _pytree as pytree

from lowering.capture.tracing.assumptions import ASSUMED
from lowering.capture.tracing.trace import Traced

_SYMBOLIC = torch.types.py_sym_types


def are_same(first: Traced, second: Traced) -> bool:
    a, b = first.program, second.program
    return (
        _noted(first) == _noted(second)
        and [x.target for x in a.graph_signature.input_specs]
        == [x.target for x in b.graph_signature.input_specs]
        and list(_form(a.graph_module)) == list(_form(b.graph_module))
        and all(are_equal(value, b.constants[name]) for name, value in a.constants.items())
    )


def _noted(traced: Traced) -> Any:
    """What a trace has beside its graph."""
    program, seen = traced.program, traced.assignments
    assumed = [node.meta.get(ASSUMED) for node in program.graph.find_nodes(op="placeholder")]
    return program.call_spec.out_spec, seen.returned, seen.edits, seen.variables, assumed


def are_equal(a: Any, b: Any) -> bool:
    """Bit for bit."""
    if a is b or not (isinstance(a, torch.Tensor) and isinstance(b, torch.Tensor)):
        return a is b
    if (a.dtype, a.shape, a.layout, b.layout) != (b.dtype, b.shape, torch.strided, torch.strided):
        return False
    return a.is_set_to(b) or torch.equal(*(_bytes(x) for x in (a, b)))


def _bytes(x: torch.Tensor) -> torch.Tensor:
    return x.detach().resolve_conj().flatten().contiguous().view(torch.uint8)


def _form(module: fx.GraphModule) -> Iterator[Any]:
    """Arithmetic on sizes counts by its formula, and other nodes by their position."""
    names: dict[fx.Node, Any] = {}
    positions = itertools.count()
    for node in module.graph.nodes:
        value = node.meta.get("val")
        if isinstance(value, _SYMBOLIC) and not node.meta.get("unbacked_bindings"):
            names[node] = value.node.expr
            continue
        names[node] = f"%{next(positions)}"
        target = node.target
        if node.op == "get_attr":
            held = operator.attrgetter(str(target))(module)
            target = list(_form(held)) if isinstance(held, fx.GraphModule) else id(held)
        # As text, 1 differs from 1.0 and True, and a NaN equals itself.
        arguments = repr(fx.map_arg((node.args, node.kwargs), names.__getitem__))
        tensors = [x for x in pytree.tree_leaves(value) if isinstance(x, torch.Tensor)]
        yield target, arguments, [(x.dtype, str(x.shape)) for x in tensors]
