"""What a back end declares and implements. docs/backends.md is the reference."""

from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, NamedTuple

import torch

from lowering.errors import ArgumentError, UnsupportedError
from lowering.program.data import ProgramData
from lowering.program.preserve import Pattern

ANY_NAME = "*"

# Takes `main`'s inputs, and gives its results: one tensor, or a sequence of them.
Runner = Callable[..., torch.Tensor | Sequence[torch.Tensor]]


class Operand(NamedTuple):
    name: str  # Empty for a result, or if the producer gave none.
    dtype: torch.dtype
    shape: tuple[int | None, ...]  # None is a size known at run time.


@dataclass(frozen=True)
class Use:
    """One composite or custom call in a program. A custom call has version 1."""

    name: str
    version: int
    attributes: dict[str, Any]
    operands: tuple[Operand, ...]
    results: tuple[Operand, ...]


@dataclass(frozen=True)
class Claim:
    """Says that a back end takes the composites or custom calls of one name whole.

    Args:
        name: The composite's name, or `"*"` for any.
        versions: The versions to take, or `None` for any.
        when: Says whether to take one use. That has a `name`, a `version`, `attributes`, `operands`
            and `results`. Each of the last two has a `name`, a `dtype` and a `shape`, in which
            `None` is a dynamic size.

    Example:
        >>> claim = lowering.Claim("aten.softmax.int", when=lambda use: use.attributes["dim"] == 1)
    """

    name: str
    _: KW_ONLY
    versions: Collection[int] | None = (1,)
    when: Callable[[Use], object] | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.name, str):
            raise ArgumentError(f"Claim: expected a composite's name, got {self.name!r}")
        if not isinstance(self.versions, Collection | None) or isinstance(self.versions, str):
            raise ArgumentError(
                f"Claim({self.name!r}): expected versions such as [1], got {self.versions!r}"
            )

    def is_for(self, name: str) -> bool:
        return self.name in (name, ANY_NAME)

    def objection(self, use: Use) -> str | None:
        if self.versions is not None and use.version not in self.versions:
            return f"it has version {use.version}, and the claim is for {list(self.versions)}"
        if self.when and not self.when(use):
            return "the claim's condition does not hold"
        return None


class BackendCore:
    """A back end as the pipeline sees it. `lowering.Backend` is the class that users extend."""

    claims: Sequence[Claim] = ()
    patterns: Sequence[Pattern] = ()
    # If false, each new set of input shapes gets a static program of its own.
    takes_dynamic_shapes: bool = False
    element_types: Collection[torch.dtype] | None = None  # Those that it has. None is all.
    name: str = ""  # For messages. The default is the entry point's name, or else the class's.

    def apply_rewrite(self, program: ProgramData) -> ProgramData:
        return program

    def make_runner(self, program: ProgramData) -> Runner:
        raise UnsupportedError(
            f"the target '{self}' does not run programs; write what its tools read with "
            "program.for_target, or `lowering export` with --target and --portable"
        )

    def samples(self) -> Iterable[ProgramData]:
        """Override this to give programs with example inputs, which `check_backend` also tries."""
        return ()

    def __str__(self) -> str:
        return self.name or type(self).__name__
