"""The higher-order op `torch.ops.higher_order.loop_for`, and what each of PyTorch's modes does.

    loop_for(body, n_iter, *operands, dims=[...], max_sizes=[...] or None)

In a graph, `body` is a sub-graph of `(i, *operands)` that returns a tuple of chunks.
"""

import dataclasses
from collections.abc import Callable
from typing import Any

from torch._C import DispatchKey
from torch._guards import detect_fake_mode
from torch._higher_order_ops.utils import _maybe_run_with_interpreter, autograd_not_implemented
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.fx.experimental.proxy_tensor import (
    ProxyTorchDispatchMode,
    disable_proxy_modes_tracing,
    track_tensor_tree,
)

from lowering.capture.gradients.tracing import without_gradient
from lowering.loops import closures, contract, eager, shapes, side_effects
from lowering.loops.declaration import LOOP_FOR

LOOP_FOR.py_impl(DispatchKey.CompositeExplicitAutograd)(eager.run)
LOOP_FOR.py_impl(FakeTensorMode)(shapes.fake_results)


@LOOP_FOR.py_autograd_impl
def _differentiate(*args: Any, **layout: Any) -> Any:
    """Real tensors get the gradients of the Python loop. A traced loop has no backward."""
    if detect_fake_mode(args) is None:
        return eager.run(*args, **layout)
    return autograd_not_implemented(LOOP_FOR, deferred_error=True)(*args, **layout)


@LOOP_FOR.py_functionalize_impl
def _functionalize(context: Any, body: Callable[..., Any], *args: Any, **layout: Any) -> Any:
    unwrapped = context.unwrap_tensors(args)
    with context.redispatch_to_next():
        functional = context.functionalize(_maybe_run_with_interpreter(body))
        return context.wrap_tensors(LOOP_FOR(functional, *unwrapped, **layout))


def record(
    mode: ProxyTorchDispatchMode,
    body: Callable[..., Any],
    n_iter: Any,
    *operands: Any,
    dims: Any = None,
    max_sizes: Any = None,
) -> Any:
    """Adds the loop to the graph that `mode` is tracing."""
    contract.check_count(n_iter)
    tracer: Any = mode.tracer
    fake_mode: Any = detect_fake_mode(operands)
    outer = shapes.symbols_so_far(fake_mode)
    module, lifted, returned = side_effects.checked(
        body, lambda: closures.trace_body(tracer, fake_mode, body, operands)
    )
    chunks = contract.chunks_of(returned)
    layout = contract.Layout.of(chunks, dims, max_sizes)
    tracer.root.register_module(tracer.get_fresh_qualname("loop_body_"), module)
    args = tuple(map(tracer.unwrap_proxy, (module, n_iter, *lifted)))
    proxy = tracer.create_proxy("call_function", LOOP_FOR, args, dataclasses.asdict(layout))
    with disable_proxy_modes_tracing():
        results = shapes.joined(fake_mode, chunks, n_iter, layout, outer)
        track_tensor_tree(results, proxy, constant=None, tracer=tracer)
    return contract.shaped_like(returned, without_gradient(results, lifted, "loop_for"))


LOOP_FOR.py_impl(ProxyTorchDispatchMode)(record)
LOOP_FOR.is_implemented = True
