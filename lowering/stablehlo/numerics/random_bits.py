"""The counter-based generators of Salmon et al., "Parallel random numbers: as easy as 1, 2, 3"."""

from collections.abc import Sequence

import torch

from lowering.stablehlo.tensor import Tensor, elementwise

_ROTATIONS = ((13, 15, 26, 6), (17, 29, 16, 24))
_PARITY = 0x1BD11BDA
_MULTIPLIERS, _KEY_STEPS = (0xD2511F53, 0xCD9E8D57), (0x9E3779B9, 0xBB67AE85)


def halves(x: Tensor) -> list[Tensor]:
    """The low and the high uint32 of a uint64."""
    return [x.to(torch.uint32), elementwise("shift_right_logical", x, 32).to(torch.uint32)]


def joined(low: Tensor, high: Tensor) -> Tensor:
    return low.to(torch.uint64) | elementwise("shift_left", high.to(torch.uint64), 32)


def threefry(key: Sequence[Tensor], counter: Sequence[Tensor]) -> list[Tensor]:
    """Threefry-2x32 with 20 rounds."""
    keys = [*key, key[0] ^ key[1] ^ _PARITY]
    a, b = counter[0] + keys[0], counter[1] + keys[1]
    for group in range(5):
        for distance in _ROTATIONS[group % 2]:
            a = a + b
            up = elementwise("shift_left", b, distance)
            b = (up | elementwise("shift_right_logical", b, 32 - distance)) ^ a
        a, b = a + keys[(group + 1) % 3], b + (keys[(group + 2) % 3] + (group + 1))
    return [a, b]


def philox(key: Sequence[Tensor], counter: Sequence[Tensor]) -> list[Tensor]:
    """Philox-4x32 with 10 rounds."""
    a, b, c, d = counter
    for _ in range(10):
        low_a, high_a = halves(a.to(torch.uint64) * _MULTIPLIERS[0])
        low_c, high_c = halves(c.to(torch.uint64) * _MULTIPLIERS[1])
        a, b, c, d = high_c ^ b ^ key[0], low_c, high_a ^ d ^ key[1], low_a
        key = [word + step for word, step in zip(key, _KEY_STEPS, strict=True)]
    return [a, b, c, d]
