"""What a composite's name, version, operands and attributes may be."""

import inspect
import numbers
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch

from lowering.calling.frameworks import dtype_name

OPERAND_NAMES = "operand_names"
# Arguments of ATen ops that do not change the values of a result.
NO_MEANING = ("cudnn_enable", "cudnn_enabled", "device", "layout", "memory_format", "pin_memory")

_NAME = re.compile(r"[a-zA-Z][a-zA-Z0-9_]*(\.[a-zA-Z0-9_$]+)+")
# A back end replaces these by its kernels, whatever their bodies do.
_RESERVED = ("aten", "lowering", "quantized_decomposed", "torchao")


def fault_in_name(name: object) -> str | None:
    if not (isinstance(name, str) and _NAME.fullmatch(name)):
        return (
            f"{name!r} is not a valid composite name; use words of letters, digits and '_' joined "
            "by dots and starting with a letter, such as 'acme.block'"
        )
    if (namespace := name.partition(".")[0]) in _RESERVED:
        return (
            f"{name!r} is in the reserved namespace '{namespace}'; use your own, as in 'acme.block'"
        )
    return None


def fault_in_version(version: object) -> str | None:
    if type(version) is int and 0 <= version < 2**31:
        return None
    return f"the version must be an integer from 0 to {2**31 - 1}, got {version!r}"


def valid_name(name: str) -> str:
    """The nearest composite name to that of an op or a class."""
    name = re.sub(r"[^a-zA-Z0-9_.]", "_", name)
    return name if name[0].isalpha() else f"torch.{name}"


def plain(value: Any) -> Any:
    """`value` as a bool, int, float or str, or lists and dicts of them. Raises `ValueError`."""
    if isinstance(value, bool):
        return value
    if isinstance(value, str):
        return value.encode().decode()
    if isinstance(value, torch.dtype):
        return dtype_name(value)
    if isinstance(value, numbers.Integral):
        if not -(2**63) <= int(value) < 2**63:
            raise ValueError(f"{value} does not fit in 64 bits")
        return int(value)
    if isinstance(value, numbers.Real):
        return float(value)
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    if isinstance(value, dict):
        if faulty := [key for key in value if not (isinstance(key, str) and key)]:
            raise ValueError(f"a dict's keys must be strings that are not empty, got {faulty[0]!r}")
        return {plain(key): plain(item) for key, item in value.items() if item is not None}
    raise ValueError(f"it holds a value of type {type(value).__name__}")


def present_positions(name: str, items: Sequence[Any]) -> dict[str, list[int]]:
    """The attribute that places the operands of a list in which some entries are None."""
    present = [index for index, item in enumerate(items) if item is not None]
    return {} if len(present) == len(items) else {f"{name}_positions": present}


@dataclass(frozen=True)
class Parameters:
    """As much of a function's signature as names the arguments of a call."""

    positional: tuple[str, ...] = ()
    keyword_only: tuple[str, ...] = ()
    rest: str = "args"
    defaults: tuple[tuple[str, Any], ...] = ()

    @staticmethod
    def of(function: Callable[..., Any]) -> "Parameters":
        try:
            every = inspect.signature(function).parameters.values()
        except ValueError:  # Built-in functions have no signature.
            return Parameters()
        return Parameters(
            tuple(p.name for p in every if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)),
            tuple(p.name for p in every if p.kind == p.KEYWORD_ONLY),
            next((p.name for p in every if p.kind == p.VAR_POSITIONAL), "args"),
            tuple((p.name, p.default) for p in every if _is_plain(p.default)),
        )

    def bind(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> dict[str, Any]:
        """The arguments in the order of the signature, however the caller spelt them."""
        given = {**dict(self.defaults), **dict(zip(self.positional, args, strict=False)), **kwargs}
        if len(args) > len(self.positional):
            given[self.rest] = list(args[len(self.positional) :])
        order = (*self.positional, self.rest, *self.keyword_only, *sorted(kwargs))
        return {name: given[name] for name in order if name in given}


def _is_plain(value: Any) -> bool:
    try:
        plain(value)
    except ValueError:
        return False
    return True


def find_op(dotted: str) -> Any:
    """The overload or packet of this name, or None."""
    found: Any = torch.ops
    for part in dotted.split("."):
        found = getattr(found, part, None) if part.isidentifier() else None
    is_op = isinstance(found, torch._ops.OpOverload | torch._ops.OpOverloadPacket)
    return found if is_op else None
