"""Writes through views as one op on the whole tensor, which a back end can do in place.

Functionalization writes into a copy of the view, and then writes all of that back.
"""

import dataclasses
from typing import Any

import torch

from lowering.stablehlo import hlo
from lowering.stablehlo.sizes import Size
from lowering.stablehlo.tensor import Tensor


@dataclasses.dataclass(frozen=True)
class Window:
    """What a slice with a step of 1 takes along one axis. A selection drops that axis."""

    axis: int
    first: Size
    is_selection: bool

    def note(self, view: Tensor, whole: Tensor) -> Tensor:
        if view.value != whole.value:
            view.builder.views[view.value] = whole.value, self
        return view

    def write(self, whole: Tensor, new: Tensor) -> Tensor:
        """`whole` with `new` in this window."""
        builder, new = whole.builder, new.to(whole.dtype)
        if new.shape == whole.shape:
            return new
        inner = builder.writes.get(new.value)
        if inner is None or builder.views.get(inner.target) != (whole.value, self):
            inner = hlo.Write(new.value, new, {})
        if inner.position is None:
            return self._write_block(whole, inner)
        if not self.is_selection:
            return self._write_block(whole, hlo.Write(new.value, new, {}))
        indices = self._lifted(inner) | {self.axis: builder.tensor(self.first, torch.int64)}
        return hlo.scatter(
            whole, indices, inner.position, inner.update, inner.combiner, in_bounds=inner.in_bounds
        )

    def _write_block(self, whole: Tensor, inner: hlo.Write) -> Tensor:
        starts, shape = self._lifted(inner), inner.update.shape
        starts[self.axis] = starts.get(self.axis, 0) + self.first
        if self.is_selection:
            shape = (*shape[: self.axis], 1, *shape[self.axis :])
        return hlo.dynamic_update_slice(whole, inner.update.reshape(shape), starts)

    def _lifted(self, inner: hlo.Write) -> dict[int, Any]:
        """Its starts by the axes of the whole."""
        return {a + (self.is_selection and a >= self.axis): x for a, x in inner.starts.items()}
