"""The integer ops for which LiteRT has no kernel, none for int64, or one that can abort."""

import math

import torch

from lowering.integrations.tflite import movement, nodes
from lowering.integrations.tflite.nodes import Node
from lowering.integrations.tflite.values import Value, apply, constant, full, where

# Each round of a division in float32 settles more than 20 of the quotient's bits.
_ROUNDS = 4


def _safe(divisor: Value) -> Value:
    """With 1 for 0, which fails the call, and for -1, which can abort the process."""
    data = divisor.node.data
    if data is not None and not ((data == 0) | (data == -1)).any():
        return divisor
    return where(divisor.eq(0) | divisor.eq(-1), 1, divisor)


def remainder(a: Value, b: Value) -> Value:
    b = _safe(b)
    floored = apply("floor_mod", a, b)
    return where(floored.ne(0) & (a < 0).ne(b < 0), floored - b, floored)


def divide(a: Value, b: Value) -> Value:
    safe = _safe(b)
    rest = a - remainder(a, safe)
    quotient = apply("floor_div", rest, safe) if a.dtype == torch.int32 else _exactly(rest, safe)
    return quotient if safe is b else where(b.eq(-1), -a, quotient)


def _exactly(multiple: Value, divisor: Value) -> Value:
    quotient = full((), 0, torch.int64)
    for _ in range(_ROUNDS):
        estimate = multiple.to(torch.float32) / divisor.to(torch.float32)
        step = apply("round", estimate).to(torch.int64)
        quotient, multiple = quotient + step, multiple - step * divisor
    return quotient


def power(base: Value, exponent: Value, bits: int) -> Value:
    known = exponent.number
    result, square, rest = full((), 1, base.dtype), base, abs(exponent)
    for bit in range(bits - 1 if known is None else abs(known).bit_length()):
        if known is None:
            rest_of_bits = apply("floor_mod", rest, 2 ** min(bit + 1, bits - 2))
            is_set = rest_of_bits >= 2**bit if bit < bits - 2 else rest >= 2**bit
            result = where(is_set, result * square, result)
        elif abs(known) >> bit & 1:
            result = result * square
        square = square * square
    if known is not None and known >= 0:
        return result.broadcast(base.shape)
    return where((exponent < 0) & abs(base).ne(1), 0, result)


def bitwise_xor(a: Value, b: Value) -> Value:
    if a.dtype == torch.int32:
        return apply("bitwise_xor", a, b)
    shape = tuple(torch.broadcast_shapes(a.shape, b.shape))
    flat = [nodes.reshape(x.broadcast(shape).dense(), [math.prod(shape)]) for x in (a, b)]
    first, second = (Node("bitcast", (x,), (*x.shape, 2), torch.int32) for x in flat)
    joined = Node("bitcast", (first.like("bitwise_xor", second),), flat[0].shape, torch.int64)
    return Value.of(nodes.reshape(joined, shape))


def bitwise_and(a: Value, b: Value) -> Value:
    """`a + b` is `(a ^ b) + 2 * (a & b)`. Halving both first keeps the top bit."""
    low_a, low_b = (apply("floor_mod", x, 2) for x in (a, b))
    half_a, half_b = _halve(a, low_a), _halve(b, low_b)
    return half_a + half_b - bitwise_xor(half_a, half_b) + low_a * low_b


def _halve(x: Value, low: Value) -> Value:
    if x.dtype == torch.int32:
        return apply("right_shift", x, 1)
    return _exactly(x - low, full((), 2, torch.int64))


def bitwise_or(a: Value, b: Value) -> Value:
    return a + b - bitwise_and(a, b)


def _power_of_two(count: Value, bits: int) -> Value:
    """It wraps, so it is 0 for a count outside the type's bits."""
    table = torch.tensor([*(2**n for n in range(bits - 1)), -(2 ** (bits - 1)), 0])
    if count.number is not None:
        return constant(table[count.number if 0 <= count.number < bits else bits].to(count.dtype))
    inside = where((count < 0) | (count > bits), bits, count)
    return movement.take(constant(table.to(count.dtype)), 0, inside.to(torch.int32))


def shift_left(x: Value, count: Value, bits: int) -> Value:
    return x * _power_of_two(count, bits)


def shift_right(x: Value, count: Value, bits: int) -> Value:
    """It copies the sign."""
    is_all = (count < 0) | (count >= bits - 1)
    if x.dtype == torch.int32:
        return apply("right_shift", x, where(is_all, bits - 1, count))
    divisor = _power_of_two(where(is_all, 0, count), bits)
    return where(
        is_all, -(x < 0).to(x.dtype), _exactly(x - apply("floor_mod", x, divisor), divisor)
    )


def shift_right_unsigned(x: Value, count: Value, bits: int) -> Value:
    shifted = shift_right(x, count, 8 * x.dtype.itemsize)
    unsigned = where(x < 0, shifted + _power_of_two(bits - count, 8 * x.dtype.itemsize), shifted)
    return where((count < 0) | (count >= bits), 0, unsigned)
