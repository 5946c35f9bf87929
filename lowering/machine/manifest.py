"""What `lowering-codegen` says about the library that it built."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from lowering.machine.target import Target


@dataclass(frozen=True)
class Kernel:
    """Generated code for one root op and its fused neighbours."""

    name: str
    structure: str  # A hash that equal kernels share.
    schedule: Mapping[str, Any]  # Its fields, as in docs/schedules.md.
    calls: int
    function: str  # "main" or "prepare".
    target: str  # What a saved schedule calls the machine.


@dataclass(frozen=True)
class Site:
    """One call of a kernel in `main`. Its costs are sums of terms, as in passes/cpu/Costs.h."""

    kernel: str
    node: str
    module: str
    flops: Sequence[Sequence[int]]
    bytes: Sequence[Sequence[int]]


@dataclass(frozen=True)
class Manifest:
    target: Target
    constants: tuple[int, ...]  # The bytes in each result of `lowering_prepare`.
    checks: tuple[str, ...]  # The message for status 1, 2, ...
    kernels: tuple[Kernel, ...]
    sites: tuple[Site, ...] = ()
    seldom_read: tuple[int, ...] = ()  # The constants of which a call reads little or nothing.

    @classmethod
    def from_json(cls, data: Mapping[str, Any]) -> "Manifest":
        return cls(
            target=Target(**data["target"]),
            constants=tuple(data["constants"]),
            checks=tuple(data["checks"]),
            kernels=tuple(Kernel(**kernel) for kernel in data["kernels"]),
            sites=tuple(Site(**site) for site in data["sites"]),
            seldom_read=tuple(data.get("seldom_read", ())),
        )
