"""Files for LiteRT, on its interpreter with and without XNNPACK, against eager."""

# ruff: noqa: E501

import collections
import copy
import importlib.util
import math
import os
import random
import re
import signal

import flow_cases
import movement_cases
import narrow_cases
import op_cases
import pytest
import torch
import torch.nn.functional as F
from op_cases import case, each, rand
from random_models import Recipe, build, eagerly
from random_steps import MAKERS, SIZES
from torch import nn
from torch.testing import assert_close
from torch.utils._pytree import tree_leaves

import lowering
from bench import precisions
from lowering.cli import main
from lowering.integrations.tflite import converter

pytest.importorskip("litert_converter", reason="./dev test-outside installs it")
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter

pytestmark = pytest.mark.outside

TARGETS = ("litert", "litert-builtin")
INF, NAN = math.inf, math.nan


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)
    with torch.no_grad():
        yield


def check(model, *calls, dynamic_shapes=None, **tolerances):
    program = lowering.export(model, calls[0], dynamic_shapes=dynamic_shapes)
    for target in TARGETS:
        fast = lowering.compile(program, target=target)
        for args in calls:
            actual, expected = (tree_leaves(f(*copy.deepcopy(args))) for f in (fast, model))
            for index, (got, want) in enumerate(zip(actual, expected, strict=True)):
                is_single = getattr(want, "dtype", None) in (torch.float32, torch.complex64)
                limits = tolerances or ({"rtol": 1e-4, "atol": 1e-5} if is_single else {})
                where = f"result {index} on {target}: "
                assert_close(got, want, equal_nan=True, msg=where.__add__, **limits)


def kernels(content):
    """How often each builtin op is in the file, by the types of its first two operands."""
    model = schema.ModelT.InitFromPackedBuf(content, 0)
    ops, types = (
        {v: k for k, v in vars(x).items()} for x in (schema.BuiltinOperator, schema.TensorType)
    )
    graph = model.subgraphs[0]
    return collections.Counter(
        (ops[model.operatorCodes[op.opcodeIndex].builtinCode], *(types[graph.tensors[i].type] for i in op.inputs[:2]))
        for op in graph.operators
    )  # fmt: skip


def products(content):
    names = ("CONV_2D", "DEPTHWISE_CONV_2D", "FULLY_CONNECTED", "BATCH_MATMUL")
    return {key: count for key, count in kernels(content).items() if key[0] in names}


def run(content, **inputs):
    runner = Interpreter(model_content=content).get_signature_runner("serving_default")
    results = runner(**{name: x.numpy() for name, x in inputs.items()})
    return {name: torch.as_tensor(x) for name, x in results.items()}


def divisions(a, b):
    return a // b, a % b, a.fmod(b), a.div(b, rounding_mode="trunc"), a // 7, a % -3


def bits(a, b):
    count = b.abs() % (8 * a.itemsize)
    return a & b, a | b, a ^ b, ~a, a << count, a >> count, a >> 1, a**3, a ** (count % 5), a.abs(), a.sign()  # fmt: skip


def whole_range(dtype):
    limits = torch.iinfo(dtype)
    wide = torch.randint(limits.min, limits.max, (2, 200), dtype=dtype)
    wide[1] >>= torch.randint(0, limits.bits - 1, (200,), dtype=dtype)
    wide[0, :4] = torch.tensor([limits.max, limits.min, limits.min + 1, limits.max], dtype=dtype)
    wide[1, :4] = torch.tensor([1, 3, -1 if limits.min else 2, limits.max], dtype=dtype)
    wide[1, 4:] = wide[1, 4:].masked_fill(wide[1, 4:] == 0, 5)
    return wide[0], wide[1]


def high_ranks(x, y):
    moved = x.permute(6, 0, 5, 1, 4, 2, 3)
    return x + y, x > y, torch.where(y > 0, x, y), moved * 2, x.sum((1, 4)), x[:, 1:, ..., ::2], F.pad(x, (1, 0, 0, 2, 1, 1)), torch.cat([x, x], 5), x.flip(2, 6), x.softmax(-1), F.gelu(x), x @ x.mT, x.cumsum(3)  # fmt: skip


