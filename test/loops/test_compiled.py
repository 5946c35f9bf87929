"""One native library for every count and length, against eager."""

import loop_cases
import pytest
import torch
from loop_cases import CASES, example, inputs
from torch.export import Dim
from torch.testing import assert_close

import lowering
from lowering import loop_for


def build(model):
    return lowering.compile(model, inputs(4, 10), dynamic_shapes=(None, {0: Dim.DYNAMIC}))


@pytest.mark.one_in(len(CASES) // 3)
@pytest.mark.parametrize("name", CASES)
def test_case(name):
    case = CASES[name]
    fast = build(case.model)
    for args in [*case.runs, inputs(2, 1)]:
        assert_close(fast(*args), case.model(*args))


def test_failures_leave_the_model_working():
    def function(n, x):
        growing = loop_for(n, lambda i: x[: i + 1], (), max_sizes=12)
        return growing, loop_for(n, lambda i: x[x >= i // 3][None], ())

    fast = build(function)
    for args, message in [
        (inputs(-1, 5), "trip count n_iter is negative"),
        (inputs(4, 5), "disagree on dimension 1 of output 0"),
        (inputs(5, 5), "dimension 0 of output 0 exceeds 12"),
    ]:
        with pytest.raises(lowering.CheckError, match=rf"loop_for at {__file__}:\d+: .*{message}"):
            fast(*args)
        assert_close(fast(*inputs(3, 5)), function(*inputs(3, 5)))


def test_a_count_that_no_buffer_can_hold():
    fast = build(loop_cases.counted_by_item)
    with pytest.raises(MemoryError, match="loop_for"):
        fast(*inputs(2**62, 4))


@pytest.mark.cpu_only
def test_a_saved_loop_runs_a_million_iterations(tmp_path):
    """Copying any of these results in each iteration would move terabytes."""

    def function(n, x):
        growing, even, flat = loop_for(n, lambda i: (x[: i + 1], x, x[None, : i * 0 + 2]), ())
        return growing, even, flat, loop_for(n, lambda i: x[: i + 1], (), max_sizes=3_000_000)

    build(function).save(tmp_path / "loop")
    n, x = inputs(1_000_000, 3)
    prefixes = torch.cat([x[:1], x[:2], x.repeat(n - 2)])
    expected = prefixes, x.repeat(n), x[:2].expand(n, 2), prefixes
    assert_close(lowering.load(tmp_path / "loop")(n, x), expected)


@pytest.mark.one_in(2)
@pytest.mark.parametrize("name", ["packed_attention", "mixture_of_experts"])
def test_the_examples_match_eager(name, capsys):
    example(name).main()
    assert capsys.readouterr().out.count("as in eager") == 3


def test_packed_attention_is_attention_with_a_block_mask():
    module, lengths = example("packed_attention"), [0, 3, 0, 1, 4, 0]
    model, (tokens, ends) = module.PackedAttention(), module.batch(lengths)
    segments = torch.repeat_interleave(torch.tensor(lengths))
    heads = model.project(tokens).unflatten(1, (3, model.heads, -1)).permute(1, 2, 0, 3)
    attended = torch.nn.functional.scaled_dot_product_attention(
        *heads, attn_mask=segments[:, None] == segments
    )
    assert_close(model(tokens, ends), model.merge(attended.transpose(0, 1).flatten(1)))


def test_routing_is_a_weighted_sum_over_all_experts():
    model, tokens = example("mixture_of_experts").MixtureOfExperts(), torch.randn(3, 32)
    scores, chosen = model.router(tokens).topk(model.choices)
    gates = torch.zeros(3, len(model.up)).scatter(1, chosen, scores.softmax(1))
    answers = torch.nn.functional.gelu(tokens @ model.up) @ model.down
    assert_close(model(tokens), torch.einsum("te,etw->tw", gates, answers))
