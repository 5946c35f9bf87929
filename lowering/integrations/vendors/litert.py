"""The target `litert`: the composites that LiteRT's converter and delegates match."""

from collections.abc import Callable
from functools import partial
from typing import ClassVar

import torch
import torch.nn.functional as F
from torch import Tensor

from lowering.api.program import Program
from lowering.backends.interface import Claim, Runner, Use
from lowering.integrations.tflite import quantization, running
from lowering.integrations.tflite.nodes import MAX_RANK
from lowering.integrations.tflite.values import HELD_AS
from lowering.integrations.vendors import operands as operands
from lowering.integrations.vendors.profile import Profile, VendorOp, decline, require

Op = Callable[..., Tensor]


def _on_rows(op: Op, self: Tensor) -> Tensor:
    """XNNPACK fails to load a model in which such an op has many dimensions."""
    return op(self) if self.dim() <= MAX_RANK else op(self.flatten(0, -2)).view(self.shape)


def _gelu(use: Use) -> VendorOp:
    operands.require_dtype(use, torch.float32)
    return VendorOp(use.name, partial(F.gelu, **use.attributes), _on_rows, use.attributes)


def _hardswish(use: Use) -> VendorOp:
    operands.require_dtype(use, torch.float32)
    return VendorOp(use.name, F.hardswish, _on_rows)


def _softmax(use: Use) -> VendorOp:
    operands.require_dtype(use, torch.float32)
    is_last = use.attributes["dim"] == len(use.results[0].shape) - 1
    require(is_last, "LiteRT's softmax runs along the last dimension")
    return VendorOp("odml.softmax", partial(F.softmax, dim=-1), _on_rows, {"axis": -1})


def _bilinear(use: Use) -> VendorOp:
    operands.require_dtype(use, torch.float32)
    size, aligns = use.attributes["output_size"], use.attributes["align_corners"]
    if not aligns and (scales := use.attributes.get("scale_factors")):
        scaled = [n * s for n, s in zip(operands.shape_of(use, "input")[2:], scales, strict=True)]
        require(scaled == size, "LiteRT samples by the sizes' ratio, which is not the scale_factor")
    return VendorOp(
        "odml.upsample_bilinear2d",
        partial(F.interpolate, size=size, mode="bilinear", align_corners=aligns),
        attributes={"size": size, "align_corners": aligns, "is_nchw_op": True},
    )


def _nearest(use: Use) -> VendorOp:
    operands.require_dtype(use, torch.float32)
    size, scales = use.attributes["output_size"], use.attributes.get("scale_factors")
    body = partial(F.interpolate, size=size, mode="nearest-exact")
    # Each pixel holds its own row and column. Four channels let eager take its shortcut.
    rows, columns = map(torch.arange, operands.shape_of(use, "input")[2:])
    image = torch.stack(torch.meshgrid(rows, columns, indexing="ij") * 2)[None].float()
    if use.attributes.get("channels_last"):
        image = image.contiguous(memory_format=torch.channels_last)
    mode = "nearest-exact" if "exact" in use.name else "nearest"
    ours = F.interpolate(image, None if scales else size, scales, mode)
    require(
        torch.equal(ours, body(image)),
        "LiteRT samples at pixels' centres, which picks other pixels at these sizes",
    )
    return VendorOp(
        "tfl.resize_nearest_neighbor", body, attributes={"size": size, "is_nchw_op": True}
    )


def _last_axis(use: Use) -> tuple[list[int], float]:
    operands.require_dtype(use, torch.float32)
    shape = use.attributes["normalized_shape"]
    require(len(shape) == 1, "LiteRT normalises only the last dimension")
    require(2 <= len(use.results[0].shape) <= 4, "LiteRT needs 2 to 4 dimensions")
    return shape, use.attributes["eps"]


def _rms_norm(use: Use) -> VendorOp:
    shape, eps = _last_axis(use)
    return VendorOp(
        "odml.rms_norm",
        lambda x, weight: F.rms_norm(x, shape, weight, eps),
        lambda op, input, weight=None: op(input, operands.affine(input, shape, weight)[0]),
        {"epsilon": eps},
    )


