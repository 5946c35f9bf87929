"""StableHLO files as people and tools leave them."""

import codecs
import io
import sys
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file, save_file
from torch import nn
from torch.testing import assert_close

import lowering
from lowering.cli import main

T = "tensor<3xf32>"
DOUBLE = f"""// naïve
func.func @twice(%x: {T}) -> {T} {{
  %y = stablehlo.add %x, %x : {T}
  return %y : {T}
}}
"""
X = torch.tensor([1.0, -2.0, 3.0])


def function(body, name="main", type_=T):
    return f"func.func @{name}(%x: {type_}) -> {type_} {{\n{body}\nreturn %y : {type_}\n}}\n"


@pytest.mark.parametrize(
    "contents",
    [
        DOUBLE.encode(),
        codecs.BOM_UTF8 + DOUBLE.replace("\n", "\r\n").encode(),
        DOUBLE.encode("utf-16"),
    ],
    ids=["plain", "bom_and_crlf", "utf16"],
)
def test_text_in_a_file(tmp_path, contents):
    (path := tmp_path / "mon modèle.mlir").write_bytes(contents)
    assert_close(lowering.compile(path)(X), X * 2)


def test_our_own_portable_output_keeps_its_kernels(tmp_path):
    model, x = nn.Sequential(nn.Linear(9, 9), nn.LayerNorm(9), nn.Softmax(1)), torch.randn(4, 9)
    lowering.export(model, (x,)).portable("1.15.0", tmp_path, embed_weights=True)
    fast = lowering.compile(tmp_path / "model.mlirbc")
    assert_close(fast(x), model(x))
    assert any("softmax" in kernel.name for kernel in fast.kernels)


@pytest.mark.parametrize("bits", [8, 16, 32, 64])
def test_arithmetic_on_unsigned_constants(bits):
    type_, top = f"tensor<2xui{bits}>", 2**bits - 1
    body = f"""%a = stablehlo.constant dense<[{top}, 4]> : {type_}
    %b = stablehlo.constant dense<1> : {type_}
    %half = stablehlo.shift_right_logical %a, %b : {type_}
    %most = stablehlo.maximum %a, %half : {type_}
    %y = stablehlo.subtract %most, %x : {type_}"""
    x = torch.tensor([1, 2], dtype=getattr(torch, f"uint{bits}"))
    assert lowering.compile(function(body, type_=type_))(x).tolist() == [top - 1, 2]


def test_a_constant_in_the_resources():
    text = function(f"%y = stablehlo.constant dense_resource<w> : {T}")
    blob = "04000000" + X.numpy().tobytes().hex()
    resources = f'{{-# dialect_resources: {{ builtin: {{ w: "0x{blob}" }} }} #-}}'
    assert_close(lowering.compile(text + resources)(X * 0), X)
    with pytest.raises(lowering.FormatError, match="lacks the elements of the constant w"):
        lowering.compile(text)


def test_the_commands(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(DOUBLE.encode())))
    save_file({"arg0": X}, "inputs")
    Path("any.mlir").write_text(DOUBLE.replace("<3x", "<?x"))
    for command in [
        "compile - -o artifact",
        "run artifact --inputs inputs -o outputs",
        "export any.mlir --shape arg0=3 -o program",
        "verify program --inputs inputs",
        "explain program",
    ]:
        assert main(command.split()) == 0, capsys.readouterr().err
    assert_close(load_file("outputs"), {"output": X * 2})
    assert "stablehlo.add  any.mlir:3" in capsys.readouterr().out


def test_verify_compares_with_the_modules_own_meaning(tmp_path, tamper):
    (path := tmp_path / "double.mlir").write_text(DOUBLE)
    assert lowering.verify(path, (X,))
    tamper("linalg", lambda text: text.replace("arith.addf", "arith.mulf"))
    assert not lowering.verify(path, (X,))


def call(name):
    return f"call @{name}(%x) : ({T}) -> {T}"


def doubling_calls(levels):
    """Each function calls the next one twice."""
    bodies = (f"%z = {call(f'f{i + 1}')}\n%y = {call(f'f{i + 1}')}" for i in range(levels))
    functions = [function(body, f"f{i}") for i, body in enumerate(bodies)]
    return "".join([*functions, DOUBLE.replace("twice", f"f{levels}")]).replace("@f0", "@main")


