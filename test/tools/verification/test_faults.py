"""Faults planted in the compiler, which `verify` must find and place."""

import inspect
import re

import pytest
import torch
from torch import nn
from torch._higher_order_ops import while_loop
from torch.export import Dim

import lowering
from lowering.importer.rules import RULES

TANH = "aten.tanh.default"
X = torch.linspace(-2, 2, 15).reshape(3, 5)


class Head(nn.Module):
    def forward(self, x):
        return x.tanh()


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.head, self.last = nn.Linear(5, 7), Head(), nn.Linear(7, 2)
        self.eval()

    def forward(self, x):
        return self.last(self.head(self.first(x).relu() + 1)).softmax(-1)


def line_of(function, text):
    lines, first = inspect.getsourcelines(function)
    return first + next(number for number, line in enumerate(lines) if text in line)


def test_a_fault_in_a_rule(wrong_rule):
    report = lowering.verify(Model(), (X,), preserve=[*lowering.DEFAULT_PRESERVE, "head"])
    found, line = report.mismatch, line_of(Head, "tanh")
    assert not report and report.stages == {"stablehlo": "differs", "compiled": "differs"}
    assert (found.stage, found.op, found.module) == ("stablehlo", TANH, "head")
    assert (found.file, found.line, found.kernels) == (__file__, line, ())
    assert found.error == pytest.approx(0.25, abs=1e-5)
    assert f"{TANH} at {__file__}:{line} in module 'head'" in str(report)
    assert "off by up to 0.25 in 21 of 21 elements" in str(report)


def test_a_fault_after_stablehlo(wrong_back_end):
    model = Model()
    report = lowering.verify(model, (X,))
    found, before = report.mismatch, model.first(X).relu() + 1
    assert not report and report.stages == {"stablehlo": "matches", "compiled": "differs"}
    assert (found.stage, found.op, found.line) == ("compiled", TANH, line_of(Head, "tanh"))
    assert found.error == pytest.approx((before.sin() - before.tanh()).abs().max().item(), 1e-4)
    kernels = [kernel.name for kernel in lowering.compile(model, (X,)).kernels]
    assert found.kernels == (kernels[0],) and f"in kernel {kernels[0]}" in str(report)


def test_a_fault_that_needs_fusion(tamper):
    def model(x):
        y = (x + 1).cos() * 3
        z = y.tanh()
        return (z - 2).abs()

    def spoil_if_fused(text):
        kernels = text.split("lowering.kernel")
        return "lowering.kernel".join(
            kernel.replace("math.tanh", "math.sin") if "math.cos" in kernel else kernel
            for kernel in kernels
        )

    tamper("kernels", spoil_if_fused)
    found = lowering.verify(model, (X,), interpreter_seconds=0).mismatch
    assert (found.op, found.line) == (TANH, line_of(model, "tanh"))


@pytest.mark.one_in(2)
def test_a_fault_at_another_size(monkeypatch):
    def without_the_tail(op, x):
        return (op.builder.iota(x.shape[0]) < 4).to(x.dtype) * right(op, x)

    right = RULES[TANH]
    monkeypatch.setitem(RULES, TANH, without_the_tail)
    report = lowering.verify(
        lambda x: x.tanh(), (X[0, :3],), dynamic_shapes=({0: Dim("n")},), more_calls=[(X[0],)]
    )
    assert report.mismatch.op == TANH
    assert "on call 2" in str(report) and "in 1 of 5 elements: at [4] it is" in str(report)


def branches(x, n):
    return torch.cond(n > 5, lambda x: x.cos(), lambda x: (x * 2).tanh() + 1, (x,))


def repeats(x, n):
    return while_loop(lambda i, x: i < n, lambda i, x: (i + 1, x.tanh() * 2), (n * 0, x))[1]


def collects(x, n):
    return lowering.loop_for(n, lambda i, x: x[: i.item() + 1].tanh() * 2, (x,))


@pytest.mark.one_in(2)
@pytest.mark.parametrize(
    ("model", "fault", "stage"),
    [
        (branches, "wrong_rule", "stablehlo"),
        (repeats, "wrong_back_end", "compiled"),
        (collects, "wrong_back_end", "compiled"),
    ],
)
def test_a_fault_inside_control_flow(model, fault, stage, request):
    request.getfixturevalue(fault)
    report = lowering.verify(model, (X, torch.tensor(3)))
    found = report.mismatch
    assert (found.stage, found.op, found.line) == (stage, TANH, line_of(model, "tanh")), report
    assert "inside " in str(report) and bool(found.kernels) == (stage == "compiled")


class Accumulator(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("total", torch.ones(5))
        self.eval()

    def forward(self, x):
        self.total += x[0].tanh()
        x[1].tanh_()
        return x[2] * 2


def test_a_fault_that_only_writes_show(wrong_rule):
    report = lowering.verify(Accumulator(), (X,))
    assert report.mismatch.line == line_of(Accumulator, "total +=")
    assert {*re.findall(r"  (\S+ ?\S*) is off", str(report))} == {
        "argument 'x'",
        "buffer 'total'",
        "its result",
    }


def test_a_fault_beside_uninitialised_elements(wrong_rule):
    def model(x):
        y = torch.empty_like(x)
        y[0] = x[0].tanh()
        return y

    report = lowering.verify(model, (X,))
    assert report.mismatch.op == TANH and "in 5 of 15 elements" in str(report)


def test_a_check_that_fails_only_when_compiled(monkeypatch):
    def strict(op, x):
        op.check(x > 0, "a planted check")
        return x

    monkeypatch.setitem(RULES, TANH, strict)
    report = lowering.verify(torch.tanh, (X,))
    assert not report and "fails where eager does not" in str(report)


def test_a_wrong_body_for_a_custom_op():
    @torch.library.custom_op("verify_test::triple", mutates_args=())
    def triple(x: torch.Tensor) -> torch.Tensor:
        return x * 3

    triple.register_fake(torch.empty_like)
    wrong = lowering.Preserve("verify_test.triple", body=lambda x: x * 2)
    found = lowering.verify(lambda x: triple(x + 1).cos(), (X,), preserve=[wrong]).mismatch
    assert (found.op, found.error) == ("verify_test.triple.default", 3)


def test_a_model_that_export_captures_wrongly():
    report = lowering.verify(lambda x: x + torch.compiler.is_exporting(), (X,))
    assert (report.mismatch.op, report.mismatch.error) == ("", pytest.approx(1))
    assert "differently under export" in str(report)


@pytest.mark.one_in(2)
def test_a_fault_in_the_graph_of_another_size(wrong_rule):
    def model(x, n):
        return (x + n).tanh() if x.shape[0] == 1 else x * n

    shapes, calls = ({0: Dim("rows")}, Dim.DYNAMIC), [(X[:1], 2)]
    report = lowering.verify(model, (X, 3), dynamic_shapes=shapes, more_calls=calls)
    assert "on call 2" in str(report) and report.mismatch.op == TANH
