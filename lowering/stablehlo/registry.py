"""The table of rules that write each ATen op as StableHLO."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, TypeVar

import torch

from lowering.stablehlo.sizes import Shape

if TYPE_CHECKING:
    from lowering.stablehlo.builder import Builder
    from lowering.stablehlo.tensor import Tensor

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
class Subgraph:
    """An argument of a higher-order op. A call writes its ops at the builder's position.

    It takes tensors and numbers. A number among its results comes back as a 0-d tensor.
    """

    write: Callable[[Sequence[Any]], list["Tensor"]]
    results: tuple[TensorType, ...]  # `Facts.knows` is false for a size that only a call defines.

    def __call__(self, *operands: Any) -> list["Tensor"]:
        return self.write(operands)


@dataclass(frozen=True)
class Call:
    """The op being lowered. `shape` and `dtype` are what eager gives its first result."""

    name: str
    builder: "Builder"
    results: tuple[TensorType, ...]
    subject: str  # How messages refer to this op.
    example: Any = None  # What export saw as its first argument, with eager's strides.
    enclose: Callable[..., list["Tensor"]] | None = None  # Only for a higher-order op.
    updates: bool = False  # Whether it is a step to the new value of state or of a written input.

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

    def require(self, condition: Any, rule: str) -> None:
        """The same for a condition on sizes. One on the inputs' sizes is checked before a call."""
        self.builder.facts.require(condition, rule)

    def composite(
        self,
        name: str,
        version: int,
        attributes: Mapping[str, Any],
        operands: Sequence[tuple[str, Any]],
        write: Callable[..., Sequence["Tensor"]],
    ) -> list["Tensor"]:
        """A composite whose body is `write(op, *operands)`, which may call the op's subgraphs."""
        assert self.enclose is not None
        return self.enclose(self, name, version, attributes, operands, write)


def math_dtype(dtype: torch.dtype) -> torch.dtype:
    """The type in which eager does arithmetic on `dtype`."""
    return torch.float32 if dtype in (torch.float16, torch.bfloat16) else dtype


def rule_key(name: str) -> str:
    namespace, _, op = name.rpartition("::")
    return f"{namespace or 'aten'}.{op}{'' if '.' in op else '.default'}"


def rule(*names: str) -> Callable[[_R], _R]:
    """Registers a rule for ops named like "add.Tensor", "relu" or "prims::iota".

    A rule takes a `Call`, then every argument of the schema in order. Tensors arrive as `Tensor`
    and symbolic numbers as sympy expressions. Its results are converted to eager's dtypes.
    """

    def register(function: _R) -> _R:
        for name in names:
            key = rule_key(name)
            assert key not in RULES, f"{key} has two rules"
            RULES[key] = function
        return function

    return register