def _layer_norm(use: Use) -> VendorOp:
    shape, eps = _last_axis(use)
    last = len(use.results[0].shape) - 1
    return VendorOp(
        "odml.group_norm",
        lambda x, weight, bias: F.layer_norm(x, shape, weight, bias, eps),
        lambda op, input, weight=None, bias=None: op(
            input, *operands.affine(input, shape, weight, bias)
        ),
        {"num_groups": 1, "epsilon": eps, "channel_axis": last, "sub_type": 1},
        version=1,
    )


def _group_norm(use: Use) -> VendorOp:
    operands.require_dtype(use, torch.float32)
    groups, eps = use.attributes["num_groups"], use.attributes["eps"]
    shape = operands.shape_of(use, "input")
    require(len(shape) in (3, 4), "LiteRT needs 3 or 4 dimensions")
    require(groups > 1, "some of LiteRT's delegates take one group for a layer norm")

    def body(x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        return F.group_norm(x.movedim(-1, 1), groups, weight, bias, eps).movedim(1, -1)

    def around(
        op: Op, input: Tensor, weight: Tensor | None = None, bias: Tensor | None = None
    ) -> Tensor:
        affine = operands.affine(input, shape[1:2], weight, bias)
        return op(input.movedim(1, -1), *affine).movedim(-1, 1)

    settings = {"num_groups": groups, "epsilon": eps, "channel_axis": len(shape) - 1, "sub_type": 0}
    return VendorOp("odml.group_norm", body, around, settings, version=1)


def _attention(use: Use) -> VendorOp:
    operands.require_dtype(use, torch.float32)
    scale = operands.attention_scale(use)
    require(operands.shape_of(use, "key")[1] > 1, "LiteRT gives wrong numbers for one key head")
    require(scale > 0, "one of LiteRT's kernels takes a scale that is not positive for the default")

    softcap = use.attributes.get("softcap")
    require(softcap is None or softcap > 0, "LiteRT's soft cap is positive")

    def body(query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None = None) -> Tensor:
        query, key, value = (x.transpose(1, 2) for x in (query, key, value))
        return operands.attend(query, key, value, mask, scale, softcap).transpose(1, 2)

    def around(op: Op, query: Tensor, key: Tensor, value: Tensor, **masks: Tensor) -> Tensor:
        def run(*mask: Tensor) -> Tensor:
            return op(*(x.transpose(1, 2) for x in (query, key, value)), *mask).transpose(1, 2)

        return operands.with_mask(run, use, query, key, **masks)

    settings = {"scale": scale} | ({"logit_cap": softcap} if softcap else {})
    return VendorOp("odml.scaled_dot_product_attention", body, around, settings)


class LiteRt(Profile):
    mappings: ClassVar = {
        "aten.gelu.default": _gelu,
        "aten.hardswish.default": _hardswish,
        "aten.softmax.int": _softmax,
        "aten.upsample_bilinear2d.vec": _bilinear,
        "aten.upsample_nearest2d.vec": _nearest,
        "aten._upsample_nearest_exact2d.vec": _nearest,
        "aten.rms_norm.default": _rms_norm,
        "aten.layer_norm.default": _layer_norm,
        "aten.group_norm.default": _group_norm,
        "aten.scaled_dot_product_attention.default": _attention,
        "lowering.rotary": decline("LiteRT's takes positions, and not tables"),
    }
    element_types = frozenset(HELD_AS)
    claims = tuple(
        Claim(name, versions=None)
        for name in (
            "aten.gelu.default",
            "aten.hardswish.default",
            "odml.group_norm",
            "odml.rms_norm",
            "odml.scaled_dot_product_attention",
            "odml.softmax",
            "odml.upsample_bilinear2d",
            "tfl.resize_nearest_neighbor",
            *quantization.COMPOSITES,
        )
    )

    def compile(self, program: Program) -> Runner:
        return running.make_runner(program, delegates=True)


class LiteRtBuiltin(LiteRt):
    """The target `litert-builtin`: the same file, run without XNNPACK."""

    def compile(self, program: Program) -> Runner:
        return running.make_runner(program, delegates=False)
