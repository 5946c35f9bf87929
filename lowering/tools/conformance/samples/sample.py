"""How a sample is written down. It makes its tensors only when they are needed."""

import importlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import Any

import torch
from torch import Tensor

from lowering.tools.conformance.samples import values

Shape = tuple[int | str, ...]  # A string names a dynamic size.
# Takes the operands as they were drawn, and gives those of a call.
Variation = Callable[[list[Tensor]], list[Tensor]]


@dataclass(frozen=True)
class Input:
    shape: Shape
    fill: values.Fill = values.normal
    dtype: torch.dtype | None = None  # None is the one that the sample is tried in.


def varying(position: int, changes: Mapping[str, values.Change]) -> dict[str, Variation]:
    """Each changes one operand, and leaves the others as they were drawn."""

    def variation(change: values.Change) -> Variation:
        return lambda xs: [change(x) if x is xs[position] else x for x in xs]

    return {kind: variation(change) for kind, change in changes.items()}


@dataclass(frozen=True, eq=False)
class Sample:
    name: str
    function: Callable[..., Any]  # It takes the composite's operands, in their order.
    inputs: Sequence[Shape | Input]
    _: KW_ONLY
    variations: Mapping[str, Variation] = field(default_factory=lambda: varying(0, values.COMMON))
    dtypes: Sequence[torch.dtype] = values.FLOATS
    sizes: Sequence[Mapping[str, int]] = ()  # The dynamic sizes of the example, then of more calls.
    version: int = 1
    is_exact: bool = False  # Whether the contract leaves no room for rounding.
    has_dynamic_results: bool = False
    defined_in: str = ""  # The module that registers the op.

    @property
    def is_dynamic(self) -> bool:
        return bool(self.sizes) or self.has_dynamic_results

    def example(self, dtype: torch.dtype) -> list[Tensor]:
        if self.defined_in:
            importlib.import_module(self.defined_in)
        return self._draw(dtype, self.sizes[0] if self.sizes else {}, seed=0)

    def dynamic_shapes(self) -> Any:
        if not self.sizes:
            return None
        dims = {name: torch.export.Dim(name, min=1) for name in self.sizes[0]}
        shapes = (enumerate(x.shape) for x in self._inputs())
        return ([{i: dims[n] for i, n in shape if isinstance(n, str)} for shape in shapes],)

    def calls(self, dtype: torch.dtype) -> Iterator[tuple[str, list[Tensor]]]:
        first, *others = self.sizes or [{}]
        for seed, (kind, variation) in enumerate(self.variations.items()):
            yield kind, variation(self._draw(dtype, first, seed))
        for sizes in others:
            words = ", ".join(f"{name} = {size}" for name, size in sizes.items())
            yield f"inputs with {words}", self._draw(dtype, sizes, seed=0)

    def _inputs(self) -> list[Input]:
        return [x if isinstance(x, Input) else Input(x) for x in self.inputs]

    def _draw(self, dtype: torch.dtype, sizes: Mapping[str, int], seed: int) -> list[Tensor]:
        generator = torch.Generator().manual_seed(seed)
        return [
            x.fill([sizes[n] if isinstance(n, str) else n for n in x.shape], generator).to(
                x.dtype or dtype
            )
            for x in self._inputs()
        ]
