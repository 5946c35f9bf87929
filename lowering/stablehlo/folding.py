"""Finds the values that depend on no argument, and computes them with eager PyTorch."""

import contextlib
import math
from collections.abc import Iterator, Sequence

import torch
from torch_mlir import ir

from lowering.stablehlo import attributes, evaluation, kinds, prefixes
from lowering.stablehlo.weights import to_tensor
from lowering.support import openmp

_MOST_ELEMENTS = 2**16  # In one step. Those that a broadcast repeats count once.
_VIEWS = ("broadcast_in_dim", "transpose", "slice", "get_dimension_size")
# A barrier is there to stay, and the others may take long for their size.
_NEVER = (
    "optimization_barrier",
    "convolution",
    "composite",
    "custom_call",
    *("if", "case", "while"),
)
_INTEGERS = {1: torch.int8, 2: torch.int16, 4: torch.int32, 8: torch.int64}


class Constants:
    """It remembers values, so their ops must not be erased while it is in use."""

    def __init__(self, most_elements: int = _MOST_ELEMENTS) -> None:
        self._most_elements = most_elements
        self._known: dict[ir.Value, torch.Tensor | None] = {}

    def of(self, value: ir.Value) -> torch.Tensor | None:
        """With a stride of 0 along the axes that are known to repeat. None if it is not known."""
        known, pending = self._known, [value]
        while value not in known:
            kind, op = kinds.producer(current := pending[-1])
            is_foldable = op is not None and kind not in _NEVER and len(op.results) == 1
            operands = list(op.operands) if is_foldable and kind != "get_dimension_size" else []
            if not is_foldable or any(known.get(x, True) is None for x in operands):
                known[current] = None
            elif (missing := next((x for x in operands if x not in known), None)) is not None:
                pending.append(missing)
                continue
            else:
                given = [x for x in map(known.get, operands) if x is not None]
                known[current] = self._compute(kind, op, given)
            pending.pop()
        return known[value]

    def number(self, value: ir.Value) -> bool | int | float | None:
        """What every element is, if that is known. The shape may be dynamic."""
        kind, op = kinds.producer(value)
        if kind in ("dynamic_broadcast_in_dim", "dynamic_reshape"):
            return self.number(op.operands[0])
        tensor = self.of(value)
        return None if tensor is None or (one := compact(tensor)).numel() != 1 else one.item()

    def _compute(
        self, kind: str, op: ir.Operation, operands: Sequence[torch.Tensor]
    ) -> torch.Tensor | None:
        type_ = op.result.type
        if not isinstance(type_, ir.RankedTensorType) or not type_.has_static_shape:
            return None
        shape, dtype = type_.shape, attributes.DTYPES.get(str(type_.element_type))
        if dtype is None:
            return None
        if kind == "get_dimension_size":
            size = op.operands[0].type.shape[op.attributes["dimension"].value]
            return torch.tensor(size, dtype=dtype) if size >= 0 else None
        if kind == "constant" and not shape:
            return to_tensor(op.attributes["value"])
        if kind == "constant" and op.attributes["value"].is_splat:
            one = op.attributes["value"].get_splat_value()
            element = ir.DenseElementsAttr.get_splat(attributes.tensor_type((), dtype), one)
            return to_tensor(element).expand(shape)
        if kind in ("broadcast_in_dim", "reshape") and (one := compact(operands[0])).numel() == 1:
            return one.as_strided(shape, [0] * len(shape))
        operands = as_needed(op, operands)
        if elements_in(op, operands) > self._most_elements:
            return None
        try:
            result = evaluation.compute(op, operands)
        except evaluation.NotEvaluated:
            return None
        return _as_splat(result).expand(shape)


@contextlib.contextmanager
def constants(most_elements: int = _MOST_ELEMENTS) -> Iterator[Constants]:
    """Whatever the caller's default device and autocast are."""
    is_elsewhere = torch.get_default_device().type != "cpu"
    with (
        torch.device("cpu") if is_elsewhere else contextlib.nullcontext(),
        torch.autocast("cpu", enabled=False),
        openmp.unused(),
    ):
        yield Constants(most_elements)


def as_needed(op: ir.Operation, operands: Sequence[torch.Tensor]) -> Sequence[torch.Tensor]:
    """An elementwise op is computed once for the elements that its operands repeat."""
    return [*map(compact, operands)] if _is_elementwise(op) else operands


def elements_in(op: ir.Operation, operands: Sequence[torch.Tensor]) -> int:
    """About how many elements it takes to compute the op, from operands `as_needed`."""
    kind, shape = kinds.of(op), op.results[0].type.shape
    if kind in _VIEWS:
        return 0
    if _is_elementwise(op):
        return math.prod(map(max, zip(*(x.shape for x in operands if x.dim()), strict=True)))
    if kind == "iota":
        return int(shape[op.attributes["iota_dimension"].value])
    most: int = max(math.prod(sizes) for sizes in (shape, *(x.shape for x in operands)))
    if kind == "pad":
        most *= math.prod(gap + 1 for gap in op.attributes["interior_padding"])
    elif kind == "reduce_window" and prefixes.axis_of(op) is None:
        names = ("window_dimensions", "window_strides", "window_dilations", "base_dilations")
        most *= math.prod(n for x in names for n in attributes.steps(op, x, len(shape)))
    return most


def _is_elementwise(op: ir.Operation) -> bool:
    return kinds.of(op) in kinds.ELEMENTWISE and kinds.of(op) != "bitcast_convert"


def compact(x: torch.Tensor) -> torch.Tensor:
    """With a size of 1 along the axes that repeat."""
    strides = x.stride()
    if 0 not in strides:
        return x
    return x.as_strided(
        [n if s else min(n, 1) for n, s in zip(x.shape, strides, strict=True)], strides
    )


def _as_splat(x: torch.Tensor) -> torch.Tensor:
    """One element, if all have the same bits."""
    if (x := compact(x)).numel() <= 1:
        return x
    bits = x.view(_INTEGERS[x.itemsize])
    first = (0,) * x.dim()
    return x[first] if bits.equal(bits[first].expand(x.shape)) else x
