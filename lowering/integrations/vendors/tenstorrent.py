"""The target `tenstorrent`: the composites that tt-mlir matches."""

from collections.abc import Callable
from functools import partial
from typing import ClassVar

import torch
import torch.nn.functional as F
from torch import Tensor

from lowering.backends.interface import Claim, Use
from lowering.integrations.vendors import operands as operands
from lowering.integrations.vendors.profile import Profile, VendorOp, decline, require
from lowering.stablehlo.attributes import ELEMENT_TYPES

Op = Callable[..., Tensor]

_FLOATS = (torch.float32, torch.bfloat16)


def _gelu(use: Use) -> VendorOp:
    operands.require_dtype(use, *_FLOATS)
    suffix = "_tanh" if use.attributes["approximate"] == "tanh" else ""
    return VendorOp(f"tenstorrent.gelu{suffix}", partial(F.gelu, **use.attributes))


def _in_order(shape: list[int]) -> Op:
    def around(
        op: Op, input: Tensor, weight: Tensor | None = None, bias: Tensor | None = None
    ) -> Tensor:
        count = 2 if bias is not None else int(weight is not None)
        return op(input, *operands.affine(input, shape, weight, bias)[:count])

    return around


def _norm(name: str, function: Op, use: Use) -> VendorOp:
    operands.require_dtype(use, *_FLOATS)
    shape, eps = use.attributes["normalized_shape"], use.attributes["eps"]
    require(len(shape) == 1, "tt-mlir normalises only the last dimension")
    return VendorOp(
        f"tenstorrent.{name}",
        lambda x, *affine: function(x, shape, *affine, eps=eps),
        _in_order(shape),
        {"normalized_shape": shape, "epsilon": eps},
    )


def _group_norm(use: Use) -> VendorOp:
    operands.require_dtype(use, *_FLOATS)
    groups, eps = use.attributes["num_groups"], use.attributes["eps"]
    shape = operands.shape_of(use, "input")
    require(len(shape) <= 5, "tt-mlir takes at most 5 dimensions")
    return VendorOp(
        "tenstorrent.group_norm",
        lambda x, weight=None, bias=None: F.group_norm(x, groups, weight, bias, eps),
        _in_order(shape[1:2]),
        {"num_groups": groups, "epsilon": eps, "channel_dim": 1},
    )


def _attention(use: Use) -> VendorOp:
    operands.require_dtype(use, torch.bfloat16)
    scale = operands.attention_scale(use)
    require("softcap" not in use.attributes, "tt-mlir's attention has no soft cap")
    # tt-mlir drops the mask of causal attention, so then the mask says both.
    is_causal = use.attributes["is_causal"] and len(use.operands) == 3
    require(
        not is_causal or operands.shape_of(use, "query")[2] == operands.shape_of(use, "key")[2],
        "causal attention is defined there only for as many queries as keys",
    )

    def body(query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None = None) -> Tensor:
        mask = operands.causal_mask(query, key) if is_causal else mask
        return operands.attend(query, key, value, mask, scale)

    def around(op: Op, query: Tensor, key: Tensor, value: Tensor, **masks: Tensor) -> Tensor:
        run = partial(op, query, key, value)
        return operands.with_mask(run, use, query, key, **masks) if masks else run()

    # An absent `is_causal` would mean true.
    settings = {"is_causal": is_causal, "scale": scale}
    return VendorOp("tenstorrent.scaled_dot_product_attention", body, around, settings)


class Tenstorrent(Profile):
    mappings: ClassVar = {
        "aten.gelu.default": _gelu,
        "aten.layer_norm.default": partial(_norm, "layer_norm", F.layer_norm),
        "aten.rms_norm.default": partial(_norm, "rms_norm", F.rms_norm),
        "aten.group_norm.default": _group_norm,
        "aten.scaled_dot_product_attention.default": _attention,
        "lowering.rotary": decline("tt-mlir matches no composite for it"),
    }
    element_types = frozenset(ELEMENT_TYPES) - {torch.int64, torch.float64}
    claims = tuple(
        Claim(f"tenstorrent.{name}", versions=None)
        for name in (
            "gelu",
            "gelu_tanh",
            "group_norm",
            "layer_norm",
            "rms_norm",
            "scaled_dot_product_attention",
        )
    )
