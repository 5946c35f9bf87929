import json

import safetensors.torch
import torch
from torch import nn

import lowering
from lowering.cli import main
from lowering.execution import profiling


def events_of(fast, *inputs):
    return profiling.record(fast.runnable_main(), fast.artifact.manifest, inputs)[1].events


def test_costs_follow_the_sizes_of_the_call():
    model = nn.Sequential(
        nn.Linear(16, 32, bias=False), nn.Linear(32, 32), nn.Linear(32, 32)
    ).eval()
    fast = lowering.compile(
        model, (torch.randn(4, 16),), dynamic_shapes=({0: torch.export.Dim("n")},)
    )
    first, second, third = events_of(fast, torch.randn(50, 16))
    assert (first.flops, first.bytes) == (2 * 50 * 16 * 32, 4 * (50 * 16 + 16 * 32 + 50 * 32))
    assert second.flops == 2 * 50 * 32 * 32 + 50 * 32
    assert second.site.kernel == third.site.kernel
    assert [event.site.module for event in (first, second, third)] == ["0", "1", "2"]
    assert first.start <= first.end <= second.start


def test_convolution_attention_and_a_lookup():
    def only(prefix, model, *inputs):
        events = events_of(lowering.compile(model, inputs), *inputs)
        (event,) = (event for event in events if event.site.kernel.startswith(prefix))
        return event

    conv = only("conv", nn.Conv2d(8, 32, 3, bias=False).eval(), torch.randn(1, 8, 7, 7))
    assert conv.flops == 2 * (5 * 5 * 32) * (3 * 3 * 8)
    q, k, v = torch.randn(1, 2, 5, 8), torch.randn(1, 2, 7, 8), torch.randn(1, 2, 7, 12)
    attention = only("attention", nn.functional.scaled_dot_product_attention, q, k, v)
    assert attention.flops == 2 * 2 * 5 * 7 * (8 + 12)
    lookup = only("gather", nn.Embedding(1000, 8).eval(), torch.tensor([1, 2, 3]))
    assert lookup.bytes == 3 * 8 + 2 * 4 * 3 * 8


def test_each_turn_of_a_loop_is_a_call_and_each_piece_of_a_concatenation_is_not():
    def model(n, x):
        joined = torch.cat([x, x + 1, x + 2])
        return lowering.loop_for(n, lambda i, x: x[: i.item() + 1], (joined,))

    inputs = torch.tensor(6), torch.randn(3)
    kinds = [
        e.site.kernel.split("_")[0] for e in events_of(lowering.compile(model, inputs), *inputs)
    ]
    assert (kinds.count("concat"), kinds.count("append")) == (1, 6)


def test_the_command_profiles_an_artifact(tmp_path, capsys):
    model = nn.Sequential()
    model.add_module("hidden layer", nn.Linear(16, 32))
    lowering.compile(model.eval(), (torch.randn(4, 16),)).save(tmp_path / "artifact")
    safetensors.torch.save_file({"input": torch.randn(4, 16)}, tmp_path / "inputs")
    trace = tmp_path / "trace.json"
    options = ["--inputs", str(tmp_path / "inputs"), "--profile", "--trace", str(trace)]
    assert main(["run", str(tmp_path / "artifact"), *options]) == 0

    _, header, row, total = capsys.readouterr().out.splitlines()
    assert header.split() == ["ms", "share", "calls", "GFLOP/s", "GB/s", "kernel", "module"]
    assert "matmul_4x32" in row
    assert row.endswith("hidden layer")
    assert "100.0%" in total
    (event,) = json.loads(trace.read_text())["traceEvents"]
    assert (event["ph"], event["args"]["module"]) == ("X", "hidden layer")
    assert event["dur"] > 0
