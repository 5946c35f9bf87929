"""What `lowering-codegen` says about the library that it built."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from lowering.target import Target


@dataclass(frozen=True)
class Kernel:
    """Generated code for one root op and its fused neighbours."""

    name: str
    structure: str  # A hash that equal kernels share.
    schedule: str
    calls: int
    function: str  # "main" or "prepare".


@dataclass(frozen=True)
class Manifest:
    target: Target
    constants: tuple[int, ...]  # The bytes in each result of `lowering_prepare`.
    checks: tuple[str, ...]  # The message for status 1, 2, ...
    kernels: tuple[Kernel, ...]

    @classmethod
    def from_json(cls, data: Mapping[str, Any]) -> "Manifest":
        return cls(
            target=Target(**data["target"]),
            constants=tuple(data["constants"]),
            checks=tuple(data["checks"]),
            kernels=tuple(Kernel(**kernel) for kernel in data["kernels"]),
        )
