"""What a program assumes about the memory of an input, if its result depends on that."""

from dataclasses import dataclass

import torch

from lowering.errors import ArgumentError


@dataclass(frozen=True)
class InputLayout:
    position: int  # Among the signature's inputs.
    order: list[int]  # The dimensions, from the largest stride to the smallest.
    is_dense: bool  # Whether the elements must also lie side by side.
    offset: int | None  # The storage offset, if it matters.

    def check(self, tensor: torch.Tensor, name: str) -> None:
        ordered = tensor.permute(self.order)
        steps = [s for n, s in zip(ordered.shape, ordered.stride(), strict=True) if n > 1 and s]
        fits = ordered.is_contiguous() if self.is_dense else steps == sorted(steps, reverse=True)
        if not fits:
            expected = f"its dimensions in memory order {self.order}{', dense' * self.is_dense}"
            found = f"strides {tensor.stride()}"
        elif self.offset not in (None, tensor.storage_offset()):
            expected, found = f"storage offset {self.offset}", str(tensor.storage_offset())
        else:
            return
        raise ArgumentError(
            f"argument '{name}': expected {expected}, got {found}; the model's result depends on "
            "that through as_strided or resize_, or a write to what reshape or contiguous may have "
            "copied, so lay the argument out as the example was"
        )
