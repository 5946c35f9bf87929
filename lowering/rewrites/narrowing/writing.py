"""Writes new ops into a finished function, with the builder that the rules use."""

from torch_mlir import ir

from lowering.stablehlo import attributes
from lowering.stablehlo.builder import Builder
from lowering.stablehlo.sizes import Facts, Shape
from lowering.stablehlo.tensor import Tensor


class Writer:
    """Its ops go before `op`, and have its location."""

    def __init__(self, op: ir.Operation) -> None:
        self.builder = Builder(op, Facts({}), op.location)
        self._shapes: dict[tuple[int, ...], Shape] = {}

    def tensor(self, value: ir.Value) -> Tensor:
        """Values whose types show one shape are taken to have the same sizes."""
        shown = tuple(value.type.shape)
        if shown not in self._shapes:
            self._shapes[shown] = tuple(
                n if n >= 0 else self.builder.facts.new_symbol() for n in shown
            )
        tensor = Tensor(self.builder, value, self._shapes[shown], attributes.dtype_of(value))
        self.builder.runtime_sizes.add_argument(tensor)
        return tensor
