"""The loop under `torch.export`, and what `lowering.export` makes of it."""

import subprocess
import sys

import loop_cases
import pytest
import torch
from loop_cases import CASES, inputs
from torch.export import Dim
from torch.testing import assert_close

import lowering
from lowering import loop_for


def export(case, **options):
    return torch.export.export(
        case.model, case.example, dynamic_shapes=case.dynamic_shapes, **options
    )


@pytest.mark.parametrize("strict", [False, True])
@pytest.mark.one_in(len(CASES))
@pytest.mark.parametrize("name", CASES)
def test_the_exported_program_runs(name, strict):
    case = CASES[name]
    module = export(case, strict=strict).module()
    for args in case.runs:
        assert_close(module(*args), case.model(*args))


@pytest.mark.one_in(2)
def test_one_node_survives_a_new_process(tmp_path):
    case = CASES["layers"]
    program = export(case)
    loops = program.graph.find_nodes(op="call_function", target=torch.ops.higher_order.loop_for)
    assert [node.name for node in loops] == ["loop_for"]
    torch.export.save(program, tmp_path / "model.pt2")
    torch.save([(args, case.model(*args)) for args in case.runs], tmp_path / "runs.pt")
    script = (
        "assert 'lowering.loops.op' not in sys.modules\n"
        "module = torch.export.load('model.pt2').module()\n"
        "for args, expected in torch.load('runs.pt'):\n"
        "    torch.testing.assert_close(module(*args), expected)\n"
    )
    command = [sys.executable, "-c", f"import sys, lowering, torch\n{script}"]
    subprocess.run(command, cwd=tmp_path, check=True)

    lowered = lowering.export(tmp_path / "model.pt2")
    inside = ["aten.layer_norm.default", "aten.softmax.int", "test.scale"]
    assert [composite.name for composite in lowered.composites] == ["lowering.loop_for", *inside]
    assert '"norm"(' in str(lowered)
    main, *bodies = str(lowered).split("func.func")[1:]
    assert "stablehlo.while" not in main
    assert ["@lowering.loop_for.impl(" in body for body in bodies if "while" in body] == [True]


def test_export_in_inference_mode():
    with torch.inference_mode():
        program = lowering.export(loop_cases.indexes_by_i, inputs(4, 10))
    assert [composite.name for composite in program.composites] == ["lowering.loop_for"]


def ranges_over_a_tensor(n, x):
    return torch.cat([x[: i + 1] for i in range(n)])


def counts_down(n, x):
    while n > 0:
        n, x = n - 1, x * 2
    return x


def visits_each_element(n, x):
    return torch.stack([x[:2] * value for value in x])


@pytest.mark.parametrize("function", [ranges_over_a_tensor, counts_down, visits_each_element])
def test_a_python_loop_is_pointed_to_loop_for(function):
    with pytest.raises(lowering.ExportError) as caught:
        lowering.export(function, inputs(4, 5), dynamic_shapes=(None, {0: Dim("length")}))
    assert "lowering.loop_for" in str(caught.value).splitlines()[0]


def test_a_body_may_not_write_outside():
    def function(n, x):
        return loop_for(n, lambda i: x[:2].add_(1), ())

    with pytest.raises(lowering.ArgumentError, match="writes to i or to a tensor from outside"):
        lowering.export(function, inputs(4, 5))


def test_max_sizes_cannot_bound_a_second_dimension():
    def function(n, x):
        return loop_for(n, lambda i: loop_cases.masks(n, x)[None], (), max_sizes=4)

    with pytest.raises(lowering.UnsupportedError, match="dimension 1 depends on an iteration's"):
        lowering.export(function, inputs(4, 5))
