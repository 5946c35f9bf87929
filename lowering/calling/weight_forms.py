"""The forms in which a library takes a weight, and holds it. They serve both frameworks."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, Literal

import numpy as np

from lowering.calling import frameworks
from lowering.calling.frameworks import Tensor
from lowering.errors import ArgumentError

# "nibbles" are int8 values of four bits in row-major order, the first of two in a byte's low half.
# "zeros" leave nothing to hold.
Form = Literal["plain", "nibbles", "zeros"]

_LOWEST, _HIGHEST = -8, 7
_REFUSALS = {
    "nibbles": f"holds a value outside {_LOWEST} to {_HIGHEST}, and was compiled as 4 bits; "
    "quantize it to that range",
    "zeros": "holds a zero point other than 0, and was compiled as symmetric; quantize "
    "symmetrically",
}


def has_four_bits(attributes: Mapping[str, Any]) -> bool:
    """Whether a composite with these attributes declares a range that nibbles can hold."""
    ends = attributes.get("quant_min"), attributes.get("quant_max")
    return all(isinstance(end, int) and _LOWEST <= end <= _HIGHEST for end in ends)


def fits(form: Form, weight: Tensor) -> bool:
    if form == "plain":
        return True
    dtype = frameworks.dtype_name(weight.dtype)
    if "int" not in dtype or 0 in weight.shape:
        return False
    if form == "zeros":
        return not weight.any()
    return dtype == "int8" and _LOWEST <= int(weight.min()) <= int(weight.max()) <= _HIGHEST


def held_shape(form: Form, shape: Sequence[int]) -> Sequence[int]:
    return {"plain": shape, "nibbles": [(math.prod(shape) + 1) // 2], "zeros": [0]}[form]


def encode(form: Form, weight: Tensor, name: str) -> Tensor:
    """It has the weight's dtype, and may share its memory."""
    if not fits(form, weight):
        raise ArgumentError(f"weight '{name}' {_REFUSALS[form]}, or compile the model again")
    if form == "plain":
        return weight
    flat = weight.reshape(-1)
    if form == "zeros":
        return flat[:0]
    packed = flat[::2] & 15
    packed[: len(flat) // 2] |= flat[1::2] << 4
    return packed


def decode(form: Form, held: Tensor, shape: Sequence[int]) -> Tensor:
    """`held` is on the CPU."""
    if form == "plain":
        return held
    count, packed = math.prod(shape), np.asarray(held)
    if form == "zeros":
        values = np.zeros(count, packed.dtype)
    else:
        values = np.stack([packed << 4 >> 4, packed >> 4], axis=1).reshape(-1)[:count]
    return frameworks.of(held).from_bytes(values, values.dtype.name, shape)
