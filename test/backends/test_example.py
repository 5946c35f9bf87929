"""examples/acme, installed as a package of its own."""

import importlib
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from torch import nn
from torch.export import Dim
from torch.testing import assert_close

import lowering
from lowering.cli import main

EXAMPLE = Path(__file__).parents[2] / "examples/acme"


@pytest.fixture(scope="module")
def acme(tmp_path_factory):
    site = tmp_path_factory.mktemp("site")
    options = ["--quiet", "--no-index", "--no-deps", "--no-build-isolation", "--target", site]
    subprocess.run([sys.executable, "-m", "pip", "install", *options, EXAMPLE], check=True)
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(site)
        yield importlib.import_module("acme")


# One test, so that the package is built by one worker.
@pytest.mark.one_in(2)
def test_the_example(acme, tmp_path, capsys):
    check_the_simulator(acme)
    check_the_kernels(acme, tmp_path)
    check_the_pass(acme, tmp_path)
    for target, name in [("acme", "aten.softmax.int"), ("acme-cpu", "acme.isqrt.default")]:
        assert main(["check-backend", target]) == 0, capsys.readouterr().out
        assert f"{name}: " in capsys.readouterr().out


def check_the_simulator(acme):
    linear = nn.Linear(6, 6)

    def model(x):
        return acme.gate(linear(x), x, 2.0).softmax(-1)

    x = torch.randn(4, 6)
    assert_close(lowering.compile(model, (x,), target="acme")(x), model(x))
    with pytest.raises(lowering.UnsupportedError, match=r"test_example\.py.*the chip has no"):
        lowering.compile(lambda x: x.softmax(0), (x,), target="acme")


def check_the_kernels(acme, tmp_path):
    def model(x, counts):
        return acme.gate(x + 1, x, 0.5).sum(1), acme.isqrt(counts * 2)

    x, counts = torch.randn(5, 300), torch.arange(7).int()
    shapes = {0: Dim.DYNAMIC}, None
    fast = lowering.compile(model, (x, counts), dynamic_shapes=shapes, target="acme-cpu")
    fast.save(tmp_path / "artifact")
    loaded = lowering.load(tmp_path / "artifact")
    assert_close(loaded(x[:3], counts), model(x[:3], counts))
    with pytest.raises(lowering.CheckError, match=r"test_example\.py:\d+: the kernel acme_isqrt"):
        loaded(x, -counts)


def check_the_pass(acme, tmp_path):
    def model(x):
        return acme.clip(acme.clip(acme.clip(x, 1.0), 1.0), 0.5)

    x = torch.randn(9)
    lowering.export(model, (x,)).save(program := tmp_path / "program")
    for target in ("cpu", "acme-cpu"):
        words = ["compile", program, "--target", target, "--to", "linalg", "-o", tmp_path / target]
        assert main(list(map(str, words))) == 0
    command = [
        Path(sys.executable).with_name("lowering-opt"),
        tmp_path / "cpu",
        f"--load-pass-plugin={Path(acme.__file__).with_name('libacme_passes.so')}",
        "--pass-pipeline=builtin.module(acme-fold-clips)",
    ]
    by_hand = subprocess.run(command, check=True, capture_output=True, text=True).stdout
    texts = [(tmp_path / "cpu").read_text(), (tmp_path / "acme-cpu").read_text(), by_hand]
    assert [text.count("lowering.composite") for text in texts] == [3, 2, 2]
    assert_close(lowering.compile(program, target="acme-cpu")(x), model(x))
