"""One op for the gradient of each preserved op. docs/composites.md gives their meaning."""

import functools
import itertools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch._C import DispatchKey
from torch._decomp import decompositions
from torch.utils import _pytree as pytree

aten = torch.ops.aten

_LIBRARY = torch.library.Library("lowering", "FRAGMENT")
_FROM_RESULT = {
    aten.softmax.int: aten._softmax_backward_data,
    aten.log_softmax.int: aten._log_softmax_backward_data,
}


@dataclass(frozen=True)
class Gradient:
    """Its op takes `grad_output`, `output_mask`, and then the arguments of `forward`.

    The mask has an entry for each of the tensors among those, and says which gradients it returns.
    """

    forward: Any

    @property
    def name(self) -> str:
        return f"{self.forward}.grad"

    @property
    def _is_resize(self) -> bool:
        return "upsample_" in str(self.forward) and str(self.forward).endswith(".vec")

    def arguments(self, args: Sequence[Any], results: Sequence[Tensor]) -> list[Any]:
        """An input that the gradient does not need would only take memory."""
        if self._is_resize:
            return [list(args[0].shape), *args[1:]]
        return [results[0], *args[1:]] if self.forward in _FROM_RESULT else list(args)

    def schema(self) -> str:
        arguments = signature_of(self.forward).rpartition(") ->")[0].removeprefix("(")
        if self._is_resize:
            arguments = arguments.replace("Tensor input", "SymInt[] input_size")
        elif self.forward in _FROM_RESULT:
            arguments = arguments.replace("Tensor self", "Tensor output")
        return f"(Tensor[] grad_output, bool[] output_mask, {arguments}) -> Tensor[]"

    def types(self, seeds: list[Tensor], mask: list[bool], *args: Any, **kwargs: Any) -> Any:
        if self._is_resize:
            return [seeds[0].new_empty(args[0])]
        return [x.new_empty(x.shape) for x in itertools.compress(tensors_in((args, kwargs)), mask)]

    def laid_out(self, *args: Any, **kwargs: Any) -> Any:
        """With the strides of `types`, on which the views in a trace rely."""
        return [x.contiguous() for x in self.compute(*args, **kwargs)]

    def compute(self, seeds: list[Tensor], mask: list[bool], *args: Any, **kwargs: Any) -> Any:
        """With gradients enabled, the results can be differentiated in turn."""
        if self._is_resize:
            size, _, *settings, scales = args
            backward = getattr(aten, f"{self.forward.overloadpacket.__name__}_backward")
            return [backward(seeds[0], seeds[0].shape[2:], size, *settings, *(scales or ()))]
        if self.forward in _FROM_RESULT:
            return [_FROM_RESULT[self.forward](seeds[0], *args[:2], args[0].dtype)]
        return _by_autograd(SPELT_OUT.get(self.forward, self.forward), seeds, mask, args, kwargs)


GRADIENTS: dict[Any, Gradient] = {}  # By their ops.


def signature_of(op: Any) -> str:
    return "(" + str(op._schema).partition("(")[2]


def tensors_in(value: Any) -> list[Tensor]:
    return [leaf for leaf in pytree.tree_leaves(value) if isinstance(leaf, Tensor)]


def define(name: str, schema: str, compute: Callable[..., Any], types: Callable[..., Any]) -> Any:
    name = name.replace(".", "_")
    _LIBRARY.define(name + schema)
    _LIBRARY.impl(name, compute, "CompositeExplicitAutograd")
    torch.library.register_fake(f"lowering::{name}", types, lib=_LIBRARY)
    return getattr(torch.ops.lowering, name).default


@functools.cache
def gradient_op(forward: Any) -> Any:
    gradient = Gradient(forward)
    op = define(gradient.name, gradient.schema(), gradient.laid_out, gradient.types)
    for key in ("Batched", "FuncTorchBatched"):
        _LIBRARY.impl(op, gradient.compute, key)
    GRADIENTS[op] = gradient
    return op


def _by_autograd(
    forward: Callable[..., Any], seeds: list[Tensor], mask: list[bool], args: Any, kwargs: Any
) -> list[Tensor]:
    """Computes the forward again, most of which turns out to be unused."""
    flags, is_higher_order = iter(mask), torch.is_grad_enabled()

    def track(x: Tensor) -> Tensor:
        is_wanted = next(flags)
        return x.view_as(x) if is_higher_order else x.detach().requires_grad_(is_wanted)

    with (
        torch._C._SetExcludeDispatchKeyGuard(DispatchKey.AutogradFunctionality, False),
        torch._C._SetExcludeDispatchKeyGuard(DispatchKey.ADInplaceOrView, False),
        torch.enable_grad(),
    ):
        args, kwargs = pytree.tree_map_only(Tensor, track, (args, kwargs))
        pairs = zip(tensors_in(forward(*args, **kwargs)), seeds, strict=True)
        results, seeds_used = zip(*((y, seed) for y, seed in pairs if y.requires_grad), strict=True)
        wanted = list(itertools.compress(tensors_in((args, kwargs)), mask))
        how = {"create_graph": is_higher_order, "materialize_grads": True}
        return list(torch.autograd.grad(results, wanted, seeds_used, **how))


def _attention(query: Tensor, key: Tensor, value: Tensor, *rest: Any, **settings: Any) -> Tensor:
    mask, *others = rest or [None]
    if mask is not None and mask.dtype == torch.bool:
        mask = torch.where(mask, query.new_zeros(()), -math.inf)
    return aten._scaled_dot_product_attention_math(query, key, value, mask, *others, **settings)[0]


def _grid_sample(image: Tensor, *rest: Any) -> Tensor:
    sample = decompositions.grid_sampler_2d if image.dim() == 4 else aten.grid_sampler_3d
    return sample(image, *rest)


# PyTorch would choose a kernel for these whose backward is one op without a rule.
SPELT_OUT: dict[Any, Callable[..., Tensor]] = {
    aten.scaled_dot_product_attention.default: _attention,
    aten.grid_sampler.default: _grid_sample,
}
