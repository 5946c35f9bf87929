"""A back end that our own passes serve, as plain data: a machine, C kernels and plug-ins."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from lowering.backends.interface import ANY_NAME, BackendCore, Claim
from lowering.errors import ArgumentError
from lowering.machine.target import Target, is_cuda, is_simulated


@dataclass(frozen=True, kw_only=True)
class CKernel(Claim):
    """A `Claim` that a C function serves, for `CpuBackend`. See docs/backends.md.

    Args:
        name: As for `Claim`, like `versions` and `when`.
        source: A `.c` file, which `$CC` or `cc` compiles for the target's CPU, or a
            position-independent `.o` file.
        symbol: The name that the source gives to `LOWERING_KERNEL`.
        attributes: The names of the composite's attributes that the function gets, in order.

    Example:
        >>> kernel = lowering.CKernel("acme.negate", source="negate.c", symbol="acme_negate")
    """

    source: str | os.PathLike[str]
    symbol: str
    attributes: Sequence[str] = ()

    def __post_init__(self) -> None:
        super().__post_init__()
        if not (self.symbol.isascii() and self.symbol.isidentifier()):
            raise ArgumentError(f"CKernel({self.name!r}): {self.symbol!r} is not a name in C")
        if isinstance(self.attributes, str):
            raise ArgumentError(f"CKernel({self.name!r}): attributes must be a list of names")


class NativeBackend(BackendCore):
    """Goes through every stage, to a library for `machine`. None is this machine's CPU."""

    takes_dynamic_shapes = True

    def __init__(
        self,
        machine: Target | None = None,
        kernels: Sequence[CKernel] = (),
        passes: Mapping[Any, str] | None = None,
    ) -> None:
        self.machine, self.kernels, self.passes = machine, kernels, dict(passes or {})
        # The passes inline whatever has no kernel.
        self.claims = (*kernels, Claim(ANY_NAME, versions=None))


def plain_backend(machine: Target | None = None) -> NativeBackend:
    backend = NativeBackend(machine)
    backend.name = name_for(machine)
    return backend


def name_for(machine: Target | None) -> str:
    if machine and is_cuda(machine):
        return "cuda-sim" if is_simulated(machine) else "cuda"
    return "cpu"


def is_for_gpu(backend: BackendCore) -> bool:
    return isinstance(backend, NativeBackend) and bool(backend.machine and is_cuda(backend.machine))
