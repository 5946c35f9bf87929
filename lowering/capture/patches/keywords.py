"""Lets `dynamic_shapes` be used where `forward` takes some arguments through `**kwargs`.

The last step of PyTorch 2.13's export lists those twice, in their dict and on their own, and then
finds no match.
"""

import contextlib
import inspect
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch.export import _trace

from lowering.capture.patches.registry import Context, patch, replaced


@patch()
def listed_once(module: torch.nn.Module, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Context:
    signature = inspect.signature(module.forward)
    given = signature.bind(*args, **kwargs).arguments
    kinds = {signature.parameters[name].kind: name for name in given}
    packed = kinds.get(inspect.Parameter.VAR_KEYWORD)
    if packed is None or not torch.__version__.startswith("2.13."):
        return contextlib.nullcontext()

    def unpacked(make: Any, mode: Any, graph: Any, arguments: Any, shapes: Any, lifted: int) -> Any:
        if shapes:
            shapes = dict(shapes if isinstance(shapes, dict) else zip(given, shapes, strict=True))
            shapes |= shapes.pop(packed) or dict.fromkeys(given[packed])
            arguments = {name: value for name, value in arguments.items() if name in shapes}
        return make(mode, graph, arguments, shapes, lifted)

    return replaced(_trace, "make_constraints", unpacked)
