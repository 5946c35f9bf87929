"""Turns a `preserve` list into the names of op overloads."""

import difflib
from collections.abc import Collection, Iterable
from typing import Any

import torch
from torch import fx

from lowering.capture.origin import Origin
from lowering.capture.training import calls
from lowering.errors import ArgumentError, UnsupportedError


def resolve(preserve: Any, preservable: Collection[str]) -> frozenset[str]:
    """Every overload that `preserve` names. Each entry must name one that can be preserved."""
    if isinstance(preserve, str) or not isinstance(preserve, Iterable):
        raise ArgumentError(
            f"argument 'preserve': expected a list of ops or op names, got {preserve!r}"
        )
    selected: set[str] = set()
    for entry in preserve:
        overloads = _overloads(entry, preservable)
        if not any(name in preservable for name in overloads):
            raise UnsupportedError(
                f"cannot preserve {entry}: a composite's body is the op's own rule, and this op "
                "has none; leave it out of preserve to have it decomposed"
            )
        selected.update(overloads)
    return frozenset(selected)


def check_honoured(
    module: fx.GraphModule, selected: Collection[str], preservable: Collection[str]
) -> None:
    """A packet may stand for some overloads that can be preserved and some that cannot."""
    lost = [
        f"{node.target}{Origin.of(node).place}"
        for node in calls(module)
        if str(node.target) in selected and str(node.target) not in preservable
    ]
    if lost:
        heading = "cannot preserve these overloads, which have no rule; name the others instead:"
        raise UnsupportedError("\n  ".join([heading, *dict.fromkeys(lost)]))


def _overloads(entry: Any, preservable: Collection[str]) -> list[str]:
    if isinstance(entry, str):
        entry = _look_up(entry, preservable)
    if isinstance(entry, torch._ops.OpOverload):
        return [str(entry)]
    if isinstance(entry, torch._ops.OpOverloadPacket):
        return [f"{entry}.{overload}" for overload in entry.overloads()]
    if isinstance(entry, type) and issubclass(entry, torch.nn.Module):
        raise UnsupportedError(
            f"cannot preserve {entry.__name__}: only ops can be preserved, not modules"
        )
    raise ArgumentError(
        "argument 'preserve': expected an op such as torch.ops.aten.gelu or a name such as "
        f"'aten.gelu.default', got {entry!r}"
    )


def _look_up(name: str, preservable: Collection[str]) -> Any:
    dotted = name.removeprefix("torch.ops.").replace("::", ".")
    for candidate in (dotted, f"aten.{dotted}"):
        found: Any = torch.ops
        for part in candidate.split("."):
            found = getattr(found, part, None)
        if isinstance(found, torch._ops.OpOverload | torch._ops.OpOverloadPacket):
            return found
    known = sorted({*preservable, *(op.rpartition(".")[0] for op in preservable)})
    nearest = difflib.get_close_matches(dotted if "." in dotted else f"aten.{dotted}", known)
    hint = f"; the nearest names are {', '.join(nearest)}" if nearest else ""
    raise ArgumentError(f"argument 'preserve': there is no op named {name!r}{hint}")
