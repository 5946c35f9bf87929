"""Control flow and sizes from data: compiled, rewritten and explained, against eager."""

import functools
import inspect
import json

import pytest
import torch
import torch.nn.functional as F
from flow_cases import CASES, Layers, eager
from interpreter import interpret, step_through
from op_cases import case, rand
from torch import cond, nn

import lowering


@functools.cache
def exported(name):
    found = CASES[name]
    return lowering.export(found.model, found.args, dynamic_shapes=found.dynamic_shapes)


def assert_matches(run, name):
    found = CASES[name]
    for args in (found.args, *found.other_args):
        torch.testing.assert_close(run(*args), eager(found.model, *args), equal_nan=True)


@pytest.mark.one_in(3)
@pytest.mark.parametrize("name", CASES)
def test_compiled_case_matches_eager(name):
    assert_matches(lowering.compile(exported(name)), name)


@pytest.mark.parametrize(
    "name", ["cond_dynamic", "cond_on_size", "while_fills_rows", "scan_recurrent"]
)
def test_specializing_control_flow_leaves_nothing_dynamic(name):
    found, program = CASES[name], exported(name)
    static = program.specialize(found.args)
    assert "?" not in str(static)
    assert static.portable("1.15.0")
    assert_matches(functools.partial(interpret, program.inline()), name)


def test_specializing_keeps_only_the_branch_that_the_size_takes():
    text = str(exported("cond_on_size").specialize([(2, 3)]))
    assert "stablehlo.cosine" in text
    assert "stablehlo.sine" not in text and "stablehlo.if" not in text


def test_specializing_leaves_a_size_from_data_dynamic():
    found = CASES["layers_after_mask"]
    static = exported("layers_after_mask").specialize(found.args)
    expected = found.model(*found.args)
    torch.testing.assert_close(step_through(static, *found.args), expected)
    torch.testing.assert_close(lowering.compile(static)(*found.args), expected)


def test_composites_stay_whole_inside_and_around_control_flow():
    def names(name):
        return [composite.name for composite in exported(name).composites]

    assert {"aten.layer_norm.default", "aten.gelu.default"} <= set(names("cond_weights"))
    assert "test.wave" in names("cond_dynamic")
    assert names("cond_in_composite") == ["test.either"] * 2
    assert "composite" not in str(exported("cond_in_composite").inline())


OFFSET = rand(4)


@torch.library.custom_op("flow::shift", mutates_args=())
def shift(x: torch.Tensor) -> torch.Tensor:
    return x + OFFSET


shift.register_fake(torch.empty_like)


def test_modules_ops_and_custom_ops_are_preserved_in_a_branch():
    def function(m, x):
        return cond(x.sum() > 0, lambda: m.norm(m.a(x)), lambda: shift(F.hardswish(x)))

    model, x = case(Layers(function)).model, rand(3, 4).abs()
    program = lowering.export(model, (x,), preserve=[nn.LayerNorm, "a", "aten.hardswish"])
    assert {composite.name for composite in program.composites} == {
        "module.LayerNorm",
        "module.Linear",
        "aten.hardswish.default",
        "flow.shift.default",
    }
    for given in (x, -x):
        torch.testing.assert_close(interpret(program, given), eager(model, given))


def test_a_saved_program_keeps_its_control_flow(tmp_path):
    found = CASES["while_fills_rows"]
    model = Layers(lambda _, x: found.model(x))
    saved = torch.export.export(model, found.args, dynamic_shapes=found.dynamic_shapes)
    torch.export.save(saved, tmp_path / "model.pt2")
    fast = lowering.compile(tmp_path / "model.pt2")
    for x in (rand(n, *found.args[0].shape[1:]) for n in (2, 6)):
        torch.testing.assert_close(fast(x), eager(found.model, x))


def noisy_branch(x):
    return cond(
        x.sum() > 0,
        lambda: x + torch.poisson(x),
        lambda: x.sin(),
    )


def test_a_refusal_in_a_branch_names_the_op_and_its_line():
    line = inspect.getsourcelines(noisy_branch)[1] + 3
    with pytest.raises(lowering.UnsupportedError, match=rf"1 op:\n.*poisson.*\.py:{line}: "):
        lowering.export(noisy_branch, (rand(3),))


def test_explain_lists_the_ops_of_each_branch_with_their_kernels():
    program = exported("cond_weights")
    ops = {op["node"]: op for op in json.loads(program.explain("json"))["ops"]}
    assert ops["cond"]["outcome"] == "lowered"
    assert ops["cond"]["stablehlo"]["if"] == 1
    assert "x" in ops["true_graph_0_linear"]["inputs"]
    assert ops["false_graph_0_gelu"]["composite"] == "aten.gelu.default"
    assert ops["false_graph_0_mul"]["stablehlo"]["multiply"] == 1
    assert ops["true_graph_0_layer_norm"]["kernels"] and ops["false_graph_0_mul"]["kernels"]
    assert "false_graph_0_gelu" in program.explain("html")
