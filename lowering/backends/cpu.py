"""Our CPU back end, which others can extend with kernels in C."""

import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from lowering.backends.built_in import BuiltInBackend
from lowering.backends.interface import Claim
from lowering.errors import ArgumentError
from lowering.target import Target, is_cuda


@dataclass(frozen=True, kw_only=True)
class CKernel(Claim):
    """A claim that the function `symbol` in the `.c` or `.o` file `source` serves.

    It gets the named `attributes` as tensors, in that order. See `lowering_kernel.h`.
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


class CpuBackend(BuiltInBackend):
    """Generated code for `machine`, by default this one, that calls `kernels` where they apply.

    `passes` maps the library of each pass plug-in to a pipeline that runs on the `linalg` stage.
    """

    def __init__(
        self,
        kernels: Iterable[CKernel] = (),
        *,
        passes: Mapping[Any, str] | None = None,
        machine: Target | None = None,
    ) -> None:
        self.name = self.name or ("cpu" if type(self) is CpuBackend else "")
        kernels = tuple(kernels)
        if not all(isinstance(kernel, CKernel) for kernel in kernels):
            raise ArgumentError("argument 'kernels': expected a list of lowering.CKernel")
        if type(self).claims:
            raise ArgumentError(
                f"{type(self).__name__}: a CpuBackend takes its claims as kernels; "
                "pass them to super().__init__"
            )
        if not isinstance(machine, Target | None):
            raise ArgumentError(f"argument 'machine': expected a lowering.Target, got {machine!r}")
        if machine and is_cuda(machine):
            raise ArgumentError("argument 'machine': expected a CPU; for a GPU, use CudaBackend")
        super().__init__(machine, kernels, dict(passes or {}))
