"""Keeps ops whole in a trace below autograd.

Each of PyTorch's modes expands a composite op that it meets. So the trace gets a twin of the op,
which they do not know, and `restore` renames it afterwards.
"""

import contextlib
import functools
import threading
from collections.abc import Callable, Collection, Iterator
from typing import Any

import torch
from torch import Tensor, fx
from torch._C import DispatchKey
from torch._subclasses import FakeTensor
from torch._subclasses.functional_tensor import FunctionalTensor
from torch.fx.experimental.symbolic_shapes import guard_scalar
from torch.utils import _pytree as pytree

from lowering.capture.decompositions import DECOMPOSITIONS, recurrent
from lowering.capture.decompositions.random import BERNOULLI_LIKE
from lowering.capture.gradients import ops
from lowering.capture.graphs import editing, training
from lowering.capture.graphs.nodes import by_name
from lowering.capture.patches import hooks
from lowering.errors import UnsupportedError
from lowering.program.contract import find_op
from lowering.program.origin import current_place

aten = torch.ops.aten

_ORIGINALS: dict[Any, Any] = {}  # By their twins.


class _Thread(threading.local):
    is_suspended = False


_here = _Thread()


@contextlib.contextmanager
def kept(named: Collection[str], rules: Collection[str]) -> Iterator[None]:
    """A `named` op gets one op as its gradient. Others stay whole only if they need none."""
    preserved = {op for op in map(find_op, named) if _is_plain(op) and op.namespace == "aten"}
    known = {*map(find_op, {*rules, *named}), *DECOMPOSITIONS}
    composite = {op for op in known if _is_plain(op) and op._can_decompose()}
    with contextlib.ExitStack() as stack:
        for op in preserved | composite:
            kernel = functools.partial(_call, op, op in preserved, str(op) in rules)
            stack.enter_context(hooks.above_autograd(op, kernel))
        stack.enter_context(hooks.above_autograd(aten.dropout.default, _dropout))
        stack.enter_context(hooks.above_autograd(aten.bernoulli_.float, _bernoulli))
        for op in (aten._linalg_det.default, aten._linalg_slogdet.default):
            stack.enter_context(hooks.above_autograd(op, _by_columns))
        yield


@contextlib.contextmanager
def suspended() -> Iterator[None]:
    before, _here.is_suspended = _here.is_suspended, True
    try:
        yield
    finally:
        _here.is_suspended = before


def restore(module: fx.GraphModule) -> None:
    for node in editing.all_nodes(module):
        node.target = _ORIGINALS.get(node.target, node.target)
    for each in editing.graph_modules(module):
        each.recompile()


def _is_plain(op: Any) -> bool:
    """Whether it computes new tensors, and does nothing else."""
    if not isinstance(op, torch._ops.OpOverload):
        return False
    arguments, results = op._schema.arguments, op._schema.returns
    return (
        bool(results)
        and all(str(result.type) == "Tensor" for result in results)
        and all(argument.alias_info is None for argument in arguments)
    )


def _call(
    op: Any,
    is_preserved: bool,
    has_rule: bool,
    theirs: Callable[..., Any],
    /,
    *args: Any,
    **kw: Any,
) -> Any:
    tensors = ops.tensors_in((args, kw))
    # Autocast has an eye on the ops inside a composite one, which a rule has none of.
    may_cast = torch.is_autocast_enabled("cpu") and not has_rule
    behaviour = training.behaviour_of(str(op), by_name(op, args, kw))
    if behaviour and op in recurrent.KERNELS:
        raise UnsupportedError(f"{op}{current_place()}: {behaviour} between its layers")
    if _here.is_suspended or may_cast or behaviour or not _are_traced_plainly(tensors):
        return theirs(*args, **kw)
    if not (_records_gradients() and any(x.requires_grad for x in tensors)):
        with torch.no_grad():
            return _twin(op)(*args, **kw)
    if not is_preserved:
        return ops.SPELT_OUT.get(op, theirs)(*args, **kw)
    leaves, structure = pytree.tree_flatten((args, kw))
    return _Whole.apply(op, structure, *leaves)


def _are_traced_plainly(tensors: list[Tensor]) -> bool:
    return (
        all(type(x) in (FakeTensor, FunctionalTensor) and x.is_cpu for x in tensors)
        and not torch._C._are_functorch_transforms_active()
        and torch.autograd.forward_ad._current_level < 0
    )


def _records_gradients() -> bool:
    is_below = torch._C._dispatch_tls_is_dispatch_key_excluded(DispatchKey.AutogradFunctionality)
    return torch.is_grad_enabled() and not is_below


@functools.cache
def _twin(op: Any) -> Any:
    def expand(*args: Any, **kwargs: Any) -> Any:
        with suspended():
            return op(*args, **kwargs)

    twin = ops.define(f"whole.{op}", ops.signature_of(op), expand, expand)
    _ORIGINALS[twin] = op
    return twin


class _Whole(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, op: Any, structure: pytree.TreeSpec, *leaves: Any) -> Any:
        args, kwargs = structure.unflatten(leaves)
        results = _twin(op)(*args, **kwargs)
        ctx.op, ctx.is_tensor = ops.gradient_op(op), [isinstance(x, Tensor) for x in leaves]
        needed = ops.GRADIENTS[ctx.op].arguments(args, ops.tensors_in(results)), kwargs
        flat, ctx.structure = pytree.tree_flatten(needed)
        ctx.others = {i: x for i, x in enumerate(flat) if not isinstance(x, Tensor)}
        ctx.save_for_backward(*(x if isinstance(x, Tensor) else None for x in flat))
        return results

    @staticmethod
    def backward(ctx: Any, *seeds: Tensor) -> Any:
        flat = [ctx.others.get(i, x) for i, x in enumerate(ctx.saved_tensors)]
        args, kwargs = ctx.structure.unflatten(flat)
        wanted = ctx.needs_input_grad[2:]
        mask = [flag for flag, is_tensor in zip(wanted, ctx.is_tensor, strict=True) if is_tensor]
        compute = ops.GRADIENTS[ctx.op].compute if torch.is_grad_enabled() else ctx.op
        found = iter(compute(list(seeds), mask, *args, **kwargs))
        return None, None, *(next(found) if flag else None for flag in wanted)


def _dropout(theirs: Callable[..., Tensor], x: Tensor, p: Any, train: bool) -> Tensor:
    """Draws what eager does, which Python's decomposition would not. The mask takes a byte."""
    p = guard_scalar(p) if train else 0
    if not x.is_cpu or not 0 <= p <= 1:
        return theirs(x, p, train)
    if p in (0, 1):
        return x * 0 if p else x
    kept = BERNOULLI_LIKE(torch.empty_like(x, dtype=torch.bool), 1 - p)
    return x * (kept.to(x.dtype) / (1 - p))


def _by_columns(theirs: Callable[..., Any], matrix: Tensor) -> Any:
    """For a row-major matrix, autograd expects the factors of its transpose."""
    return theirs(matrix.mT if matrix.is_contiguous() else matrix)


def _bernoulli(theirs: Callable[..., Tensor], x: Tensor, p: Any = 0.5, **settings: Any) -> Tensor:
    if any(settings.values()) or not (isinstance(p, float | int) and _are_traced_plainly([x])):
        return theirs(x, p, **settings)
    return x.copy_(BERNOULLI_LIKE(x.detach(), p))
