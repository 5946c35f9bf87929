"""The element types of runtime/lowering_tensor.h."""

import torch

# In the order of `LoweringType`, which counts them from 1.
C_TYPES = {
    torch.bool: "LOWERING_BOOL",
    **{getattr(torch, f"int{bits}"): f"LOWERING_I{bits}" for bits in (8, 16, 32, 64)},
    **{getattr(torch, f"uint{bits}"): f"LOWERING_U{bits}" for bits in (8, 16, 32, 64)},
    torch.float16: "LOWERING_F16",
    torch.bfloat16: "LOWERING_BF16",
    torch.float32: "LOWERING_F32",
    torch.float64: "LOWERING_F64",
}


def as_seen_from_c(dtype: torch.dtype) -> torch.dtype:
    """A key of `C_TYPES`. A complex number is a pair of reals, and a float8 is its byte."""
    return torch.uint8 if dtype.is_floating_point and dtype.itemsize == 1 else dtype.to_real()
