"""The ops of `quantized_decomposed`, and those of torchao where it is installed."""

import importlib.util
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor

from lowering.program.contract import find_op
from lowering.tools.conformance.samples import values
from lowering.tools.conformance.samples.sample import Input, Sample, Shape, varying

_MODULES = {
    "quantized_decomposed": "torch.ao.quantization.fx._decomposed",
    "torchao": "torchao.quantization",
}
_F32, _SHAPE, _MATRIX = [torch.float32], (3, 67, 5), (67, 144)


class _Range(NamedTuple):
    low: int
    high: int
    dtype: torch.dtype

    @property
    def step(self) -> float:
        """The scale at which normal inputs just reach the limits."""
        return 4.3 / (self.high - self.low)

    def steps(self, shape: Shape) -> Input:
        return Input(shape, values.integers(self.low, self.high), self.dtype)

    def scales(self, shape: Shape, dtype: torch.dtype | None = torch.float32) -> Input:
        return Input(shape, values.between(self.step / 2, self.step * 2), dtype)

    def zero_points(self, shape: Shape, dtype: torch.dtype = torch.int64) -> Input:
        quarter = (self.high - self.low) // 4
        return Input(shape, values.integers(self.low + quarter, self.high - quarter), dtype)


_INT8, _INT4 = _Range(-128, 127, torch.int8), _Range(-8, 7, torch.int8)
_RANGES = {
    "int8": _INT8,
    "uint8": _Range(0, 255, torch.uint8),
    "int8 without -128": _Range(-127, 127, torch.int8),
    "four bits": _INT4,
    "int16": _Range(-32768, 32767, torch.int16),
}

_FLOATS = varying(
    0,
    values.NORMAL
    | {
        "inputs beyond the range": lambda x: x * 10,
        "inputs beyond any integer": lambda x: x * (1e4 if x.dtype == torch.float16 else 1e20),
        "zeros": torch.zeros_like,
    },
)
_STEPS = varying(0, values.NORMAL)
_SPANS = varying(
    0,
    values.COMMON
    | {
        "positive inputs": lambda x: x.abs() + 1,
        "negative inputs": lambda x: -1 - x.abs(),
        "inputs whose step is below eps": lambda x: x / 1e9,
    },
)


def _halves(shape: Sequence[int], generator: torch.Generator) -> Tensor:
    """At a scale of 1/4, every other one is a tie."""
    return values.integers(-40, 40)(shape, generator) / 8


def _tie_parameters(shape: Shape, dtype: torch.dtype | None = torch.float32) -> list[Input]:
    """An odd zero point shows whether it is added before the rounding or after it."""
    return [Input(shape, values.fixed(0.25), dtype), Input(shape, values.fixed(3), torch.int32)]


# Takes the op and its tensors, and calls the one with the others.
_Caller = Callable[..., Any]
_Rule = tuple[str, _Caller, Sequence[Shape | Input], dict[str, Any]]


def _rule(name: str, inputs: Sequence[Shape | Input], *rest: Any, **options: Any) -> _Rule:
    """For an op whose tensors come first."""
    keywords = options.pop("keywords", {})
    return name, lambda op, *tensors: op(*tensors, *rest, **keywords), inputs, options


def _ties(shape: Shape, parameters: Sequence[Input], *rest: Any) -> _Rule:
    inputs = [Input(shape, _halves), *parameters]
    return _rule("ties", inputs, *rest, variations=_STEPS, is_exact=True)


_DYNAMIC: dict[str, Any] = {"sizes": [{"n": 3}, {"n": 131}, {"n": 1}]}


def _per_tensor(has_tensors: bool) -> tuple[list[_Rule], list[_Rule]]:
    def rule(name: str, x: Shape | Input, limits: _Range, **options: Any) -> _Rule:
        if has_tensors:
            return _rule(
                name, [x, limits.scales((1,)), limits.zero_points((1,))], *limits, **options
            )
        zero_point = (limits.low + 2 * limits.high) // 3
        return _rule(name, [x], limits.step, zero_point, *limits, **options)

    ties = _ties(_SHAPE, _tie_parameters((1,)), *_INT8)
    quantize = [
        *(rule(f"to {name}", _SHAPE, limits) for name, limits in _RANGES.items()),
        ties if has_tensors else _ties(_SHAPE, [], 0.25, 3, *_INT8),
        rule("dynamic sizes", ("n", 67), _INT8, **_DYNAMIC),
    ]
    ranges = _RANGES | {"int32": _Range(-(2**30), 2**30, torch.int32)}
    dequantize = [
        *(rule(f"from {name}", x.steps(_SHAPE), x, dtypes=_F32) for name, x in ranges.items()),
        *(
            rule("another out_dtype", _INT8.steps(_SHAPE), _INT8, **_giving("out_dtype", dtype))
            for dtype in values.HALVES
        ),
        rule("dynamic sizes", _INT8.steps(("n", 67)), _INT8, dtypes=_F32, **_DYNAMIC),
    ]
    return quantize, dequantize


