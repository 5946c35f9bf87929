"""What a release saved still opens, and computes what eager does."""

import json
import re
from pathlib import Path

import pytest
import safetensors.torch
import torch
from execution.test_from_c import assert_refused, build, run
from execution.test_numpy import arrays, call_in_child
from interpreter import evaluate
from released.model import Model, arguments
from torch.testing import assert_close
from torch.utils._pytree import tree_leaves
from torch_mlir import ir

import lowering
from lowering.cli import main
from lowering.execution.artifact import read_artifact
from lowering.machine.target import why_not_runnable
from lowering.stablehlo.bindings import new_context, stablehlo

SAVED = Path(__file__).parent / "Inputs/0.1.0"
CHECK = r"aten.embedding.default at model.py:24 in module 'table': index out of bounds"


@pytest.fixture(scope="module")
def target():
    return read_artifact(SAVED / "artifact").manifest.target


@pytest.fixture
def as_saved(target):
    """The model after the call that the artifact had made."""
    if obstacle := why_not_runnable(target):
        pytest.skip(obstacle)
    model = Model()
    model(*arguments(4))
    return model


def assert_acts_as(fast, model):
    for length in (6, 4, 64):
        ours, theirs = arguments(length), arguments(length)
        assert_close(fast(*ours), model(*theirs), rtol=1e-4, atol=1e-4)
        assert_close(ours, theirs)
        assert_close(fast.state["total"], model.total, rtol=1e-4, atol=1e-4)
    ids, seen, grid = arguments(6)
    with pytest.raises(lowering.CheckError, match=CHECK):
        fast(ids + 9, seen, grid)
    for wrong, words in [
        (arguments(5), "expected sizes with"),
        (arguments(66), "4 to 64"),
        ((ids, seen, grid.contiguous()), "memory order"),
        ((ids, grid[:3, 0], grid), "memory"),
    ]:
        with pytest.raises(lowering.ArgumentError, match=words):
            fast(*wrong)
    with pytest.raises(lowering.ArgumentError, match="expected 2"):
        fast(ids, seen, grid, scale=3)


def test_the_artifact(as_saved, tmp_path):
    fast = lowering.load(SAVED / "artifact")
    fast.save(tmp_path / "again")
    assert_acts_as(lowering.load(tmp_path / "again"), as_saved)
    fast.state.reset()
    assert_acts_as(fast, Model())
    model = Model()
    model.linear.weight.neg_()
    fast.update_weights(model.state_dict())
    assert_acts_as(fast, model)


def test_the_artifact_with_numpy_alone(as_saved):
    theirs = arguments(6)
    ids, seen, grid = arrays(theirs)
    actual = call_in_child(SAVED / "artifact", (ids, seen, grid))
    assert_close(actual, arrays((as_saved(*theirs), theirs)), rtol=1e-4, atol=1e-4)
    fast = lowering.load(SAVED / "artifact", framework="numpy")
    for wrong, words in [((seen, grid.copy()), "memory order"), ((grid[:3, 0], grid), "share")]:
        with pytest.raises(lowering.ArgumentError, match=words):
            fast(ids, *wrong)


def test_the_artifacts_header(as_saved, tmp_path):
    (folder := tmp_path / "artifact").symlink_to(SAVED / "artifact")
    program = [build(folder, tmp_path / "program")]
    ids, seen, grid = arguments(6)
    process = run(program, folder, ids, seen, grid)
    assert process.returncode == 0, process.stderr
    expected = [*tree_leaves(as_saved(ids, seen, grid)), seen]
    parts = torch.frombuffer(bytearray(process.stdout), dtype=torch.uint8)
    for part, x in zip(parts.split([x.nbytes for x in expected]), expected, strict=True):
        assert_close(part.clone().view(x.dtype).view(x.shape), x, rtol=1e-4, atol=1e-4)
    assert_refused(run(program, folder, ids + 9, seen, grid), CHECK)
    assert_refused(run(program, folder, ids[:5], seen, grid), "ids.shape[0]")


def test_the_program(tmp_path):
    program = lowering.export(SAVED / "program")
    assert {"released.gate", "aten.gelu.default"} <= {x.name for x in program.composites}
    assert "model.py:25" in program.explain()
    assert_close(program.example_inputs, arguments(6))
    program.save(tmp_path / "again")
    assert_acts_as(lowering.compile(tmp_path / "again"), Model())
    static = lowering.compile(program.specialize(arguments(8)).inline())
    assert_close(static(*arguments(8)), Model()(*arguments(8)), rtol=1e-4, atol=1e-4)


def test_the_portable_folder():
    folder, model, inputs = SAVED / "portable", Model(), arguments(6)
    signature = json.loads((folder / "signature.json").read_text())
    stored = safetensors.torch.load_file(folder / "model.safetensors")
    tensors = [*(stored[spec["name"]] for spec in signature["weights"]), *inputs]
    with new_context() as context, ir.Location.unknown():
        code = (folder / "model.mlirbc").read_bytes()
        *results, length = evaluate(stablehlo.deserialize_portable_artifact(context, code), tensors)
    (padded,) = signature["lengths"]
    results[padded["result"]] = results[padded["result"]].narrow(padded["dim"], 0, length)
    expected = [*tree_leaves(model(*inputs)), inputs[1], model.total]
    assert_close(results, expected, rtol=1e-4, atol=1e-4)


def test_the_schedules(target):
    schedules = lowering.Schedules.load(SAVED / "schedules.json")
    fast = lowering.compile(SAVED / "program", target=target, schedules=schedules)
    (product,) = (kernel for kernel in fast.kernels if kernel.name.startswith("matmul"))
    assert (product.schedule["rows"], product.schedule["unroll"]) == (3, 2)
    assert schedules[product].items() <= product.schedule.items()


def test_the_saved_test():
    assert main(["verify", "--quiet", str(SAVED / "test.mlir")]) == 0


def test_no_file_names_a_folder():
    files = [file for file in SAVED.rglob("*") if file.is_file()]
    path = re.compile(rb"/[\w.-]+/[\w./-]*\.(?:py|c|cpp|o|so|mlir)\b|/(?:home|tmp|usr)/")
    assert len(files) == 14
    assert [file.name for file in files if path.search(file.read_bytes())] == []
