"""The table of rules that write each ATen op as StableHLO."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, TypeVar

import torch

from lowering.importer.sizes import Shape

if TYPE_CHECKING:
    from lowering.importer.builder import Builder
    from lowering.importer.tensor import Tensor

Rule = Callable[..., Any]
_R = TypeVar("_R", bound=Rule)

RULES: dict[str, Rule] = {}


class Refusal(Exception):
    """Raised by a rule that cannot give eager's result."""

    def __init__(self, reason: str, way_out: str = "") -> None:
        super().__init__(reason)
        self.reason = reason
        self.way_out = way_out


@dataclass(frozen=True)
class TensorType:
    shape: Shape
    dtype: torch.dtype
    is_used: bool = True


@dataclass(frozen=True)
class Call:
    """The op being lowered. `shape` and `dtype` are what eager gives its first result."""

    name: str
    builder: "Builder"
    results: tuple[TensorType, ...]
    subject: str  # How messages refer to this op.
    example: Any = None  # What export saw as its first argument, with eager's strides.

    @property
    def shape(self) -> Shape:
        return self.results[0].shape

    @property
    def dtype(self) -> torch.dtype:
        return self.results[0].dtype

    @property
    def math_dtype(self) -> torch.dtype:
        return math_dtype(self.dtype)

    def check(self, ok: "Tensor", rule: str) -> None:
        """Makes compiled code fail, citing `rule`, unless all of `ok` is true."""
        self.builder.check(ok, f"{self.subject}: {rule}")


def math_dtype(dtype: torch.dtype) -> torch.dtype:
    """The type in which eager does arithmetic on `dtype`."""
    return torch.float32 if dtype in (torch.float16, torch.bfloat16) else dtype


def rule(*names: str) -> Callable[[_R], _R]:
    """Registers a rule for ops named like "add.Tensor", "relu" or "prims::iota".

    A rule takes a `Call`, then every argument of the schema in order. Tensors arrive as `Tensor`
    and symbolic numbers as sympy expressions. Its results are converted to eager's dtypes.
    """

    def register(function: _R) -> _R:
        for name in names:
            namespace, _, op = name.rpartition("::")
            key = f"{namespace or 'aten'}.{op}{'' if '.' in op else '.default'}"
            assert key not in RULES, f"{key} has two rules"
            RULES[key] = function
        return function

    return register
