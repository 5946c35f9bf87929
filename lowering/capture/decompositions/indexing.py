"""Rare ops that make or use indices."""

import torch
from torch import Tensor

from lowering.capture.decompositions.registry import decomposition

aten = torch.ops.aten

for _op in (aten.tril_indices.default, aten.triu_indices.default):
    decomposition(_op)(torch._decomp.decomposition_table[_op])


@decomposition(aten.embedding_renorm.default)
def renormalize_rows(table: Tensor, index: Tensor, limit: float, order: float) -> Tensor:
    index = index.flatten()
    return table.index_put([index], table[index].renorm(order, 0, limit))