def _giving(keyword: str, dtype: torch.dtype) -> dict[str, Any]:
    return {"keywords": {keyword: dtype}, "dtypes": [dtype]}


def _per_channel() -> tuple[list[_Rule], list[_Rule]]:
    def rules(is_quantize: bool) -> list[_Rule]:
        def rule(
            name: str,
            limits: _Range = _INT8,
            axis: int = 1,
            shape: Shape = _SHAPE,
            scales: torch.dtype = torch.float32,
            **options: Any,
        ) -> _Rule:
            x, channels = shape if is_quantize else limits.steps(shape), (shape[axis],)
            inputs = [x, limits.scales(channels, scales), limits.zero_points(channels)]
            options = {"dtypes": values.FLOATS if is_quantize else _F32} | options
            return _rule(name, inputs, axis, *limits, **options)

        return [
            *(rule(name, limits) for name, limits in _RANGES.items()),
            rule("along the first axis", axis=0, shape=(131, 5, 3, 2)),
            rule("along the last axis", axis=2, shape=(3, 5, 67)),
            rule("a square matrix", axis=0, shape=(64, 64)),
            rule("float64 scales", scales=torch.float64),
            rule("dynamic sizes", shape=("n", 67), **_DYNAMIC),
            *(rule("another out_dtype", **_giving("out_dtype", x)) for x in outputs[is_quantize]),
        ]

    outputs = {True: (), False: values.HALVES}
    alone = [_INT8.steps(_SHAPE), _INT8.scales((67,))]
    return (
        [*rules(True), _ties(_SHAPE, _tie_parameters((67,)), 1, *_INT8)],
        [*rules(False), _rule("no zero points", alone, None, 1, *_INT8, dtypes=_F32)],
    )


def _per_token() -> tuple[list[_Rule], list[_Rule]]:
    def parameters(limits: _Range, shape: Shape) -> list[Input]:
        return [limits.scales((*shape[:-1], 1)), limits.zero_points((*shape[:-1], 1))]

    forms: list[tuple[str, _Range, Shape, dict[str, Any]]] = [
        *((name, limits, (3, 67, 131), {}) for name, limits in _RANGES.items()),
        ("dynamic sizes", _INT8, ("n", 67), _DYNAMIC),
    ]
    quantize = [_rule(name, [s, *parameters(x, s)], *x, **more) for name, x, s, more in forms]
    dequantize = [
        _rule(name, [x.steps(s), *parameters(x, s)], *x, dtype, dtypes=[dtype], **more)
        for name, x, s, more in forms
        for dtype in values.FLOATS
    ]
    return [*quantize, _ties(_SHAPE, _tie_parameters((3, 67, 1)), *_INT8)], dequantize


