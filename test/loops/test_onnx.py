"""`to_onnx`, run by onnxruntime against eager."""

import sys

import onnx
import onnxruntime
import pytest
import torch
from loop_cases import CASES, inputs, prefixes, sample
from torch.testing import assert_close
from torch.utils._pytree import tree_leaves

import lowering


@pytest.mark.parametrize(
    "name", sample("prefixes", "two_columns", "column_and_row", "returns_its_operand")
)
def test_one_model_serves_every_count_and_length(name, tmp_path):
    case, path = CASES[name], tmp_path / "model.onnx"
    lowering.to_onnx(case.model, case.example, dynamic_shapes=case.dynamic_shapes).save(path)
    onnx.checker.check_model(path, full_check=True)
    assert "Loop" in onnx.printer.to_text(onnx.load(path))
    session = onnxruntime.InferenceSession(path)
    for n, x in case.runs:
        results = session.run(None, {"n": n.numpy(), "x": x.numpy()})
        assert_close(list(map(torch.from_numpy, results)), tree_leaves(case.model(n, x)))


def test_the_missing_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "onnxscript", None)
    with pytest.raises(lowering.ToolError, match=r"torch-lowering\[onnx\]"):
        lowering.to_onnx(prefixes, inputs(4, 10))
