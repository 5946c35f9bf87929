"""`lowering.composite`: marks a function or a module to be exported as one composite."""

import functools
import types
from collections.abc import Callable
from typing import Any, TypeVar

import torch

from lowering.capture.composites import markers
from lowering.errors import ArgumentError
from lowering.program import contract
from lowering.program.origin import current_place

_T = TypeVar("_T")


def composite(name: str, version: int = 1) -> Callable[[_T], _T]:
    """Gives a decorator that exports each call of a function, class or module as one composite.

    Tensor arguments become operands, and others attributes. Eager is as before.

    Args:
        name: Two or more words joined by dots, outside the namespaces `aten`, `lowering`,
            `quantized_decomposed` and `torchao`.
        version: The composite's version, which a back end's `Claim` matches.

    Example:
        >>> scale = lowering.composite("acme.scale")(lambda x, by: x * by)
        >>> lowering.export(lambda x: scale(x, 2.0), (x,)).composites[0].attributes["by"]
        2.0
    """
    if problem := contract.fault_in_name(name) or contract.fault_in_version(version):
        raise ArgumentError(f"lowering.composite{current_place()}: {problem}")

    def mark(target: Any) -> Any:
        if isinstance(target, type) and issubclass(target, torch.nn.Module):
            target.forward = _marked(target.forward, name, version)
        elif isinstance(target, torch.nn.Module):
            forward: Any = target.forward
            if isinstance(forward, types.MethodType) and forward.__self__ is target:
                # A bound method follows the module through `copy.deepcopy`; a closure would not.
                target.forward = types.MethodType(_marked(forward.__func__, name, version), target)
            else:
                target.forward = _marked(forward, name, version)
        elif callable(target) and not isinstance(target, type):
            return _marked(target, name, version)
        else:
            raise ArgumentError(
                f"lowering.composite{current_place()}: expected a function, a module class or a "
                f"module, got {target!r}"
            )
        return target

    return mark


@torch.compiler.assume_constant_result
def _is_for_us() -> bool:
    """Whether Dynamo traces for our backend. Markers would keep another from fusing."""
    tracer = getattr(torch._dynamo.symbolic_convert.tls, "current_tx", None)
    return getattr(tracer and tracer.output.compiler_fn, "_compiler_name", None) == "lowering"


def _marked(function: Callable[..., Any], name: str, version: int) -> Callable[..., Any]:
    parameters = contract.Parameters.of(function)

    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        if not (torch.compiler.is_exporting() or (torch.compiler.is_compiling() and _is_for_us())):
            return function(*args, **kwargs)
        spec = markers.begin_call(name, version, "marked", parameters, args, kwargs)
        return markers.end_call(spec, function(*args, **kwargs))

    return call
