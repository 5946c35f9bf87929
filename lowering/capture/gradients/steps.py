"""`lowering.with_gradients`: a model's forward and backward pass as one module."""

import inspect
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils import _pytree as pytree

from lowering.errors import ArgumentError

_SEED = inspect.Parameter("grad_output", inspect.Parameter.KEYWORD_ONLY, default=None)


def with_gradients(model: Callable[..., Any], inputs: Sequence[str] = ()) -> nn.Module:
    """Gives a module that returns the model's output and its gradients. See docs/training.md.

    It shares the model's weights, under the same names, and takes the same arguments. It
    differentiates the first tensor of the output. Unless that is a scalar, pass its gradient as the
    keyword `grad_output`. The result is a pair: the output, and a dict with the gradient of each
    parameter that requires and gets one.

    Args:
        model: A module, in either mode, or a function.
        inputs: The names of tensor arguments whose gradients the dict should have too.

    Example:
        >>> step = lowering.with_gradients(lambda x: x.square().sum(), inputs=["x"])
        >>> lowering.compile(step, (torch.ones(2),))(torch.ones(2))
        (tensor(2.), {'x': tensor([2., 2.])})
    """
    if not callable(model) or isinstance(model, type):
        raise ArgumentError(f"argument 'model': expected a module or a function, got {model!r}")
    return Step(model, inputs)


class Step(nn.Module):
    _model: Callable[..., Any]
    _signature: inspect.Signature
    _inputs: tuple[str, ...]

    def __init__(self, model: Callable[..., Any], inputs: Sequence[str]) -> None:
        super().__init__()
        signature = inspect.signature(getattr(model, "forward", model))
        if isinstance(inputs, str) or not signature.parameters.keys() >= set(inputs):
            raise ArgumentError(
                f"argument 'inputs': expected a list with some of {list(signature.parameters)}, "
                f"got {inputs!r}"
            )
        if isinstance(model, nn.Module):
            for table in ("_parameters", "_buffers", "_non_persistent_buffers_set", "_modules"):
                vars(self)[table] = vars(model)[table]
        # A submodule would put its name before those of the weights.
        vars(self).update(_model=model, _signature=signature, _inputs=tuple(inputs))

        def forward(*args: Any, grad_output: Tensor | None = None, **kwargs: Any) -> Any:
            return self._run(args, kwargs, grad_output)

        parameters = sorted([*signature.parameters.values(), _SEED], key=lambda each: each.kind)
        forward.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        self.forward = forward

    def train(self, mode: bool = True) -> "Step":
        if isinstance(self._model, nn.Module):
            self._model.train(mode)
        self.training = mode
        return self

    def _run(self, args: Any, kwargs: Any, seed: Tensor | None) -> Any:
        call = self._signature.bind(*args, **kwargs)
        wanted: dict[str, Tensor] = {k: x for k, x in self.named_parameters() if x.requires_grad}
        with torch.enable_grad():
            for name in self._inputs:
                if not (torch.is_tensor(x := call.arguments.get(name)) and x.is_floating_point()):
                    raise ArgumentError(
                        f"argument '{name}': only a tensor of floats has a gradient"
                    )
                call.arguments[name] = wanted[name] = x.detach().requires_grad_()
            output = self._model(*call.args, **call.kwargs)
        first = next(filter(torch.is_tensor, pytree.tree_leaves(output)), None)
        if first is None or not (first.requires_grad and wanted):
            raise ArgumentError(
                "the first tensor that the model returns has no gradient: let a parameter require "
                "one, or name an argument in 'inputs'"
            )
        if seed is None and first.dim():
            raise ArgumentError(
                f"the model's first result has the shape {list(first.shape)}; return a scalar loss "
                "first, or pass that result's gradient as the keyword grad_output"
            )
        found = torch.autograd.grad(first, list(wanted.values()), seed, allow_unused=True)
        gradients = {name: x for name, x in zip(wanted, found, strict=True) if x is not None}
        return pytree.tree_map_only(Tensor, Tensor.detach, output), gradients
