import sys

import pytest
import torch
from safetensors.torch import save_file

from lowering import cli

FACTORY = """
import torch

def make():
    return (lambda x, /: x.tanh() + 1), (torch.zeros(3),), ({0: torch.export.Dim("n")},)
"""


@pytest.fixture
def model(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    (tmp_path / "verified.py").write_text(FACTORY)
    return f"{tmp_path}/verified.py:make"


def test_agreement_exits_with_0(tmp_path, capsys):
    torch.export.save(torch.export.export(torch.nn.GELU(), (torch.randn(4),)), tmp_path / "m.pt2")
    assert cli.main(["verify", str(tmp_path / "m.pt2"), "-q"]) == 0
    assert capsys.readouterr().out == "stablehlo: matches eager\ncompiled: matches eager\n"


@pytest.mark.one_in(2)
def test_a_mismatch_exits_with_1_unless_it_is_tolerated(model, wrong_back_end, tmp_path, capsys):
    # The planted fault does not show on the example's zeros.
    save_file({"x": torch.ones(5)}, tmp_path / "ones")
    words = ["verify", model, "--inputs", str(tmp_path / "ones"), "--interpreter-seconds", "0"]
    assert cli.main(words) == 1
    out = capsys.readouterr().out
    assert "on call 2" in out and f"aten.tanh.default at {tmp_path}/verified.py:5" in out
    assert cli.main([*words, "--tolerance", "0.1"]) == 0
