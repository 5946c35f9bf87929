"""The plain tensors inside a weight that is a tensor subclass, such as torchao's."""

from collections.abc import Iterator, Mapping
from typing import Any


def with_parts(state_dict: Mapping[str, Any]) -> dict[str, Any]:
    """Adds each such weight's parts, as `torch.export` names them. A later entry wins."""
    weights: dict[str, Any] = {}
    for name, weight in state_dict.items():
        weights[name] = weight
        if hasattr(weight, "__tensor_flatten__"):
            module, dot, attribute = name.rpartition(".")
            prefix = f"{module}{dot}parametrizations.{attribute}.original"
            weights |= {f"{prefix}{index}": part for index, part in enumerate(_parts_of(weight))}
    return weights


def _parts_of(weight: Any) -> Iterator[Any]:
    if not hasattr(weight, "__tensor_flatten__"):
        yield weight
        return
    for attribute in weight.__tensor_flatten__()[0]:
        yield from _parts_of(getattr(weight, attribute))
