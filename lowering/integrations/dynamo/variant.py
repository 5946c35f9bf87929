"""Runs the native code of a partition, and makes its results look like eager's."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch

from lowering.integrations.dynamo import arguments, gradients, layout, nodes
from lowering.integrations.dynamo.survey import Results
from lowering.integrations.dynamo.tracing import weight_name
from lowering.integrations.dynamo.weights import Packed, PackedWeights


@dataclass(frozen=True)
class Variant:
    """A partition compiled for one form of its operands."""

    packed: PackedWeights
    weights: Sequence[int]  # Their positions among the operands.
    results: Results
    recompute: Callable[[Sequence[Any]], list[torch.Tensor]]

    def __call__(
        self, forms: Sequence[arguments.Form], operands: list[Any], values: nodes.Values
    ) -> None:
        inputs = arguments.encode(forms, operands)
        weights = {weight_name(index): inputs.pop(index) for index in self.weights}
        packed = self.packed.get(weights)
        pairs = zip(packed.executable(*inputs.values()), self.results.orders, strict=True)
        leaves = [leaf if order is None else layout.restore(leaf, order) for leaf, order in pairs]
        if any(self.results.differentiable):
            tracked = iter(
                self._with_gradients(nodes.tensors_in(leaves), operands, packed, weights)
            )
            leaves = [next(tracked) if isinstance(leaf, torch.Tensor) else leaf for leaf in leaves]
        computed = nodes.rebuild(self.results.templates, iter(leaves))
        values.update(zip(self.results.computed, computed, strict=True))
        for node, same in self.results.replayed:
            values[node] = nodes.evaluate(node, values) if same is None else values[same]

    def _with_gradients(
        self,
        results: list[torch.Tensor],
        operands: list[Any],
        packed: Packed,
        weights: dict[str, torch.Tensor],
    ) -> list[torch.Tensor]:
        kept = packed.snapshot(weights)
        tensors = {i: x for i, x in enumerate(operands) if isinstance(x, torch.Tensor)}
        copies = [
            kept[weight_name(i)] if weight_name(i) in kept else layout.copy_of(tensor)
            for i, tensor in tensors.items()
        ]
        numbers = {i: x for i, x in enumerate(operands) if i not in tensors}
        count = len(operands)

        def recompute(saved: Sequence[torch.Tensor]) -> list[torch.Tensor]:
            rest = iter(saved)
            return self.recompute(
                [numbers[i] if i in numbers else next(rest) for i in range(count)]
            )

        call = gradients.Call(results, self.results.differentiable, recompute)
        return gradients.attach(call, list(tensors.values()), copies)
