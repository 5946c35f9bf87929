"""float8 is a type to store values in: they can be converted and moved, and nothing else."""

from typing import Any

import torch
from torch import fx
from torch.utils import _pytree as pytree

from lowering.capture.graphs.nodes import named_arguments
from lowering.stablehlo.attributes import FLOAT8
from lowering.stablehlo.registry import Refusal, rule_key

_WITHOUT_ARITHMETIC = """
    _assert_tensor_metadata _to_copy alias clone copy detach lift_fresh_copy
    prims::convert_element_type view.dtype view_copy.dtype
    _unsafe_view as_strided_copy diagonal expand flip permute prims::broadcast_in_dim repeat squeeze
    squeeze.dim squeeze.dims t transpose.int unfold unsqueeze view
    cat constant_pad_nd roll select.int slice.Tensor split.Tensor split_with_sizes
    _unsafe_index.Tensor embedding gather index.Tensor index_select take where.self
    _unsafe_index_put as_strided_scatter diagonal_scatter index_put select_scatter slice_scatter
    empty.memory_format empty_like empty_permuted empty_strided new_empty new_empty_strided
    fill.Scalar fill.Tensor full full_like new_full new_ones new_zeros ones ones_like scalar_tensor
    zero zeros zeros_like
"""
_ALLOWED = frozenset(map(rule_key, _WITHOUT_ARITHMETIC.split()))


def check_op(name: str, node: fx.Node) -> None:
    """For an op that has a rule."""
    fakes: list[Any] = pytree.tree_leaves(
        [x.meta.get("val") for x in (node, *node.all_input_nodes)]
    )
    dtype = next(
        (x.dtype for x in fakes if isinstance(x, torch.Tensor) and x.dtype in FLOAT8), None
    )
    if dtype and (name not in _ALLOWED or named_arguments(node).get("accumulate")):
        raise Refusal(
            f"{dtype} can be stored, moved and converted, but not computed with",
            "convert it with .float() first",
        )
