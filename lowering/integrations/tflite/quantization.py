"""PT2E's quantize and dequantize, and the int8 kernels that take the place of what lies between.

Every op is first written for floats. A quantize then looks back at how its operand was computed,
and writes that again for int8. What nothing reads any more is not printed.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch

from lowering.integrations.tflite import nodes, values
from lowering.integrations.tflite.facts import Facts
from lowering.integrations.tflite.nodes import ACTIVATION, Node, Steps
from lowering.integrations.tflite.values import Value

QUANTIZE = "quantized_decomposed.quantize_per_tensor.default"
DEQUANTIZE = "quantized_decomposed.dequantize_per_tensor.default"
DEQUANTIZE_CHANNELS = "quantized_decomposed.dequantize_per_channel.default"
COMPOSITES = (QUANTIZE, DEQUANTIZE, DEQUANTIZE_CHANNELS)
# A sum of so many products of bytes fits int32.
MOST_TERMS = 2**16
# What LiteRT's int8 lacks of each dtype's values.
_SHIFTS = {"int8": 0, "uint8": 128}
_MOVES = ("max_pool_2d", "pad", "reshape", "slice", "strided_slice", "transpose")
_CLAMPS = {"relu": (0.0, float("inf")), "relu6": (0.0, 6.0)}


def translate(
    name: str,
    settings: Mapping[str, Any],
    operands: Sequence[torch.Tensor | Value],
    body: Callable[[], Value],
) -> Value:
    """`body` gives the composite in plain arithmetic, for the forms that LiteRT has no type for."""
    x, shift = operands[0], _SHIFTS.get(settings["dtype"])
    if shift is None or settings.get("out_dtype", "float32") != "float32":
        return body()
    if name == DEQUANTIZE_CHANNELS:
        return _weight_by_channels(settings["axis"], shift, *operands) or body()
    steps = Steps((_as_float32(settings["scale"]),), settings["zero_point"] - shift)
    if not (-128 <= steps.zero <= 127 and _are_normal(steps.scales)):
        return body()
    if name == QUANTIZE:
        limits = settings["quant_min"] - shift, settings["quant_max"] - shift
        return _quantize(x, steps, shift, limits, body) if isinstance(x, Value) else body()
    if isinstance(x, torch.Tensor):
        return _weight(x, shift, steps)
    known = x.node.as_steps
    if known is None or known.element != steps:
        stored = nodes.cast((x - shift if shift else x).arranged(x.order), torch.int8)
        known = nodes.retyped("bitcast", stored, steps)
    return x.with_node(nodes.dequantize(known)).knowing(Facts())


def _as_float32(number: float) -> float:
    return torch.tensor(number, dtype=torch.float32).item()


def _are_normal(scales: Sequence[float]) -> bool:
    limits = torch.finfo(torch.float32)
    return all(limits.tiny <= scale <= limits.max for scale in scales)


def _weight(data: torch.Tensor, shift: int, steps: Steps) -> Value:
    stored = nodes.constant((data.int() - shift).to(torch.int8), steps)
    return Value.of(nodes.dequantize(stored)).knowing(Facts(is_quantized_weight=True))


def _weight_by_channels(axis: int, shift: int, *operands: Any) -> Value | None:
    if not all(isinstance(x, torch.Tensor) for x in operands):
        return None
    data, scales, zeros = (*operands, torch.zeros(1))[:3]
    steps = Steps(tuple(scales.float().tolist()), 0, axis % data.dim())
    if (zeros != shift).any() or not _are_normal(steps.scales):
        return None
    return _weight(data, shift, steps if len(scales) > 1 else Steps(steps.scales))


def _quantize(
    x: Value, steps: Steps, shift: int, limits: tuple[int, int], body: Callable[[], Value]
) -> Value:
    source = x.dense(x.order)
    fused = _in_steps(source, steps)
    node = fused or nodes.retyped("quantize", source, steps)
    for op, limit, usual in zip(("maximum", "minimum"), limits, (-128, 127), strict=True):
        if limit != usual:
            node = node.like(op, nodes.constant(torch.tensor(limit, dtype=torch.int8), steps))
    if fused:
        whole = Value.of(nodes.cast(nodes.retyped("bitcast", node, torch.int8), torch.int32))
        numbers = (whole + shift if shift else whole).node
    else:
        numbers = body().dense(x.order)  # It rounds ties as eager does.
    return Value.of(numbers.changed(as_steps=node), x.order)


def _in_steps(x: Node, steps: Steps, bias: torch.Tensor | None = None) -> Node | None:
    """`x`, plus a bias along its last axis, by int8 kernels alone. None if there are none."""
    if x.in_steps:
        return x.in_steps(steps, bias)
    first = x.operands[0] if x.operands else x
    keeps_bias = bias is None or (
        x.op == "reshape" and (bias.numel() == 1 or first.shape[-1:] == x.shape[-1:])
    )
    if x.op in _MOVES and keeps_bias:
        inner = _in_steps(first, steps, bias)
        return inner and x.changed(operands=(inner, *x.operands[1:]), element=steps)
    if bias is not None:
        return None
    if x.op == "dequantize":
        return None if first.data is not None else nodes.retyped("quantize", first, steps)
    if x.op in _CLAMPS:
        return _clamped(x, _in_steps(first, steps), steps)
    if x.op == "add" and (added := x.operands[1].data) is not None:
        is_bias = added.shape in ((), x.shape[-1:]) and first.shape == x.shape
        return _in_steps(first, steps, added) if is_bias else None
    if x.op == "padv2" and (filler := x.operands[2].data) is not None:
        filler = (filler / steps.scales[0]).round().add(steps.zero).clamp(-128, 127)
        inner, rest = _in_steps(first, steps), (x.operands[1], nodes.constant(filler.char(), steps))
        return inner and x.changed(operands=(inner, *rest), element=steps)
    if x.op in ("add", "sub", "mul", "concatenation"):
        sources = [_activation(y) for y in x.operands]
        if x.op == "concatenation":
            sources = [_in_steps(y, steps) for y in x.operands]
        return x.changed(operands=sources, element=steps) if all(sources) else None
    if x.op == "div" and first.op in ("sum", "reshape"):
        return _mean(x, steps)
    return None


def _clamped(x: Node, inner: Node | None, steps: Steps) -> Node | None:
    if inner is None:
        return None
    low, high = (bound / steps.scales[0] + steps.zero for bound in _CLAMPS[x.op])
    if low <= -128 and high >= 126.5:
        return inner
    if inner.attributes.get(ACTIVATION) == "NONE" and inner.op != "concatenation":
        return inner.changed(attributes={**inner.attributes, ACTIVATION: x.op.upper()})
    return inner.like(x.op)


def _mean(x: Node, steps: Steps) -> Node | None:
    total, count = x.operands
    total = total.operands[0] if total.op == "reshape" else total
    if total.op != "sum" or not (source := _activation(total.operands[0])):
        return None
    terms = torch.Size(source.shape).numel() // torch.Size(total.shape).numel()
    if count.data is None or count.shape or count.data != terms:
        return None
    mean = total.changed(op="mean", operands=(source, total.operands[1]), element=steps)
    return nodes.reshape(mean, x.shape)


def _activation(x: Node) -> Node | None:
    """The quantized tensor of which `x` is the dequantized form."""
    source = x
    while source.op in (*_MOVES, "padv2"):
        filler = source.operands[-1].data
        if source.op == "padv2" and (filler is None or filler != 0):
            return None
        source = source.operands[0]
    if source.op != "dequantize" or not isinstance(steps := source.operands[0].element, Steps):
        return None
    return _in_steps(x, steps)


@dataclass(frozen=True)
class Factors:
    """Those of a float kernel whose input is quantized, and whose weight is symmetric int8."""

    kernel: Node
    input: Node
    weight: Node
    channel_axis: int  # Of the weight.
    zero: int  # The input's.
    scales: torch.Tensor  # Of each channel's sums.

    @classmethod
    def of(cls, kernel: Node, channel_axis: int) -> "Factors | None":
        x, weight = _activation(kernel.operands[0]), nodes.stored_weight(kernel.operands[1])
        if x is None or weight is None:
            return None
        (data, steps), given = weight, x.element
        assert isinstance(given, Steps)
        is_short = data.numel() // data.shape[channel_axis] <= MOST_TERMS
        if steps.zero or steps.axis not in (None, channel_axis) or not is_short:
            return None
        scales = torch.tensor(steps.scales, dtype=torch.float64) * given.scales[0]
        return cls(kernel, x, nodes.constant(data, steps), channel_axis, given.zero, scales)

    def whole_numbers(self, edges: Sequence[tuple[int, int]] = ()) -> tuple[Value, Value]:
        """The input is padded by these amounts, with its zero point."""
        assert self.weight.data is not None
        x = self.input
        if any(map(any, edges)):
            shape = [size + sum(both) for size, both in zip(x.shape, edges, strict=True)]
            x = x.like("pad", nodes.integers(edges), shape=shape)
        steps = nodes.retyped("bitcast", x, torch.int8)
        return Value.of(steps), Value.of(nodes.constant(self.weight.data))

    def scaled(self, sums: Value) -> Value:
        """The float result, from the int32 products of `whole_numbers`, with channels last.

        It serves where the model does not quantize the result, which LiteRT's kernels must.
        """
        assert self.weight.data is not None
        totals = self.weight.data.movedim(self.channel_axis, 0).flatten(1).sum(1, dtype=torch.int32)
        centred = sums - values.constant(totals * self.zero)
        result = (centred.to(torch.float32) * values.constant(self.scales.float())).dense()
        return Value.of(result.changed(in_steps=self._in_steps))

    def _in_steps(self, steps: Steps, bias: torch.Tensor | None) -> Node | None:
        channels, weight = self.kernel.shape[-1], self.weight.element
        assert isinstance(weight, Steps)
        whole = (torch.zeros(()) if bias is None else bias).expand(channels) / self.scales
        # A bias is rounded to a step of the sums, which must not be coarser than the result's.
        if not whole.abs().max() < 2**30 or self.scales.max() >= steps.scales[0]:
            return None
        axis = None if weight.axis is None else 0
        of_sums = Steps(tuple(self.scales.float().tolist()), 0, axis, torch.int32)
        if not _are_normal(of_sums.scales):
            return None
        operands = self.input, self.weight, nodes.constant(whole.round().int(), of_sums)
        return self.kernel.changed(operands=operands, element=steps)
