"""The ops that `export` keeps whole, as composites, unless told otherwise."""

DEFAULT_PRESERVE: tuple[str, ...] = (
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
    "aten.softmax.int",
    "aten.log_softmax.int",
    "aten.gelu.default",
    "aten.layer_norm.default",
    "aten.rms_norm.default",
    "aten.group_norm.default",
    "aten.instance_norm.default",
    "aten.batch_norm.default",
)
