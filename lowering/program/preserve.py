"""What a `preserve` list holds by default, and the entries that refine it."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any


@dataclass(frozen=True)
class Preserve:
    """An entry of a `preserve` list that says more about an op or a module than its name.

    Args:
        op: An overload, a packet of overloads, or the name of either. Or a module's class or path.
        when: Takes a call's `torch.fx.Node`, and says whether to preserve it.
        body: Takes the op's own arguments, and computes its results with other ops.
        attributes: The settings of a module that its composite carries: their names, or a dict
            from the composite's names for them to the module's.

    Example:
        >>> entry = lowering.Preserve("aten.softmax", when=lambda node: node.args[1] == -1)
    """

    op: Any
    _: KW_ONLY
    when: Callable[[Any], object] | None = None
    body: Callable[..., Any] | None = None
    attributes: Sequence[str] | Mapping[str, str] = ()


@dataclass(frozen=True)
class Pattern:
    """An entry of a `preserve` list that makes a composite of ops that compute a function.

    Args:
        name: The composite's name, such as `"acme.swiglu"`.
        function: Computes one tensor. Its parameters after the tensors have defaults, and become
            attributes. A float among them takes the value that the model uses.
        example: Tensors to call it with. The model's may have other sizes and dtypes.
        version: The composite's version.

    Example:
        >>> entry = lowering.Pattern("acme.squared_relu", lambda x: x.relu() ** 2, [torch.ones(2)])
    """

    name: str
    function: Callable[..., Any]
    example: Sequence[Any]
    _: KW_ONLY
    version: int = 1


class DefaultName(str):
    """Nobody asked for this op by name, so a model may lack it without a warning."""


_OPS = (
    "aten.upsample_nearest1d.vec",
    "aten.upsample_nearest2d.vec",
    "aten.upsample_nearest3d.vec",
    "aten._upsample_nearest_exact1d.vec",
    "aten._upsample_nearest_exact2d.vec",
    "aten._upsample_nearest_exact3d.vec",
    "aten.upsample_linear1d.vec",
    "aten.upsample_bilinear2d.vec",
    "aten.upsample_trilinear3d.vec",
    "aten.upsample_bicubic2d.vec",
    "aten.scaled_dot_product_attention.default",
    "lowering.rotary",
    "aten.softmax.int",
    "aten.log_softmax.int",
    "aten.gelu.default",
    "aten.layer_norm.default",
    "aten.rms_norm.default",
    "aten.group_norm.default",
    "aten.instance_norm.default",
    "aten._upsample_bilinear2d_aa.vec",
    "aten._upsample_bicubic2d_aa.vec",
    "aten._upsample_lanczos2d_aa.vec",
    "aten.grid_sampler.default",
    "aten.batch_norm.default",
    "quantized_decomposed.quantize_per_tensor.default",
    "quantized_decomposed.dequantize_per_tensor.default",
    "quantized_decomposed.quantize_per_tensor.tensor",
    "quantized_decomposed.dequantize_per_tensor.tensor",
    "quantized_decomposed.quantize_per_channel.default",
    "quantized_decomposed.dequantize_per_channel.default",
    "quantized_decomposed.choose_qparams.tensor",
    "quantized_decomposed.choose_qparams_symmetric.tensor",
    "quantized_decomposed.choose_qparams_per_token_asymmetric.default",
    "quantized_decomposed.quantize_per_token.default",
    "quantized_decomposed.dequantize_per_token.default",
    "quantized_decomposed.quantize_per_channel_group.default",
    "quantized_decomposed.dequantize_per_channel_group.default",
    "torchao.choose_qparams_affine.default",
    "torchao.quantize_affine.default",
    "torchao.dequantize_affine.default",
)

_RECURRENT = tuple(
    f"aten.{cell}.{form}"
    for cell in ("rnn_tanh", "rnn_relu", "gru", "lstm")
    for form in ("input", "data")
)

DEFAULT_PRESERVE: tuple[str, ...] = tuple(map(DefaultName, (*_OPS, *_RECURRENT)))

_OWN_COMPOSITES = {
    "lowering.attention.default": ("aten.scaled_dot_product_attention.default", 2),
    "lowering.rotary.default": ("lowering.rotary", 1),
}


def composite_of(op: str) -> tuple[str, int]:
    """The name and version of a preserved op's composite. A list may name the op by either name."""
    return _OWN_COMPOSITES.get(op, (op, 1))
