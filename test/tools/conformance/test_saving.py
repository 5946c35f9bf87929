"""A failing case becomes a lit test, which fails until the kernel is fixed."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from planted import Chip

import lowering
from lowering.support import users_code
from lowering.tools.conformance.checker import replay

# In bfloat16, `verify`'s tolerance would not tell these small results from zeros.
CHIP = """
import os
import lowering

class Chip(lowering.Backend):
    claims = [lowering.Claim("aten.softmax.int")]

    def compile(self, program):
        factor = 1 if os.environ.get("CHIP_IS_FIXED") else 1.15
        return lambda x: x.softmax(1).where(x.softmax(1) > 0.01, x.softmax(1) * factor)
"""
CASE = "softmax.int: long rows, bfloat16"


@pytest.fixture
def chip(tmp_path):
    (file := tmp_path / "the 100%s chip's" / "saved_chip.py").parent.mkdir()
    file.write_text(CHIP)
    return f"{file}:Chip"


@pytest.mark.one_in(4)
@pytest.mark.parametrize("is_fixed", [False, True])
def test_it_runs_under_lit(chip, tmp_path, is_fixed):
    (test,) = lowering.check_backend(chip, only=[CASE]).save(tmp_path / "a suite")
    assert test.name == "aten.softmax.int-long-rows-bfloat16.mlir"
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    environment = os.environ | {"PATH": path, "CHIP_IS_FIXED": "yes" * is_fixed}
    command = [shutil.which("lit", path=path), "-v", test.parent]
    done = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert done.returncode == (0 if is_fixed else 1), done.stdout
    assert ("Passed: 1" if is_fixed else "differs from its body") in done.stdout


def test_a_back_end_is_named_by_its_class(chip, tmp_path):
    (tmp_path / "lit.cfg.py").touch()
    (test,) = lowering.check_backend(users_code.look_up(chip)(), only=[CASE]).save(tmp_path / "in")
    assert "saved_chip.py:Chip' --replay" in test.read_text().splitlines()[0]
    assert list(test.parent.iterdir()) == [test]
    assert not replay(chip, test)
    assert "is untried" in str(replay(lowering.Backend(), test))


def test_an_exact_case_stays_exact(tmp_path):
    def rounds_up(_, input, scale, zero_point, **settings):
        return ((input / scale + 0.5).floor() + zero_point).to(torch.int8)

    chip = Chip("quantized_decomposed.quantize_per_tensor.default", rounds_up)
    report = lowering.check_backend(chip, only=["ties, float32"])
    with pytest.raises(lowering.ArgumentError, match="pass a name for it"):
        report.save(tmp_path)
    (test,) = report.save(tmp_path, target="acme")
    assert test.read_text().startswith(
        "// RUN: lowering check-backend --quiet acme --tolerance 0.0"
    )
    assert not replay(chip, test, tolerance=0.0)
    assert replay("cpu", test, tolerance=0.0)


@pytest.mark.one_in(2)
@pytest.mark.parametrize(
    ("name", "case"),
    [
        ("lowering.loop_for", "two outputs, float32"),
        ("aten.layer_norm.default", "dynamic sizes, float32"),
    ],
)
def test_a_case_that_does_not_compile(name, case, tmp_path):
    chip = lowering.Backend()
    chip.claims, chip.takes_dynamic_shapes = [lowering.Claim(name)], True
    (test,) = lowering.check_backend(chip, only=[case]).save(tmp_path, target="acme")
    assert "does not run programs" in str(replay(chip, test))
    assert replay("cpu", test)