def _per_group() -> tuple[list[_Rule], list[_Rule]]:
    def parameters(limits: _Range, size: int) -> list[Input]:
        shape = (_MATRIX[0], _MATRIX[1] // size)
        return [limits.scales(shape), limits.zero_points(shape)]

    forms = [(name, limits, 48) for name, limits in _RANGES.items()]
    forms += [("small groups", _INT4, 16), ("one group for each row", _INT4, _MATRIX[1])]
    quantize = [_rule(name, [_MATRIX, *parameters(x, n)], *x, n) for name, x, n in forms]
    dequantize = [
        _rule(name, [x.steps(_MATRIX), *parameters(x, n)], *x, n, dtype, dtypes=[dtype])
        for name, x, n in forms
        for dtype in values.FLOATS
    ]
    alone = [_INT4.steps(_MATRIX), parameters(_INT4, 48)[0]]
    return (
        [*quantize, _ties(_MATRIX, _tie_parameters((67, 3)), *_INT8, 48)],
        [*dequantize, _rule("no zero points", alone, None, *_INT4, 48, *_F32, dtypes=_F32)],
    )


def _choices() -> list[_Rule]:
    eps = torch.finfo(torch.float32).eps

    def rule(name: str, limits: _Range) -> _Rule:
        # The step of int16 would be subnormal in float16.
        dtypes = values.FLOATS if limits.dtype.itemsize == 1 else _F32
        settings = limits.low, limits.high, eps, limits.dtype
        return _rule(f"for {name}", [_SHAPE], *settings, dtypes=dtypes)

    return [
        *(rule(name, limits) for name, limits in _RANGES.items()),
        _rule("a large eps", [_SHAPE], -128, 127, 0.01, torch.int8),
        _rule("dynamic sizes", [("n", 67)], -128, 127, eps, torch.int8, **_DYNAMIC),
    ]


# The input, a block of it, and the shape of the parameters.
_BLOCKS: dict[str, tuple[Shape, Shape, Shape]] = {
    "groups": (_MATRIX, (1, 48), (67, 3)),
    "one block": (_MATRIX, _MATRIX, ()),
    "a block for each row": (_MATRIX, (1, 144), (67,)),
    "a block for each column": (_MATRIX, (67, 1), (1, 144)),
    "blocks in two dimensions": ((10, 144), (5, 48), (2, 3)),
    "flat parameters": ((3, 5, 134), (1, 1, 67), (30,)),
}


def _in_blocks() -> tuple[list[_Rule], list[_Rule], list[_Rule]]:
    def blocked(block: Shape, limits: _Range, *rest: Any) -> _Caller:
        def call(op: Any, x: Tensor, scale: Tensor, zero_point: Tensor | None = None) -> Any:
            return op(x, block, scale, zero_point, limits.dtype, limits.low, limits.high, *rest)

        return call

    def choosing(
        mapping: str, block: Shape, limits: _Range, eps: float = 1e-4, **more: Any
    ) -> _Caller:
        settings = mapping, block, limits.dtype, limits.low, limits.high, eps
        return lambda op, x: op(x, *settings, **more)

    forms = {name: (_INT8, *block) for name, block in _BLOCKS.items()}
    forms |= {name: (_RANGES[name], *_BLOCKS["groups"]) for name in ("uint8", "four bits")}
    quantize: list[_Rule] = []
    dequantize: list[_Rule] = []
    choose: list[_Rule] = []
    for name, (limits, shape, block, each) in forms.items():
        parameters = [limits.scales(each, None), limits.zero_points(each, torch.int32)]
        quantize.append((name, blocked(block, limits), [shape, *parameters], {}))
        for dtype in values.FLOATS:
            inputs, call = [limits.steps(shape), *parameters], blocked(block, limits, dtype)
            dequantize.append((name, call, inputs, {"dtypes": [dtype]}))
        choose.append((f"asymmetric, {name}", choosing("ASYMMETRIC", block, limits), [shape], {}))
    shape, block, each = _BLOCKS["groups"]
    ties = [Input(shape, _halves), *_tie_parameters(each, None)]
    quantize.append(("ties", blocked(block, _INT8), ties, {"variations": _STEPS, "is_exact": True}))
    for dtype in values.FLOATS:
        inputs, call = [_INT4.steps(shape), _INT4.scales(each, None)], blocked(block, _INT4, dtype)
        dequantize.append(("no zero point", call, inputs, {"dtypes": [dtype]}))
    for name in ("uint8", "four bits"):
        for mapping in ("SYMMETRIC", "SYMMETRIC_NO_CLIPPING_ERR")[: 1 + (name != "uint8")]:
            words = mapping.lower().replace("_", " ")
            choose.append(
                (f"{words}, {name}", choosing(mapping, block, _RANGES[name]), [shape], {})
            )
    dtypes = {"scale_dtype": torch.float32, "zero_point_dtype": torch.int8}
    call = choosing("ASYMMETRIC", (1, 144), _INT8, 0.01, keepdim=True, **dtypes)
    choose.append(("keepdim, other dtypes and a large eps", call, [shape], {}))
    return quantize, dequantize, choose


def _samples(op: str, rules: Sequence[_Rule]) -> list[Sample]:
    variations = _SPANS if "choose" in op else _STEPS if "dequantize" in op else _FLOATS
    common: dict[str, Any] = {"variations": variations, "defined_in": _MODULES[op.split(".")[0]]}

    def call(caller: _Caller, *tensors: Tensor) -> Any:
        return caller(find_op(op), *tensors)

    return [
        Sample(name, partial(call, caller), inputs, **common | options)
        for name, caller, inputs, options in rules
    ]


def _pair(name: str, rules: Sequence[list[_Rule]]) -> dict[str, list[_Rule]]:
    return dict(zip((name.format("quantize"), name.format("dequantize")), rules, strict=False))


_RULES = {
    **_pair("quantized_decomposed.{}_per_tensor.default", _per_tensor(has_tensors=False)),
    **_pair("quantized_decomposed.{}_per_tensor.tensor", _per_tensor(has_tensors=True)),
    **_pair("quantized_decomposed.{}_per_channel.default", _per_channel()),
    **_pair("quantized_decomposed.{}_per_token.default", _per_token()),
    **_pair("quantized_decomposed.{}_per_channel_group.default", _per_group()),
    "quantized_decomposed.choose_qparams.tensor": _choices(),
    "quantized_decomposed.choose_qparams_symmetric.tensor": _choices(),
    "quantized_decomposed.choose_qparams_per_token_asymmetric.default": [
        _rule("many long rows", [(3, 67, 131)], torch.int8),
        _rule("short rows", [(131, 3)], torch.int8),
        _rule("dynamic sizes", [("n", 67)], torch.int8, **_DYNAMIC),
    ],
}
if importlib.util.find_spec("torchao"):
    _RULES |= _pair("torchao.{}_affine.default", _blocks := _in_blocks())
    _RULES["torchao.choose_qparams_affine.default"] = _blocks[2]

SAMPLES = {op: _samples(op, rules) for op, rules in _RULES.items()}
