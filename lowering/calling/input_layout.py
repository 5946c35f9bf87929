"""What a program assumes about an input beyond its shape and dtype, where that matters."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

import torch

from lowering.errors import ArgumentError

PROPERTIES: dict[str, Callable[[torch.Tensor], bool]] = {
    "requires_grad": lambda x: x.requires_grad,
    "is_leaf": lambda x: x.is_leaf,
    "is_conj": torch.Tensor.is_conj,
    "is_neg": torch.Tensor.is_neg,
    "is_inference": torch.Tensor.is_inference,
    "is_pinned": torch.Tensor.is_pinned,
    "_is_view": torch.Tensor._is_view,
}
_SEEN_BY_OPS = "as_strided or resize_, or a write to what reshape or contiguous may have copied"


@dataclass(frozen=True)
class InputLayout:
    position: int  # Among the signature's inputs.
    order: list[int] | None = None  # The dimensions, from the largest stride to the smallest.
    is_dense: bool = False  # Whether the elements must also lie side by side.
    offset: int | None = None  # The storage offset.
    strides: list[int] | None = None
    properties: Mapping[str, bool] = field(default_factory=dict)
    # Of the inputs at these positions, those that must be this very tensor, and the others.
    same_as: Sequence[int] = ()
    apart_from: Sequence[int] = ()
    cause: str = _SEEN_BY_OPS

    def check(self, tensors: Sequence[torch.Tensor], names: Sequence[str]) -> None:
        if problem := self._problem(tensors, names):
            raise ArgumentError(
                f"argument '{names[self.position]}': expected {problem}; the model's result "
                f"depends on that through {self.cause}, so pass an argument like the example, or "
                "compile with one like this"
            )

    def _problem(self, tensors: Sequence[torch.Tensor], names: Sequence[str]) -> str | None:
        tensor = tensors[self.position]
        if self.order is not None and not self._is_in_order(tensor.permute(self.order)):
            expected = f"its dimensions in memory order {self.order}{', dense' * self.is_dense}"
            return f"{expected}, got strides {tensor.stride()}"
        if self.strides is not None and list(tensor.stride()) != self.strides:
            return f"strides {tuple(self.strides)}, got {tensor.stride()}"
        if self.offset not in (None, tensor.storage_offset()):
            return f"storage offset {self.offset}, got {tensor.storage_offset()}"
        for name, value in self.properties.items():
            if PROPERTIES[name](tensor) != value:
                return f"{name} to be {value}"
        for other in (*self.same_as, *self.apart_from):
            if (is_same := tensors[other] is tensor) != (other in self.same_as):
                words = "another tensor than" if is_same else "the same tensor as"
                return f"{words} '{names[other]}'"
        return None

    def _is_in_order(self, ordered: torch.Tensor) -> bool:
        steps = [s for n, s in zip(ordered.shape, ordered.stride(), strict=True) if n > 1 and s]
        return ordered.is_contiguous() if self.is_dense else steps == sorted(steps, reverse=True)
