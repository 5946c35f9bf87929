"""The shapes of a loop's results, from one run of its body on fake tensors."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.fx.experimental import symbolic_shapes
from torch.utils import _pytree as pytree

from lowering.capture.tracing.scalar_indices import ScalarIndices
from lowering.loops import contract
from lowering.loops.contract import Layout


def unknown_index() -> torch.Tensor:
    """Under a fake mode, an `i` whose value tracing cannot see."""
    return torch.empty((), dtype=torch.int64, device="cpu")


@contextlib.contextmanager
def own_scope(mode: FakeTensorMode) -> Iterator[None]:
    """Keeps a body from sharing the symbol of an `item()` or a `nonzero()` with its caller.

    A fake tensor remembers that symbol for one epoch, and only one graph could define it.
    """
    mode.epoch += 1
    try:
        yield
    finally:
        mode.epoch += 1


def fake_results(
    mode: FakeTensorMode,
    body: Callable[..., Any],
    n_iter: Any,
    *operands: Any,
    dims: Any = None,
    max_sizes: Any = None,
) -> Any:
    contract.check_count(n_iter)
    outer = symbols_so_far(mode)
    sizes: Any = mode.shape_env
    with mode, own_scope(mode), sizes.ignore_fresh_unbacked_symbols():
        i = unknown_index()
        with ScalarIndices(i):
            returned = body(i, *operands)
    chunks = contract.chunks_of(returned)
    layout = Layout.of(chunks, dims, max_sizes)
    return contract.shaped_like(returned, joined(mode, chunks, n_iter, layout, outer))


def symbols_so_far(mode: FakeTensorMode) -> set[Any]:
    if mode.shape_env is None:
        raise contract.misuse("under a FakeTensorMode, the loop needs that mode to have a ShapeEnv")
    return set(mode.shape_env.var_to_range)


def joined(
    mode: FakeTensorMode,
    chunks: Sequence[torch.Tensor],
    n_iter: Any,
    layout: Layout,
    outer: set[Any],
) -> tuple[torch.Tensor, ...]:
    """The loop's fake results. `outer` are the symbols from before the body ran.

    A size that depends on the body's data, or on a count in a tensor, is a new symbol.
    """
    sizes: Any = mode.shape_env
    is_counted = not isinstance(n_iter, torch.Tensor) and _is_proven(n_iter >= 0)
    made: dict[Any, torch.SymInt] = {}

    def result_size(size: Any, grows: bool) -> Any:
        if set(symbolic_shapes.free_symbols(size)) <= outer and (is_counted or not grows):
            return n_iter * size if grows else size
        # Outputs whose chunks have one size are known to have one size too.
        key = grows, size.node.expr if isinstance(size, torch.SymInt) else size
        if key not in made:
            made[key] = sizes.create_unbacked_symint()
            symbolic_shapes._constrain_range_for_size(made[key])
        return made[key]

    def result(chunk: torch.Tensor, dim: int) -> torch.Tensor:
        x = chunk.new_empty([result_size(n, axis == dim) for axis, n in enumerate(chunk.shape)])
        return x.requires_grad_().clone() if chunk.requires_grad else x

    with mode:
        return tuple(map(result, chunks, layout.dims))


def _is_proven(condition: Any) -> bool:
    return symbolic_shapes.statically_known_true(condition)


class _AnyIndex(ScalarIndices):
    """With no iteration, the tensor that `i` would index may well be empty."""

    def select(self, x: torch.Tensor, dim: int, position: Any) -> torch.Tensor:
        return x.new_empty(x.shape[:dim] + x.shape[dim + 1 :])


def sketch(body: Callable[..., Any], operands: Sequence[Any]) -> Any:
    """Zeros like what `body` returns for real operands. A size that depends on data is 0."""
    mode = FakeTensorMode(
        allow_non_fake_inputs=True, shape_env=symbolic_shapes.ShapeEnv(), static_shapes=True
    )
    with mode, torch.no_grad():
        i = unknown_index()
        with _AnyIndex(i):
            returned = body(i, *operands)

    def zeros_like(chunk: torch.Tensor) -> torch.Tensor:
        shape = [0 if symbolic_shapes.has_free_symbols(n) else int(n) for n in chunk.shape]
        return torch.zeros(shape, dtype=chunk.dtype, device=chunk.device)

    return pytree.tree_map_only(torch.Tensor, zeros_like, returned)
