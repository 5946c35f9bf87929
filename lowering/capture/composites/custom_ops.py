"""Traces the implementation of a `torch.library` op, or a body that the user gave for it."""

import functools
import operator
import re
from collections.abc import Callable
from typing import Any
from unittest import mock

import torch
from torch import fx
from torch._dispatch.python import enable_python_dispatcher
from torch._export.utils import _compiling_state_context
from torch._subclasses import FakeTensorMode
from torch.export import ExportedProgram
from torch.fx.experimental.proxy_tensor import make_fx
from torch.utils import _pytree as pytree

from lowering.capture.graphs import editing
from lowering.capture.graphs.training import check_inference_mode
from lowering.errors import ExportError
from lowering.program.origin import Origin

BODY_KEY = "lowering_body"  # On a node from a body: whether the user gave that body.

_BUILT_IN = ("aten", "export", "lowering", "prim", "prims", "profiler")
_CPU_KEYS = ("CPU", "CompositeExplicitAutograd", "CompositeExplicitAutogradNonFunctional")
_PYTHON_KERNEL = re.compile(r"registered at (?!.*\.(cpp|cc|cxx|cu|h):).* :: \(none\) \[ boxed \]")


class Untraceable(Exception):
    pass


def is_custom(target: Any) -> bool:
    return isinstance(target, torch._ops.OpOverload) and target.namespace not in _BUILT_IN


def trace(node: fx.Node, body: Callable[..., Any] | None) -> fx.GraphModule:
    """A graph from `node.all_input_nodes` to the op's results."""
    call = _on_inputs(node, body or implementation(node.target))
    fakes = [value.meta["val"] for value in node.all_input_nodes]
    mode = torch._guards.detect_fake_mode([fakes, node.meta.get("val")]) or FakeTensorMode()
    try:
        with _compiling_state_context():
            _rehearse(call, fakes)
            with mock.patch.object(mode, "allow_non_fake_inputs", True), mode:
                traced = make_fx(call, pre_dispatch=True)(*fakes)
    except Exception as error:  # The user's code may raise anything on a tensor without data.
        reason = (str(error).splitlines() or [""])[0]
        raise Untraceable(f"tracing it raised {type(error).__name__}: {reason}") from error
    _check(node, traced)
    return traced


def trace_below_autograd(node: fx.Node, body: Callable[..., Any]) -> fx.GraphModule:
    """The same for a body of ours, which may use autograd."""
    fakes = [value.meta["val"] for value in node.all_input_nodes]
    with torch._guards.detect_fake_mode(fakes), enable_python_dispatcher(), torch.no_grad():  # type: ignore[union-attr]
        traced = make_fx(_on_inputs(node, body))(
            *pytree.tree_map_only(torch.Tensor, torch.detach, fakes)
        )
    traced.graph.eliminate_dead_code()
    return traced


def _on_inputs(node: fx.Node, function: Callable[..., Any]) -> Callable[..., Any]:
    def call(*values: Any) -> Any:
        given = dict(zip(node.all_input_nodes, values, strict=True))
        args, kwargs = fx.map_arg((node.args, node.kwargs), given.__getitem__)
        return pytree.tree_leaves(function(*_thawed(args), **kwargs))

    return call


def _thawed(args: Any) -> list[Any]:
    return [list(arg) if isinstance(arg, list) else arg for arg in args]


def implementation(op: Any) -> Callable[..., Any]:
    definition = torch._library.custom_ops._maybe_get_opdef(op)
    if definition is not None and isinstance(definition, torch.library.CustomOpDef):
        kernels = definition._backend_fns
        if kernel := kernels.get("cpu") or kernels.get(None):
            return kernel
    lines = torch._C._dispatch_dump(op.name()).splitlines()
    registered = {re.split(r"[\[:]", line)[0]: line for line in lines}
    key = next((key for key in _CPU_KEYS if key in registered), None)
    is_composite = key is None and "CompositeImplicitAutograd" in registered
    # Native code would read the memory that a traced tensor does not have.
    if not (is_composite or (key and _PYTHON_KERNEL.search(registered[key]))):
        raise Untraceable("it has no implementation in Python for the cpu")
    keys = torch._C.DispatchKeySet(torch._C.DispatchKey.CPU)
    return functools.partial(torch.library.get_kernel(op, "CPU").call_boxed, keys)


