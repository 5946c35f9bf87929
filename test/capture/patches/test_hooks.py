import queue

import pytest
import torch
from needed import assert_needed

import lowering
from lowering.capture.patches import hooks
from lowering.capture.tracing import extent
from lowering.integrations.dynamo import packing


def test_function_calls_is_needed():
    def check():
        assert not lowering.export(lambda x: x.data * 2, (torch.ones(2),)).weights

    assert_needed(hooks.function_calls, check)


def test_methods_in_bodies_is_needed():
    def model(x):
        return torch.cond(x.sum() > 0, lambda: x + x.stride(0), lambda: x * 2)

    def check():
        assert lowering.export(model, (torch.ones(2),)).signature.layouts

    assert_needed(hooks.methods_in_bodies, check)


@pytest.mark.filterwarnings("ignore:preserve")
def test_module_calls_is_needed():
    """The graph's own record of a call does not tell its arguments."""

    class Scale(torch.nn.Module):
        def forward(self, x, factor):
            return x * factor

    def check():
        program = lowering.export(lambda x: Scale()(x, 3), (torch.ones(2),), preserve=[Scale])
        assert "factor = 3" in str(program)

    assert_needed(hooks.module_calls, check)


def test_graph_calls_is_needed():
    graph = torch.fx.symbolic_trace(torch.nn.ReLU())
    graph.register_forward_hook(lambda module, args, result: result + 1)

    def check():
        assert lowering.compile(graph, (torch.ones(2),))(torch.ones(2)).tolist() == [2, 2]

    assert_needed(hooks.graph_calls, check)


def test_new_nodes_is_needed(monkeypatch):
    monkeypatch.setattr(extent, "MOST_NODES", 10)

    def check():
        turns = queue.SimpleQueue()
        with pytest.raises(lowering.UnsupportedError, match="more than 10 ops"):
            lowering.export(lambda x: [turns.put(i) or x + i for i in range(20)], (torch.ones(2),))
        assert turns.qsize() < 20

    assert_needed(hooks.new_nodes, check)


def export_a_gradient():
    step = lowering.with_gradients(lambda x: x.softmax(0)[0], ["x"])
    program = lowering.export(step, (torch.ones(2),))
    assert [x.name for x in program.composites] == ["aten.softmax.int", "aten.softmax.int.grad"]
    assert not program.weights


def test_above_autograd_is_needed():
    assert_needed(hooks.above_autograd, export_a_gradient)


def test_below_autograd_is_needed():
    assert_needed(hooks.below_autograd, export_a_gradient)


def test_plain_checkpoints_is_needed():
    def model(x):
        return torch.utils.checkpoint.checkpoint(torch.dropout, x, 0.5, True, use_reentrant=False)

    def check():
        step, ones = lowering.with_gradients(model, ["x"]), torch.ones(64)
        seed = {"grad_output": ones}
        y, gradients = lowering.compile(lowering.export(step, (ones,), seed))(ones, **seed)
        assert torch.equal(gradients["x"], y)

    assert_needed(hooks.plain_checkpoints, check)


def test_reseeding_is_needed():
    def model(x):
        torch.manual_seed(1)
        return x + torch.rand(2)

    def check():
        try:
            lowering.export(model, (torch.ones(2),))
        except lowering.UnsupportedError as error:
            assert f"sets PyTorch's generator at {__file__}" in str(error)
        else:
            raise AssertionError("the model was exported")

    assert_needed(hooks.reseeding, check)


def test_static_inputs_is_needed(monkeypatch):
    """A result that the loss goes on from splits the graph."""
    frozen, packed = torch.nn.Linear(8, 8).requires_grad_(False), []
    find = packing.worth_packing
    monkeypatch.setattr(packing, "worth_packing", lambda *x: packed.append(find(*x)) or packed[-1])

    def model(x):
        logits = frozen(x)
        return logits, logits.sum()

    def check():
        packed.clear()
        torch.compiler.reset()
        torch.compile(model, backend="lowering")(torch.ones(6, 8, requires_grad=True))[1].backward()
        assert sum(map(len, packed)) == 2

    assert_needed(hooks.static_inputs, check)
