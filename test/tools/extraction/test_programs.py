"""A subprogram is an ordinary program, with an example and a lit test if those are asked for."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
import safetensors.torch
import torch
from extract_models import ResNet, Transformer, assert_close, image, observe, program_of

import lowering
from lowering.cli import main
from lowering.program.data import load_program
from lowering.tools.verification.evaluator import evaluate


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    program_of(ResNet).save(folder := tmp_path_factory.mktemp("whole"))
    return folder


@pytest.fixture(scope="module")
def block(saved):
    return lowering.extract(saved, module="blocks.1", record=True)


def test_save_load_and_compile(block, tmp_path):
    block.save(tmp_path)
    loaded = load_program(tmp_path)
    ((taken, given),) = observe(ResNet, "blocks.1")
    assert str(loaded) == str(block)
    assert_close(loaded.example_inputs, (taken,))
    assert_close(lowering.compile(loaded)(relu__2=taken), given)


def test_explain(block):
    found = json.loads(block.explain("json"))
    assert found["inputs"] == {"relu__2": "float32[2, 32, 10, 8]"}
    assert all(op["module"].startswith("blocks.1") and op["kernels"] for op in found["ops"])
    assert len(found["ops"]) == 10
    assert "conv2d_4" in block.explain("html")


def test_specialize_inline_and_portable():
    subprogram = lowering.extract(program_of(ResNet, dynamic=True), module="blocks.2")
    ((taken, given),) = observe(ResNet, "blocks.2")
    static = subprogram.specialize([taken]).inline()
    assert "?" not in str(static)
    assert_close(evaluate(static, [taken]), [given])
    assert static.portable("1.15.0")


def test_record_another_call():
    whole, example = program_of(ResNet, dynamic=True), image(1, 20, 23)
    subprogram = lowering.extract(whole, module="blocks.2", record={"image": example})
    assert_close(subprogram.example_inputs, observe(ResNet, "blocks.2", example)[0][:1])


def test_verify(block, tamper):
    assert lowering.verify(block).stages == {"compiled": "matches"}
    tamper("linalg", lambda text: text.replace("arith.maximumf", "arith.minimumf"))
    report = lowering.verify(block.inline())
    assert not report
    assert "output is off by" in repr(report)


def test_verify_needs_an_example(tmp_path):
    subprogram = lowering.extract(program_of(Transformer), module="layers.0")
    with pytest.raises(lowering.ArgumentError, match="record=True"):
        lowering.verify(subprogram)
    with pytest.raises(lowering.ArgumentError, match="record=True"):
        subprogram.save_test(tmp_path / "layer.mlir")
    assert lowering.verify(subprogram, (torch.randn(2, 9, 32),))


def test_verify_falls_back_on_the_interpreter():
    program = lowering.export(lambda x: x.sort().values, (torch.randn(5),))
    assert lowering.verify(program)
    with pytest.raises(lowering.UnsupportedError, match="nothing to compare"):
        lowering.verify(program, interpreter_seconds=0)


@pytest.mark.one_in(2)
def test_lit_passes_a_test_and_fails_a_changed_one(block, tmp_path):
    block.save_test(tmp_path / "right.mlir")
    text = (tmp_path / "right.mlir").read_text()
    # A name in the model that reads as a command to lit must stay a name.
    (tmp_path / "right.mlir").write_text(text.replace('"blocks.1.relu"', '"RUN: false"'))
    (tmp_path / "wrong.mlir").write_text(text.replace("stablehlo.maximum", "stablehlo.minimum"))
    (tmp_path / "lit.cfg.py").write_text(
        "import os, lit.formats\n"
        "config.name, config.suffixes = 'subprograms', {'.mlir'}\n"
        "config.test_format = lit.formats.ShTest()\n"
        "config.environment.update(os.environ)\n"
    )
    tools = Path(sys.executable).parent
    environment = os.environ | {"PATH": f"{tools}{os.pathsep}{os.environ['PATH']}"}
    done = subprocess.run(
        [tools / "lit", "-v", "-j1", tmp_path], env=environment, capture_output=True, text=True
    )
    assert "PASS: subprograms :: right.mlir" in done.stdout
    assert "FAIL: subprograms :: wrong.mlir" in done.stdout
    assert "compiled: differs from the expected results" in done.stdout


@pytest.mark.parametrize(
    ("edit", "words"),
    [
        (lambda text: text[:-99], "damaged"),
        (lambda text: text.replace("2x32x10x8", "2x32x10x9"), "damaged"),
        (lambda text: text.replace("<2x", "<3x"), "not that of the stored tensors"),
        (lambda text: text.replace('"version": 1,', '"version": 2,'), "format version 2"),
        (lambda text: text.partition("// lowering.manifest")[0], "not a test"),
    ],
)
def test_a_damaged_test(block, tmp_path, edit, words):
    block.save_test(path := tmp_path / "block.mlir")
    path.write_text(edit(path.read_text()))
    with pytest.raises(lowering.FormatError, match=words):
        lowering.verify(path)


def test_the_command(saved, tmp_path, capsys):
    def command(*words):
        status = main([*map(str, words), "-q"])
        return status, *capsys.readouterr()

    status, out, _ = command("extract", saved, "--inputs", "relu__4,relu__2", "--outputs", "add__1")
    assert status == 0
    assert out.count("stablehlo.convolution") == 1

    example = -image()
    safetensors.torch.save_file({"image": example}, inputs := tmp_path / "inputs.safetensors")
    subprogram, test = tmp_path / "subprogram", tmp_path / "subprogram.mlir"
    options = "--record-from", inputs, "-o", subprogram, "--test", test
    assert command("extract", saved, "--module", "blocks.2", *options)[:2] == (0, "")
    assert_close(
        load_program(subprogram).example_inputs, observe(ResNet, "blocks.2", example)[0][:1]
    )
    assert command("verify", subprogram)[:2] == (0, "compiled: matches the program's StableHLO\n")
    assert command("verify", test)[:2] == (0, "compiled: matches the expected results\n")

    status, _, err = command(
        "extract", subprogram, "--composite", "batch_norm", "--occurrence", "4"
    )
    assert status == 1
    assert "occurs 4 times" in err
