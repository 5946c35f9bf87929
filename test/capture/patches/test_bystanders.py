import contextlib
import math
import queue
import random

import torch
from meanwhile import during_export, elsewhere
from needed import assert_needed
from torch._higher_order_ops.utils import setup_compilation_env
from torch.compiler import is_compiling, is_exporting
from torch.fx import _symbolic_trace
from torch.fx.experimental.proxy_tensor import get_proxy_mode

import lowering
from lowering.capture.patches import bystanders
from lowering.capture.tracing.trace import trace

X = torch.ones(2)


def test_own_module_calls_is_needed():
    """Where a model holds one layer twice, fx hands out stand-ins for modules."""
    layer, other = torch.nn.ReLU(), torch.nn.MultiheadAttention(2, 1)

    def check():
        assert during_export(lambda: other.out_proj, [layer, layer]) is other.out_proj

    assert_needed(bystanders.own_module_calls, check)


def test_own_modes_is_needed():
    def check():
        assert during_export(get_proxy_mode) is None

    assert_needed(bystanders.own_modes, check)


def test_own_flags_is_needed():
    questions = is_compiling, is_exporting, _symbolic_trace.is_fx_symbolic_tracing

    def check():
        assert all(answer is False for answer in during_export(lambda: [q() for q in questions]))

    assert_needed(bystanders.own_flags, check)


def test_the_traced_model_knows_that_it_is():
    fast = lowering.compile(lambda x: x + is_compiling() + is_exporting(), (X,))
    assert fast(X).tolist() == [3, 3]


def test_flag_not_put_back_is_needed(monkeypatch):
    monkeypatch.setattr(_symbolic_trace, "_is_fx_tracing_flag", False)

    def check():
        with contextlib.ExitStack() as branch:
            during_export(lambda: branch.enter_context(setup_compilation_env()))
            elsewhere(branch.close)
        assert not _symbolic_trace.is_fx_symbolic_tracing()

    assert_needed(bystanders.flag_not_put_back, check)


def test_own_builtins_is_needed():
    def check():
        power, largest = during_export(lambda: (math.pow(2, 3), max(torch.arange(3))))
        assert (repr(power), largest) == ("8.0", 2)

    assert_needed(bystanders.own_builtins, check)


def test_builtins_in_the_traced_model():
    def model(x):
        square, nan = math.pow(x.shape[0], 2), x[0] / x[0]
        ones = x.new_ones(2, dtype=torch.int64)
        return max(x[1], nan), min(nan, x[1]), max(x[:2]), ones * math.pow(2, 3), ones * square

    shapes, x = ({0: torch.export.Dim("n", min=3)},), torch.arange(3.0)
    fast = lowering.compile(model, (torch.ones(4),), dynamic_shapes=shapes)
    torch.testing.assert_close(fast(x), model(x), equal_nan=True)


def test_generators_not_rewound_is_needed():
    drawn = queue.SimpleQueue()

    def draw():
        drawn.put((torch.rand(()).item(), random.random()))

    @torch.compiler.assume_constant_result
    def draw_elsewhere():
        return elsewhere(draw)

    def branch(x):
        draw_elsewhere()
        return x + 1

    def check():
        torch.compiler.reset()
        trace(lambda x: torch.cond(x.sum() > 0, branch, torch.neg, (x,)), (X,), None, None)
        draw()
        numbers = [number for _ in range(drawn.qsize()) for number in drawn.get()]
        assert len(set(numbers)) == len(numbers) > 2

    assert_needed(bystanders.generators_not_rewound, check)


def test_without_dynamo_is_needed():
    graphs = []
    compiled = torch.compile(lambda x: x + 1, backend=lambda graph, _: graphs.append(1) or graph)

    def check():
        torch.compiler.reset()
        graphs.clear()
        with bystanders.without_dynamo():
            compiled(X)
            assert elsewhere(lambda: torch._dynamo.eval_frame._stance.stance) == "default"
        assert not graphs

    assert_needed(bystanders.without_dynamo, check)
