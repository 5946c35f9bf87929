"""The results of a `main` whose graphs differ in their sizes, ranks and numbers."""

from collections.abc import Mapping, Sequence
from typing import Any

import sympy
import torch

from lowering.calling.signature import Leaf, TensorSpec
from lowering.capture.functional import interface
from lowering.importer.cases import Argument, Result
from lowering.importer.joining.part import NUMBER_DTYPES, Part, kind_of, outputs_of
from lowering.stablehlo import sizes
from lowering.stablehlo.sizes import Facts


class Outputs:
    """The results that all parts share, and how each part's own become those."""

    def __init__(
        self, parts: Sequence[Part], each: Sequence[Facts], whole: Facts, written: list[int]
    ) -> None:
        self.specs: list[TensorSpec] = []
        self.leaves: list[Leaf] = []
        self.results: list[list[Result]] = [[] for _ in parts]
        self._facts, self._whole, self._taken = each, whole, [0] * len(parts)
        first = parts[0].signature
        outputs = zip(*map(outputs_of, parts), strict=True)
        for leaf, values in zip(first.output_leaves, outputs, strict=True):
            if leaf.kind == "tensor":
                self._add_tensor(values)
            elif leaf.kind == "written":
                self.leaves.append(Leaf(leaf.kind, written.index(values[0].value)))
            elif all(repr(x) == repr(values[0]) and not _is_symbolic(x) for x in values):
                self.leaves.append(leaf)
            else:
                self.leaves.append(Leaf("number"))
                self._add_number(values)

    def add_new_values(self, updated: Mapping[int, Argument], own: Sequence[list[int]]) -> None:
        """Of these arguments. Each part returns those of its `own`, and leaves the others alone."""
        for results, taken, positions in zip(self.results, self._taken, own, strict=True):
            results += [
                Result(taken + positions.index(at), argument.type.shape)
                if at in positions
                else Result(argument=at)
                for at, argument in updated.items()
            ]

    def _take(self, index: int, shape: Sequence[Any]) -> None:
        self.results[index].append(Result(self._taken[index], shape))
        self._taken[index] += 1

    def _add_number(self, values: Sequence[Any]) -> None:
        dtype = NUMBER_DTYPES[kind_of(values[0])]
        self.specs.append(TensorSpec("", dtype, ()))
        for index, value in enumerate(values):
            if _is_symbolic(value):
                self._take(index, ())
            else:
                self.results[index].append(Result(None, number=value, dtype=dtype))

    def _add_tensor(self, fakes: Sequence[torch.Tensor]) -> None:
        ranks = [fake.dim() for fake in fakes]
        shapes = [(1,) * (max(ranks) - x.dim()) + sizes.shape_of(x.shape) for x in fakes]
        shape = [self._shared_size(each) for each in zip(*shapes, strict=True)]
        unknown = (sympy.Symbol(f"u{len(self.specs)}_{axis}") for axis in range(len(shape)))
        shown = [
            other if size is None else size for size, other in zip(shape, unknown, strict=True)
        ]
        self.specs.append(TensorSpec("", fakes[0].dtype, interface.described(shown)))
        for index in range(len(fakes)):
            self._take(index, [size if self._whole.knows(size) else None for size in shape])
        self.leaves.append(Leaf("tensor" if len(set(ranks)) == 1 else "ranked"))
        if len(set(ranks)) > 1:
            self._add_number(ranks)

    def _shared_size(self, each: Sequence[Any]) -> Any:
        """A formula that is right for every part, if one of theirs is."""
        pairs = list(zip(self._facts, each, strict=True))
        for size in (*(facts.simplified(own) for facts, own in pairs), *each):
            is_comparable = self._whole.knows(size) or len(each) == 1
            if is_comparable and all(f.simplified(size) == f.simplified(own) for f, own in pairs):
                return size
        return None


def _is_symbolic(value: Any) -> bool:
    return isinstance(value, torch.types.py_sym_types)
