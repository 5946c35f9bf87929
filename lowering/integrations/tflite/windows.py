"""The windows of pools and convolutions."""

from collections.abc import Sequence
from typing import NamedTuple

from torch_mlir import ir

from lowering.integrations.tflite import movement
from lowering.integrations.tflite.values import Value
from lowering.stablehlo import attributes

CHANNELS_LAST = (0, 2, 3, 1)


class Window(NamedTuple):
    """Along one axis. `gap` is its dilation, and `low` and `high` pad the input."""

    size: int
    stride: int = 1
    gap: int = 1
    low: int = 0
    high: int = 0

    @property
    def reach(self) -> int:
        return (self.size - 1) * self.gap + 1

    def count(self, length: int) -> int:
        return (length + self.low + self.high - self.reach) // self.stride + 1

    def taps(self, length: int) -> list[range]:
        """For each of its positions, what it reads of the padded input."""
        span = (self.count(length) - 1) * self.stride + 1
        return [range(first, first + span, self.stride) for first in range(0, self.reach, self.gap)]

    def pads_like_litert(self, length: int) -> bool:
        count = -(-length // self.stride)
        total = max((count - 1) * self.stride + self.reach - length, 0)
        return self.count(length) == count and self.low == total // 2 and self.high >= 0


def windows_of(op: ir.Operation, sizes: Sequence[int], dilations: str) -> list[Window]:
    strides, gaps = (attributes.steps(op, x, len(sizes)) for x in ("window_strides", dilations))
    return list(map(Window, sizes, strides, gaps, *attributes.padding(op, len(sizes))))


def padded(
    x: Value, filler: Value, windows: Sequence[Window], is_free: bool = True
) -> tuple[Value, str]:
    """The input and the `padding` for a kernel. It `is_free` if the kernel's own means `filler`."""
    is_padded = any(w.low or w.high for w in windows)
    if is_free and is_padded and all(map(Window.pads_like_litert, windows, x.shape[2:])):
        return x, "SAME"
    return movement.pad(x, filler, {i: (w.low, w.high) for i, w in enumerate(windows, 2)}), "VALID"
