"""What a program assumes about an input beyond its shape and dtype, where that matters."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from lowering.calling import frameworks
from lowering.calling.frameworks import Tensor
from lowering.errors import ArgumentError

PROPERTIES: dict[str, Callable[[Tensor], bool]] = {
    "requires_grad": lambda x: x.requires_grad,
    "is_leaf": lambda x: x.is_leaf,
    "is_conj": lambda x: x.is_conj(),
    "is_neg": lambda x: x.is_neg(),
    "is_inference": lambda x: x.is_inference(),
    "is_pinned": lambda x: x.is_pinned(),
    "_is_view": lambda x: x._is_view(),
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
    # If set, the call's dicts need the example's order of keys, and these keywords this one.
    keyword_order: list[str] | None = None
    cause: str = _SEEN_BY_OPS

    def check(self, tensors: Sequence[Tensor], names: Sequence[str]) -> None:
        if problem := self._problem(tensors, names):
            raise ArgumentError(
                f"argument '{names[self.position]}': expected {problem}; the model's result "
                f"depends on that through {self.cause}, so pass an argument like the example, or "
                "compile with one like this"
            )

    def _problem(self, tensors: Sequence[Tensor], names: Sequence[str]) -> str | None:
        tensor = tensors[self.position]
        strides = frameworks.strides(tensor)
        # An array counts as the tensor that `torch.from_numpy` makes of it.
        is_array = isinstance(tensor, np.ndarray)
        offset = 0 if is_array else tensor.storage_offset()
        if self.order is not None and not self._is_in_order(self.order, tensor.shape, strides):
            expected = f"its dimensions in memory order {self.order}{', dense' * self.is_dense}"
            return f"{expected}, got strides {strides}"
        if self.strides is not None and list(strides) != self.strides:
            return f"strides {tuple(self.strides)}, got {strides}"
        if self.offset not in (None, offset):
            return f"storage offset {self.offset}, got {offset}"
        for name, value in self.properties.items():
            if (name == "is_leaf" if is_array else PROPERTIES[name](tensor)) != value:
                return f"{name} to be {value}"
        for other in (*self.same_as, *self.apart_from):
            if (is_same := tensors[other] is tensor) != (other in self.same_as):
                words = "another tensor than" if is_same else "the same tensor as"
                return f"{words} '{names[other]}'"
        return None

    def _is_in_order(self, order: list[int], shape: Sequence[int], strides: Sequence[int]) -> bool:
        dims = [dim for dim in order if shape[dim] > 1]
        steps, sizes = [strides[dim] for dim in dims], [shape[dim] for dim in dims]
        if self.is_dense:
            return 0 in shape or steps == [math.prod(sizes[i + 1 :]) for i in range(len(dims))]
        steps = [step for step in steps if step]
        return steps == sorted(steps, reverse=True)
