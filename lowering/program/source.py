"""What a program is made from."""

import inspect
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from lowering.errors import ArgumentError


@dataclass(frozen=True)
class Source:
    """A model and its example call, as `lowering.compile` takes them."""

    model: Any
    args: Sequence[Any] | None = None
    kwargs: Mapping[str, Any] | None = None
    dynamic_shapes: Any = None
    shapes: Mapping[str, Sequence[int]] | None = None  # For StableHLO, in place of an example.
    # Whether equal layers are traced once. The program's `source_ops` then have only the first's.
    shares_layers: bool = False

    def __post_init__(self) -> None:
        args, kwargs = as_call(self.model, self.args, self.kwargs)
        object.__setattr__(self, "args", args)
        object.__setattr__(self, "kwargs", kwargs)
        if self.dynamic_shapes is False:
            object.__setattr__(self, "dynamic_shapes", None)


def as_call(model: Any, args: Any, kwargs: Any) -> tuple[Any, Any]:
    """Keywords get the order of the model's parameters, which `main`, `model.h` and ONNX follow."""
    args, kwargs = _unpacked(model, args, kwargs)
    if isinstance(kwargs, Mapping) and (signature := _signature_of(model)):
        named = {name: kwargs[name] for name in signature.parameters if name in kwargs}
        kwargs = {**named, **kwargs}
    return args, kwargs


def _unpacked(model: Any, args: Any, kwargs: Any) -> tuple[Any, Any]:
    """A mapping in place of `args`, such as a tokenizer's output, holds keywords."""
    if not (isinstance(args, Mapping) and isinstance(kwargs, Mapping | None)):
        return args, kwargs
    try:
        keywords = dict(**args, **(kwargs or {}))
        if signature := _signature_of(model):
            signature.bind(**keywords)
    except TypeError as error:
        raise ArgumentError(
            f"argument 'args': the entries of a {type(args).__name__} are taken as keywords, and "
            f"these do not fit the model: {error}; to pass it whole, put it in a tuple such as (x,)"
        ) from error
    return (), keywords


def _signature_of(model: Any) -> inspect.Signature | None:
    try:
        return inspect.signature(getattr(model, "forward", model))
    except (TypeError, ValueError):  # It is a program or a path, or is built in.
        return None