@pytest.mark.parametrize(
    ("contents", "error", "words"),
    [
        (b"", lowering.FormatError, "needs a function @main"),
        (b"\xff\x00\x80", lowering.FormatError, "neither text nor"),
        (DOUBLE[:-9], lowering.FormatError, r"<stablehlo>:\d: "),
        (DOUBLE.replace("add", "shift_left"), lowering.FormatError, r":3: .*shift_left"),
        (DOUBLE + DOUBLE.replace("twice", "again"), lowering.FormatError, "just one that is"),
        (b"module {" * 100_000, lowering.FormatError, "cannot read"),
        (function(f"%y = {call('main')}"), lowering.UnsupportedError, "recursive"),
        (doubling_calls(30), lowering.UnsupportedError, "more than 1,000,000 ops"),
        (
            function(f'%y = "acme.magic"(%x) : ({T}) -> {T}'),
            lowering.UnsupportedError,
            r":2: acme\.magic is not supported",
        ),
        (DOUBLE.replace("<3x", f"<{2**31}x"), lowering.UnsupportedError, "a size must be below"),
    ],
    ids=range(10),
)
def test_a_bad_module_is_refused(contents, error, words):
    with pytest.raises(error, match=words):
        lowering.compile(contents)


def test_a_damaged_artifact_is_refused():
    artifact = lowering.export(torch.relu, (X,)).portable("1.15.0")
    with pytest.raises(lowering.FormatError, match="cannot read the StableHLO"):
        lowering.compile(artifact[:-9])


def test_a_window_that_ignores_an_operand_is_not_taken_for_a_pool():
    body = f"""%zero = stablehlo.constant dense<0.0> : tensor<f32>
    %y = "stablehlo.reduce_window"(%x, %zero) <{{window_dimensions = array<i64: 1>}}> ({{
    ^bb0(%a: tensor<f32>, %b: tensor<f32>):
      %c = stablehlo.add %b, %b : tensor<f32>
      stablehlo.return %c : tensor<f32>
    }}) : ({T}, tensor<f32>) -> {T}"""
    assert_close(lowering.compile(function(body))(X), X * 2)


def test_a_composite_with_no_version_or_attributes_can_be_claimed_and_cut_out():
    body = f'%y = stablehlo.composite "acme.twice" %x {{decomposition = @twice}} : ({T}) -> {T}'
    program = lowering.extract(function(body) + DOUBLE, composite="acme.twice")
    backend = lowering.Backend()
    backend.claims = [lowering.Claim("acme.twice", versions=[0])]
    (use,) = program.for_target(backend).composites
    assert (use.name, use.version, use.attributes) == ("acme.twice", 0, {})


def test_a_reversed_window():
    text = """func.func @main(%x: tensor<1x2x6xf32>, %w: tensor<3x2x3xf32>) -> tensor<1x3x4xf32> {
      %y = stablehlo.convolution(%x, %w) dim_numbers = [b, f, 0]x[o, i, 0]->[b, f, 0],
          window = {reverse = [true]} {batch_group_count = 1, feature_group_count = 1}
          : (tensor<1x2x6xf32>, tensor<3x2x3xf32>) -> tensor<1x3x4xf32>
      return %y : tensor<1x3x4xf32> }"""
    x, weight = torch.randn(1, 2, 6), torch.randn(3, 2, 3)
    assert_close(lowering.compile(text)(x, weight), torch.conv1d(x, weight.flip(2)))


def test_a_reduction_in_a_wider_type():
    text = """func.func @main(%x: tensor<3xi8>, %zero: tensor<i8>) -> tensor<i32> {
      %y = stablehlo.reduce(%x init: %zero) across dimensions = [0]
          : (tensor<3xi8>, tensor<i8>) -> tensor<i32>
        reducer(%a: tensor<i32>, %b: tensor<i32>) {
          %sum = stablehlo.add %a, %b : tensor<i32>
          stablehlo.return %sum : tensor<i32> }
      return %y : tensor<i32> }"""
    x = torch.tensor([100, 100, 100, 0], dtype=torch.int8)
    assert lowering.compile(text)(x[:3], x[3]) == 300


def test_depth_counts_through_a_function_that_was_seen_higher_up():
    def call(result, number):
        return f"%{result} = func.call @f{number}(%x) : ({T}) -> {T}"

    chain = [function(call("y", number + 1), f"f{number}") for number in range(100)]
    text = function(f"{call('first', 50)}\n{call('y', 0)}") + "".join(chain)
    with pytest.raises(lowering.UnsupportedError, match="more than 64 levels"):
        lowering.export(text + DOUBLE.replace("twice", "f100"))


def test_a_static_composite_stays_beside_dynamic_sizes():
    dynamic = "tensor<?xf32>"
    text = f"""func.func @main(%a: {T}, %b: {dynamic}) -> ({T}, {dynamic}) {{
      %c = stablehlo.composite "my.static" %a {{decomposition = @twice}} : ({T}) -> {T}
      %d = stablehlo.composite "my.dynamic" %b {{decomposition = @negate}}
          : ({dynamic}) -> {dynamic}
      return %c, %d : {T}, {dynamic} }}
    """
    text += DOUBLE + function(f"%y = stablehlo.negate %x : {dynamic}", "negate", dynamic)
    program = lowering.export(text, (X, X[:2]))
    assert [composite.name for composite in program.composites] == ["my.static"]
    assert_close(lowering.compile(program)(X, X[:2]), (X * 2, -X[:2]))