def _rehearse(call: Callable[..., Any], fakes: list[Any]) -> None:
    """Raises if `call` reads data, without leaving symbols for that data in the real trace."""

    def example(value: Any) -> Any:
        if isinstance(value, torch.Tensor):
            return torch.empty([example(size) for size in value.shape], dtype=value.dtype)
        is_symbolic = isinstance(value, torch.SymInt | torch.SymFloat | torch.SymBool)
        return value.node.hint if is_symbolic else value

    with torch._functorch.config.patch(fake_tensor_allow_unsafe_data_ptr_access=False):
        mode = FakeTensorMode(allow_non_fake_inputs=True, allow_fallback_kernels=False)
    with mode:
        call(*map(example, fakes))


def _check(node: fx.Node, traced: fx.GraphModule) -> None:
    if any(inner.target is node.target for inner in traced.graph.nodes):
        raise Untraceable("it calls the op itself")
    try:
        check_inference_mode(traced)
    except ExportError as error:
        raise Untraceable("it has an op in training mode") from error
    results = [r.meta.get("val") if isinstance(r, fx.Node) else r for r in _results(traced)]
    got, wanted = _types(results), _types(node.meta.get("val"))
    if got != wanted:
        raise Untraceable(f"it returns ({got}) where the op returns ({wanted})")


def _results(traced: fx.GraphModule) -> list[Any]:
    return pytree.tree_leaves(traced.graph.output_node().args)


def _types(values: Any) -> str:
    return ", ".join(
        f"{value.dtype}{list(value.shape)}" if isinstance(value, torch.Tensor) else repr(value)
        for value in pytree.tree_leaves(values)
        if value is not None
    )


def splice(
    program: ExportedProgram, node: fx.Node, traced: fx.GraphModule, *, is_given: bool
) -> list[fx.Node]:
    """Replaces `node` by the nodes of its traced body, and returns those."""
    graph, origin, added = node.graph, Origin.of(node), []
    values = dict(zip(traced.graph.find_nodes(op="placeholder"), node.all_input_nodes, strict=True))
    for inner in traced.graph.nodes:
        if inner.op == "get_attr":
            attribute = operator.attrgetter(inner.target)(traced)
            values[inner] = _hold(program, node, attribute, inner.meta.get("val"))
        elif inner.op == "call_function":
            args, kwargs = fx.map_arg((inner.args, inner.kwargs), values.__getitem__)
            with graph.inserting_before(node):
                values[inner] = copied = graph.call_function(inner.target, args, kwargs)
            origin.stamp(copied, like=node)
            copied.meta.update({"val": inner.meta.get("val"), BODY_KEY: is_given})
            added.append(copied)
    results = [values.get(result, result) for result in _results(traced)]
    replace(node, pytree.tree_structure(node.meta.get("val")).unflatten(results))
    return added


def _hold(program: ExportedProgram, node: fx.Node, attribute: Any, fake: Any) -> fx.Node:
    """A node for a tensor that the body closes over, or for one of its subgraphs."""
    name = f"{node.name}_constant"
    if isinstance(attribute, torch.Tensor):
        constant = editing.add_constant(program, name, attribute.detach(), fake)
        return editing.passed_to(node.graph, constant)
    with node.graph.inserting_before(node):
        holder = node.graph.create_node("get_attr", name)
    holder.target = holder.name
    setattr(node.graph.owning_module, holder.name, attribute)
    return holder


def replace(node: fx.Node, result: Any) -> None:
    if isinstance(result, list | tuple):
        for item in list(node.users):
            replace(item, result[item.args[1]])  # type: ignore[index]
    else:
        for user in list(node.users):
            user.args, user.kwargs = fx.map_arg(
                (user.args, user.kwargs), lambda arg: result if arg is node else arg
            )
    node.graph.erase_node(node)
