"""What leaves the machine names the user's file and line, and none of their folders."""

import runpy
import sys

import pytest
import torch

import lowering
from lowering.cli import main
from lowering.support.local_paths import from_message, from_module

SOURCE = """\
import torch
def model(x, ids):
    rows = torch.nn.functional.gelu(x)[ids]
    return torch.cond(x.sum() > 0, lambda: rows[ids], lambda: -rows), x[x > 0]
"""
ARGS = torch.ones(3, 4), torch.tensor([0, 2, 1])
PRIVATE = "secret"


def assert_names_no_folder(folder):
    files = [file for file in folder.rglob("*") if file.is_file()]
    assert files
    words = [word.encode() for word in (PRIVATE, sys.prefix, lowering.__path__[0], "site-packages")]
    assert [file for file in files if any(word in file.read_bytes() for word in words)] == []


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    folder = tmp_path_factory.mktemp(PRIVATE) / f"run at 12:30 \\ é'%/{PRIVATE}"
    folder.mkdir(parents=True)
    (folder / "net.py").write_text(SOURCE)
    return folder / "net.py"


@pytest.fixture(scope="module")
def program(source):
    return lowering.export(runpy.run_path(str(source))["model"], ARGS)


def test_every_saved_form(program, source, tmp_path):
    fast = lowering.compile(program)
    fast.save(tmp_path / "artifact")
    program.save(tmp_path / "program")
    program.save_test(tmp_path / "test.mlir")
    program.portable("1.15.0", tmp_path / "portable")
    program.inline().portable("1.15.0", tmp_path / "embedded", embed_weights=True)
    program.for_target("litert").portable("1.15.0", tmp_path / "litert")
    (tmp_path / "text.mlir").write_text(str(program))
    assert_names_no_folder(tmp_path)
    assert b"net.py" in (tmp_path / "portable/model.mlirbc").read_bytes()
    for model, file in [
        (fast, source),
        (lowering.load(tmp_path / "artifact"), "net.py"),
        (lowering.compile(tmp_path / "program"), "net.py"),
    ]:
        with pytest.raises(lowering.CheckError) as error:
            model(ARGS[0], ARGS[1] + 3)
        assert f" at {file}:3: " in str(error.value)


def test_a_model_with_no_line_of_the_users(tmp_path):
    program = lowering.export(torch.nn.Embedding(3, 2), ARGS[1:])
    program.save(tmp_path / "program")
    lowering.compile(program, target="cuda-sim").save(tmp_path / "artifact")
    assert_names_no_folder(tmp_path)


def test_stablehlo_from_elsewhere(source, tmp_path):
    source.with_name("neg.mlir").write_text(f"""
        func.func @main(%x: tensor<2xf32>) -> tensor<2xf32> {{
          %0 = stablehlo.negate %x : tensor<2xf32> loc("/{PRIVATE}/theirs.py":3:1 to :9)
          return %0 : tensor<2xf32>
        }}""")
    for flags in (["-o", f"{tmp_path}/a"], ["--portable", "1.15.0", "-o", f"{tmp_path}/b"]):
        assert main(["export", str(source.with_name("neg.mlir")), *flags]) == 0
    assert_names_no_folder(tmp_path)


@pytest.mark.parametrize(
    ("message", "expected"),
    [
        ("op at /m.py:3: at most 1/2", "op at m.py:3: at most 1/2"),
        ("op at /a b/c:1 d/m.py:3 in module 'x/y': z", "op at m.py:3 in module 'x/y': z"),
        ("op at ../a/tool:3: ratio a/b:1", "op at tool:3: ratio a/b:1"),
        ("f at /a/m.py:1 calls g at /b/n.py:2", "f at m.py:1 calls g at n.py:2"),
        ("op at <stdin>:1: a/b", "op at <stdin>:1: a/b"),
    ],
)
def test_messages(message, expected):
    assert from_message(message) == expected


def test_the_users_own_strings_stay():
    text = '{a = "x\\\\", b = "see at /a/m.py:3"} loc("n/m"("%sm.py":3:0))'
    assert from_module(text % "/a/\\22b/") == text % ""


def test_a_c_kernel_with_an_assertion(source, tmp_path):
    (file := source.with_name("kernel.c")).write_text("""
        #include <assert.h>
        #include <lowering_kernel.h>
        LOWERING_KERNEL(idle, call) { assert(call->result_count == 1); return LOWERING_OK; }""")
    backend = lowering.CpuBackend(
        [lowering.CKernel("aten.gelu.default", source=file, symbol="idle")]
    )
    lowering.compile(torch.nn.functional.gelu, ARGS[:1], target=backend).save(tmp_path)
    assert b"kernel.c" in (tmp_path / "model.so").read_bytes()
    assert_names_no_folder(tmp_path)


def test_the_places_in_a_signature(tmp_path):
    def model(x):
        return x.view(-1, 2) if x.is_contiguous() and x.shape[0] > 2 else -x

    shapes = ({0: torch.export.Dim.AUTO},)
    lowering.export(model, (torch.ones(6),), dynamic_shapes=shapes).save(tmp_path)
    manifest = (tmp_path / "program.json").read_text()
    assert " at test_local_paths.py:" in manifest and __file__.rpartition("/")[0] not in manifest