def masked(scores, mask):
    hidden = scores.masked_fill(mask, -INF)
    lowest = scores + mask.float() * torch.finfo(torch.float32).min
    return hidden + 1, hidden * 2, hidden.softmax(0), hidden.softmax(1), hidden.logsumexp(1), lowest.softmax(1)  # fmt: skip


def passes_along(x, y):
    def step(i, a, b, c):
        return i + 1, b.clone(), a + y, torch.ones_like(c)

    return torch.while_loop(lambda i, *_: i < 3, step, (torch.tensor(0), x, x + 1, x))


ODD = torch.tensor([NAN, -INF, 0.0, 2.0, INF, NAN, 2.0, -1.0])
HIDDEN = torch.tensor([[True, False, False], [True, True, True]])
ONE_KEY_HEAD = rand(1, 2, 2, 4), rand(1, 1, 3, 4), rand(1, 1, 3, 4), torch.zeros(2, 3).masked_fill(HIDDEN, -INF)  # fmt: skip
WEAK_SPOTS = {
    **{f"{f.__name__}_{dtype}": case(f, *whole_range(dtype)) for f in (divisions, bits) for dtype in (torch.int64, torch.int32, torch.int8, torch.uint8)},
    "high_ranks": case(high_ranks, rand(2, 3, 2, 2, 3, 2, 3), rand(2, 1, 2, 1, 3, 1, 3)),
    "masks": case(masked, rand(2, 3), HIDDEN),
    "given_mask": case(F.scaled_dot_product_attention, *ONE_KEY_HEAD),
    "odd_values": case(lambda a, b: (a + b, a - b, a * b, a / b, a.maximum(b), a.clamp(-1, 1), ~(a < b), a.max(), a.argmax(), (1 / a).isinf(), a.nan_to_num()), ODD, ODD.roll(3)),
    "long_sort": case(lambda x: (x.sort(dim=1, descending=True, stable=True), x.float().topk(20).values), torch.randint(0, 40, (3, 301))),
    "half_and_back": case(lambda x: (x.half().float() * 4096, x.bfloat16().float() * 256, (x * 300).to(torch.int32).to(torch.int8).int()), rand(50)),
    "exact_quotients": case(lambda n: ((n / 49).floor(), (n / 41).long(), (n.float() + 2**24 - 2**24).int(), (n * 0.1 * 10).ceil(), n.float() // 47), torch.arange(3000)),
    "large_angles": case(each(torch.sin, torch.cos, torch.tan), torch.tensor([0.5, 3e9, -1e20])),
    "gathered_halves": case(lambda x, i: (x[i], x.bfloat16().t()[i], x.unfold(0, 2, 1), x.expand(2, 4, 3)), rand(4, 3).half(), torch.tensor([2, 0])),
    "near_zero": case(lambda x: (x.expm1() / x, x.log1p() / x), torch.tensor([1e-9, -1e-6, 1e-3, 0.2, -0.4, 0.6])),
    "same_results": case(lambda x, unused: (x, x, x.view(-1), torch.ones(2), x[:0], x.sum()), rand(2, 3), rand(1)),
    "only_empty": case(lambda x: (x * 2, x.sum(0)), rand(0, 3)),
    "transposed_groups": case(nn.ConvTranspose2d(4, 6, 3, 2, 1, 1, groups=2, dilation=2), rand(2, 4, 5, 6)),
    "transposed_3d": case(nn.ConvTranspose3d(2, 3, 3, 2, 1), rand(1, 2, 3, 4, 5)),
    "depth_multiplier": case(nn.Conv2d(3, 6, (2, 3), 2, (2, 1), (2, 1), groups=3), rand(2, 3, 8, 7)),
    "pools_in_a_network": case(lambda x, w: each(nn.MaxPool2d(3, 2, 1), nn.MaxPool2d(2, ceil_mode=True), nn.MaxPool2d(2, 1, dilation=2), nn.AvgPool2d(3, 2, 1, True, False), nn.AvgPool2d((2, 3)))(F.conv2d(x, w) - 3), rand(2, 3, 7, 8), rand(4, 3, 1, 1)),
    "loop_after_loop": case(lambda x, y: passes_along(x, y.sort().values), rand(3), rand(3)),
    "loop_that_passes_along": case(passes_along, rand(3), rand(3)),
}  # fmt: skip
CASES = WEAK_SPOTS | op_cases.STATIC | movement_cases.STATIC | flow_cases.CASES
REFUSED = {
    **dict.fromkeys(("promotion", "erf_f64", "casts", "softmax_dtype", "histogram"), "float64"),
    **dict.fromkeys(("nearest_f64", "linspace", "item_as_number"), "float64"),
    **dict.fromkeys(("item_as_step", "repeat_interleave", "bincount"), "needs static shapes"),
    "item_as_size": "bound that with torch._check",
}


@pytest.mark.one_in(36)
@pytest.mark.parametrize("family", MAKERS)
@pytest.mark.parametrize("seed", range(12))
def test_a_random_graph(family, seed):
    """The converter's own rewrites act on sequences of ops."""
    rng = random.Random(seed)
    shape = rng.choice([1, 2, 3]), *(rng.choice(SIZES) for _ in range(rng.choice([2, 3])))
    seeds = tuple(rng.randbytes(8) for _ in range(5 if family == "control" else 12))
    graph, args = build(Recipe(family, shape, seeds))
    program = lowering.export(graph, args)
    for target in TARGETS:
        try:
            results = lowering.compile(program, target=target)(*args)
        except lowering.UnsupportedError as error:
            assert re.search("needs static shapes|needs float64", str(error))
            pytest.skip("it is refused")
        for actual, expected in zip(results, eagerly(graph, *args), strict=True):
            bound = 1e-4 * max(1, expected.abs().max() if expected.numel() else 0)
            assert_close(actual, expected, rtol=0, atol=bound)


@pytest.mark.one_in(60)
@pytest.mark.parametrize("name", CASES)
def test_a_case(name):
    one = CASES[name]
    if name in REFUSED:
        with pytest.raises(lowering.UnsupportedError, match=REFUSED[name]):
            check(one.model, one.args, dynamic_shapes=one.dynamic_shapes)
    else:
        check(one.model, one.args, *one.other_args[:2], dynamic_shapes=one.dynamic_shapes)


class Tally(nn.Module):
    def __init__(self):
        super().__init__()
        self.table = nn.Embedding(5, 2)
        self.register_buffer("total", torch.zeros(2))

    def forward(self, ids, *, gain):
        rows = self.table(ids) * gain
        self.total += rows.sum(0)
        return {"rows": rows, "odd": ids[ids % 2 == 1]}


def test_the_signature_has_the_models_names(tmp_path):
    model, ids, gain = Tally(), torch.tensor([4, 1, 3]), torch.tensor(2.0)
    content = lowering.to_litert(model, (ids,), {"gain": gain}, path=tmp_path / "model.tflite")
    assert (tmp_path / "model.tflite").read_bytes() == content
    assert os.fsencode(os.path.dirname(__file__)) not in content
    found = run(content, total=torch.ones(2), ids=ids, gain=gain)
    found["odd"] = found["odd"][: found.pop("odd.size_0")]
    assert_close(found, {**model(ids, gain=gain), "total": model.total + 1})


def test_names_stay_as_they_are():
    x, names = rand(2), ["a, b", "é: c/d"]
    content = lowering.to_litert(
        lambda given: {n: given[n] * 2 for n in names}, (dict.fromkeys(names, x) | {names[0]: -x},)
    )
    (signature,) = Interpreter(model_content=content).get_signature_list().values()
    assert sorted(signature["outputs"]) == names
    assert all(any(name in given for given in signature["inputs"]) for name in names)


def test_compile_keeps_the_state_and_the_checks():
    model, ids, gain = Tally(), torch.tensor([4, 1, 3]), torch.tensor(2.0)
    fast = lowering.compile(model, (ids,), {"gain": gain}, target="litert")
    for _ in range(2):
        assert_close(fast(ids, gain=gain), model(ids, gain=gain))
    with pytest.raises(lowering.CheckError, match="embedding"):
        fast(ids + 1, gain=gain)
    assert_close(fast.state["total"], model.total)


def test_the_command(tmp_path, capsys):
    model, x = nn.Sequential(nn.Linear(3, 4), nn.GELU()).eval(), rand(5, 3)
    lowering.export(model, (x,), dynamic_shapes=({0: torch.export.Dim.DYNAMIC},)).save(
        tmp_path / "saved"
    )
    command = [
        "export",
        str(tmp_path / "saved"),
        "--target=litert",
        "-o",
        str(tmp_path / "m.tflite"),
    ]
    assert main(command) == 1
    assert "--shape" in capsys.readouterr().err
    assert not (tmp_path / "m.tflite").exists()
    assert main([*command, "--shape", "input=2x3"]) == 0
    content = (tmp_path / "m.tflite").read_bytes()
    assert_close(run(content, input=x[:2]), {"output": model(x[:2])})
    assert [key[0] for key in kernels(content)] == ["FULLY_CONNECTED", "GELU"]
    for target in TARGETS:
        assert main(["verify", str(tmp_path / "saved"), "--target", target]) == 0


def test_a_network_gets_no_guards_and_few_transposes():
    class Net(nn.Module):
        def __init__(self):
            super().__init__()
            self.first, self.norm, self.second = (
                nn.Conv2d(3, 4, 3, padding=1),
                nn.BatchNorm2d(4),
                nn.Conv2d(8, 2, 1),
            )

        def forward(self, x):
            x = self.norm(self.first(x * 2 - 1)).relu()
            return self.second(
                torch.cat([F.interpolate(F.max_pool2d(x, 2), scale_factor=2.0), x], 1)
            )

    counts = collections.Counter(
        key[0] for key in kernels(lowering.to_litert(Net().eval(), (rand(1, 3, 8, 8),))).elements()
    )
    assert counts == {"MUL": 1, "SUB": 1, "TRANSPOSE": 2, "CONV_2D": 2, "MAX_POOL_2D": 1, "RESIZE_NEAREST_NEIGHBOR": 1, "CONCATENATION": 1}  # fmt: skip


@pytest.mark.one_in(2)
@pytest.mark.parametrize("target", TARGETS)
def test_check_backend(target):
    assert lowering.check_backend(target, only=["aten.gelu.default"])


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem, self.depthwise = nn.Conv2d(3, 8, 3, 2, 1), nn.Conv2d(8, 8, 3, groups=8)
        self.mix, self.head = nn.Conv2d(8, 8, 3, padding=1), nn.Linear(8, 5)

    def forward(self, x):
        x = F.max_pool2d(self.stem(x).relu(), 3, 1, 1)
        x = x + self.mix(F.relu6(self.depthwise(F.pad(x, (1, 1, 1, 1)))))
        return self.head(F.adaptive_avg_pool2d(x, 1).flatten(1))


INT8 = ("INT8", "INT8")


@pytest.mark.one_in(2)
@pytest.mark.filterwarnings("error:on LiteRT")
@pytest.mark.parametrize(
    ("quantizer", "expected"),
    [
        ("xnnpack", {"CONV_2D": 2, "DEPTHWISE_CONV_2D": 1, "FULLY_CONNECTED": 1}),
        # This one quantizes neither the result of `mix` nor that of `head`.
        ("int8", {"CONV_2D": 1, "DEPTHWISE_CONV_2D": 1, "BATCH_MATMUL": 2}),
    ],
)
def test_a_pt2e_model_arrives_as_int8(quantizer, expected):
    model, args = precisions.CONVERSIONS[quantizer](Block().eval(), (rand(2, 3, 12, 11),))
    content = lowering.to_litert(model, args)
    assert products(content) == {(name, *INT8): count for name, count in expected.items()}
    if quantizer == "xnnpack":
        assert sum(count for key, count in kernels(content).items() if "FLOAT32" in key) == 1
    check(model, args, rtol=0, atol=0.02 * float(model(*args).abs().max()))


def test_quantizing_gives_eagers_numbers():
    def both_ways(x, steps):
        quantize = narrow_cases.Q.quantize_per_tensor
        narrow = quantize(x, 0.5, 3, 0, 127, torch.uint8)
        return (
            quantize(x, 0.5, -7, -128, 127, torch.int8),
            narrow,
            narrow_cases.dequantize(steps, 200),
        )

    check(both_ways, (torch.arange(-300, 300) / 4, torch.arange(256).to(torch.uint8)))


@pytest.mark.one_in(3)
@pytest.mark.parametrize(
    "kind", [narrow_cases.Linears, narrow_cases.WeightsAlone, narrow_cases.Convolutions]
)
def test_other_quantized_forms_stay_narrow_and_say_what_they_multiply(kind):
    model = kind().eval()
    with pytest.warns(UserWarning, match=r"multiplies floats.*narrow_cases\.py:\d+"):
        content = lowering.to_litert(model, args := model.example())
        check(model, args, rtol=1e-4, atol=1e-2)
    weights = sum(x.numel() for name, x in model.state_dict().items() if name.endswith("values"))
    graph = (file := schema.ModelT.InitFromPackedBuf(content, 0)).subgraphs[0]
    stored = (
        file.buffers[x.buffer].data for x in graph.tensors if x.type == schema.TensorType.INT8
    )
    assert sum(len(data) for data in stored if data is not None) >= weights


def test_refusals_name_each_op_and_its_line():
    def model(x):
        wide = x.double().exp().float()
        return wide, x.to(torch.float8_e5m2).float()

    with pytest.raises(
        lowering.UnsupportedError, match=rf"{os.path.basename(__file__)}:\d+.*float64"
    ):
        lowering.to_litert(model, (rand(3),))


def test_a_huge_table_is_refused_before_it_is_computed():
    def model(x):
        steps = torch.arange(20_000, dtype=torch.int32)
        return (x[:, None] * (steps[:, None] < steps)).sum(0)

    with pytest.raises(lowering.UnsupportedError, match=r"aten\.lt.*a table of over 2\*\*27"):
        lowering.to_litert(model, (rand(20_000),))


def test_a_refusal_in_stablehlo_from_elsewhere():
    text = """func.func @main(%x: tensor<4xi32>) -> tensor<4xi32> {
      %0 = stablehlo.popcnt %x : tensor<4xi32> loc("counting.py":7:0)
      return %0 : tensor<4xi32>
    }"""
    with pytest.raises(lowering.UnsupportedError, match=r"popcnt at counting\.py:7"):
        lowering.to_litert(text)


def test_a_converter_that_dies_is_replaced():
    first = lowering.to_litert(torch.tanh, (rand(3),))
    converter._CHILD._process.send_signal(signal.SIGKILL)
    converter._CHILD._process.wait()
    assert lowering.to_litert(torch.tanh, (rand(3),)) == first


def test_missing_packages_give_the_command(monkeypatch):
    find = importlib.util.find_spec
    monkeypatch.setattr(
        importlib.util,
        "find_spec",
        lambda name, *rest: None if "litert" in name else find(name, *rest),
    )
    with pytest.raises(lowering.ToolError, match=r"pip install 'torch-lowering\[litert\]'"):
        lowering.compile(torch.tanh, (rand(3),), target="litert")
