import torch
from needed import assert_needed
from torch.nn.attention import flex_attention as flex

from lowering.capture import patches
from lowering.capture.patches import flex_attention
from lowering.capture.tracing.trace import as_module

X = torch.ones(1, 1, 2, 2)


def _attend(x):
    return flex.flex_attention(x, x, x, lambda score, b, h, i, j: score + i)


def _traced_ops(model):
    with patches.applied(patches.Stage.EXPORT):
        program = torch.export.export(as_module(model), (X,))
    return " ".join(str(node.target) for node in program.graph.nodes)


def _without(op, model=_attend):
    def check():
        assert op not in _traced_ops(model)

    return check


def test_spelt_out_is_needed():
    assert_needed(flex_attention.spelt_out, _without("flex_attention"))


def test_without_dynamo_is_needed():
    def check():
        in_dynamo = []

        def score_mod(score, *_):
            in_dynamo.append(torch.compiler.is_dynamo_compiling())
            return score

        _traced_ops(lambda x: flex.flex_attention(x, x, x, lambda s, b, h, i, j: score_mod(s)))
        assert in_dynamo == [False]

    assert_needed(flex_attention.without_dynamo, check)


def test_with_trainable_weights_is_needed():
    weight = torch.ones(2, requires_grad=True)
    assert_needed(
        flex_attention.with_trainable_weights, lambda: _traced_ops(lambda x: _attend(x * weight))
    )


def test_tables_on_demand_is_needed():
    def model(x):
        mask = flex.create_block_mask(flex.noop_mask, 1, 1, 2, 2, "cpu")
        return flex.flex_attention(x, x, x, block_mask=mask)

    assert_needed(flex_attention.tables_on_demand, _without("argsort", model))


def test_mods_without_vmap_is_needed():
    assert_needed(flex_attention.mods_without_vmap, _without("vmap"))


def test_scalar_as_last_index_is_needed():
    def model(x):
        return flex.flex_attention(x, x, x, lambda score, b, h, i, j: score + x[0, 0][j, 1])

    assert_needed(flex_attention.scalar_as_last_index, lambda: _traced_ops(model))
