"""`to_onnx`, run by onnxruntime against eager."""

import os
import sys

import loop_cases
import onnx
import onnxruntime
import pytest
import torch
from loop_cases import CASES, inputs, prefixes
from torch.testing import assert_close
from torch.utils._pytree import tree_leaves

import lowering


@pytest.mark.outside
@pytest.mark.one_in(len(CASES) // 2)
@pytest.mark.parametrize("name", CASES)
def test_one_model_serves_every_count_and_length(name, tmp_path):
    case, path = CASES[name], tmp_path / "model.onnx"
    lowering.to_onnx(case.model, case.example, dynamic_shapes=case.dynamic_shapes).save(path)
    onnx.checker.check_model(path, full_check=True)
    assert "Loop" in onnx.printer.to_text(onnx.load(path))
    assert os.path.dirname(loop_cases.__file__).encode() not in path.read_bytes()
    session = onnxruntime.InferenceSession(path)
    for n, x in case.runs:
        results = session.run(None, {"n": n.numpy(), "x": x.numpy()})
        assert_close(list(map(torch.from_numpy, results)), tree_leaves(case.model(n, x)))


def test_a_call_fails_where_eager_does():
    def model(n, x):
        return lowering.loop_for(n, lambda i: x * i, (), max_sizes=6)

    x = torch.ones(3)
    proto = lowering.to_onnx(model, (torch.tensor(1), x)).model_proto
    session = onnxruntime.InferenceSession(proto.SerializeToString())

    def run(n):
        return session.run(None, {"n": torch.tensor(n).numpy(), "x": x.numpy()})[0].tolist()

    assert (run(0), run(2)) == ([], [0, 0, 0, 1, 1, 1])
    for n in (-1, 3):
        with pytest.raises(Exception, match="out of data bounds"):
            run(n)


def test_the_missing_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "onnxscript", None)
    with pytest.raises(lowering.ToolError, match=r"torch-lowering\[onnx\]"):
        lowering.to_onnx(prefixes, inputs(4, 10))


def test_a_branch_on_a_size_is_refused():
    def model(x):
        return x + (1 if x.shape[0] == 1 else 2)

    with pytest.raises(lowering.UnsupportedError, match=r"\.py:\d+ .* where x.shape\[0\] == 1"):
        lowering.to_onnx(model, (torch.ones(3),), dynamic_shapes=({0: torch.export.Dim("n")},))


def test_inputs_come_in_the_order_of_the_parameters():
    keywords = {"b": torch.ones(1, 3), "a": torch.ones(1, 3)}
    with pytest.warns(UserWarning, match="keeps a size fixed if it is 0 or 1"):
        converted = lowering.to_onnx(lambda a, b: a - b, keywords, dynamic_shapes=True)
    assert [x.name for x in converted.model.graph.inputs] == ["a", "b"]
