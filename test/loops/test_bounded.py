"""Static buffers plus lengths, run by XLA and IREE against eager."""

import functools
import json

import flow_cases
import loop_cases
import pytest
import torch
import torch.nn.functional as F
from loop_cases import Function, example, inputs
from rewrites.consumers import on_iree, on_xla
from torch.export import Dim
from torch.testing import assert_close
from torch.utils._pytree import tree_leaves

import lowering
from lowering import loop_for

VERSION = "1.15.0"
BOTH = (on_xla, on_iree)
pytestmark = [pytest.mark.outside, pytest.mark.one_in(4)]


def check(program, model, runs, folder, consumers=BOTH):
    """Reads the results as the manual tells a consumer to."""
    artifact = program.portable(VERSION, folder, embed_weights=True)
    signature = json.loads((folder / "signature.json").read_text())
    count = len(signature["outputs"])
    for run in consumers:
        for args in runs:
            results = run(artifact, args)
            for size, length in zip(signature["lengths"], results[count:], strict=True):
                buffer = results[size["result"]]
                assert buffer.shape[size["dim"]] == size["buffer"]
                results[size["result"]] = buffer.narrow(size["dim"], 0, int(length))
            assert_close(results[:count], tree_leaves(model(*args)))
    return signature["lengths"]


@pytest.mark.parametrize("function", loop_cases.EXAMPLES)
def test_one_artifact_serves_every_count(function, tmp_path):
    model = Function(functools.partial(function, max_sizes=15))
    program = lowering.export(model, inputs(4, 10), dynamic_shapes=(None, {0: Dim.DYNAMIC}))
    runs = [inputs(4, 6), inputs(0, 6), inputs(5, 6)]
    lengths = check(program.specialize(runs[0]), model, runs, tmp_path, BOTH)
    assert lengths == [{"result": 0, "dim": 0, "buffer": 15}]


def test_the_composite_returns_buffers_and_lengths():
    model = Function(functools.partial(loop_cases.column_and_row, max_sizes=[16, 12]))
    text = str(lowering.export(model, inputs(4, 10)))
    assert "-> (tensor<16x1xf32>, tensor<1x12xf32>, tensor<i64>, tensor<i64>)" in text


def test_a_length_beyond_its_buffer_shows_an_overflow():
    model = Function(functools.partial(loop_cases.prefixes, max_sizes=9))
    buffer, length = on_xla(lowering.export(model, inputs(3, 10)).portable(VERSION), inputs(4, 10))
    assert (len(buffer), length) == (9, 10)


def test_packed_attention(tmp_path):
    module = example("packed_attention")
    model = module.PackedAttention(max_tokens=12).eval()
    runs = [module.batch([0, 7, 0, 5]), module.batch([3, 3, 5, 1])]
    check(lowering.export(model, runs[0]), model, runs, tmp_path)


def test_mixture_of_experts(tmp_path):
    model = example("mixture_of_experts").MixtureOfExperts(max_tokens=5).eval()
    runs = [(torch.randn(5, 32),)]
    assert check(lowering.export(model, runs[0]), model, runs, tmp_path) == []


def rearranges(n, x):
    def body(i):
        part = x[i : 2 * i]
        grid = part[:, None] * x[: i + 2]
        joined = torch.cat([part.flip(0), x[:2], F.pad(part, (1, 2), value=7.0), x[i::3]])
        return joined, grid.flatten(), torch.arange(i.item()), part.sort(descending=True).values

    return loop_for(n, body, (), max_sizes=80)


def reduces(n, x):
    def body(i):
        part = x[x > i]
        rows = part[:, None, None].expand(-1, 2, 5) * torch.arange(5.0)
        pooled = F.max_pool1d(F.conv1d(rows, torch.ones(1, 2, 2)), 2).flatten(1)
        quotients = 100 // part.long()
        totals = torch.stack([part.sum(), part.log().mean(), part @ part])
        return pooled, quotients, totals, part.cumsum(0)

    return loop_for(n, body, (), max_sizes=40)


def nests(n, x):
    def body(i):
        inner = loop_for(i, lambda j: x[:j], (), max_sizes=8)
        return torch.cond(i > 2, lambda: inner * 2, lambda: x + 1)

    return loop_for(n, body, (), max_sizes=40)


@pytest.mark.parametrize("function", [rearranges, reduces, nests])
def test_padding_reaches_no_result(function, tmp_path):
    runs = [(torch.tensor(4), torch.tensor([3.0, 0, 8, 1, 5, 2, 9]))]
    check(lowering.export(function, runs[0]), function, runs, tmp_path)


def test_chunks_of_one_shape_need_no_bound(tmp_path):
    case = loop_cases.CASES["counted_by_size"]
    program = lowering.export(case.model, case.example, dynamic_shapes=case.dynamic_shapes)
    runs = [inputs(0, 3)]
    assert check(program.specialize(runs[0]), case.model, runs, tmp_path) == []


def test_a_loop_without_a_bound_is_pointed_out():
    program = lowering.export(loop_cases.prefixes, inputs(4, 10))
    with pytest.warns(UserWarning, match=r"loop_cases.py:\d+: .* give loop_for max_sizes"):
        assert program.portable(VERSION)


def test_a_step_from_the_data_is_pointed_out():
    case = flow_cases.CASES["item_as_step"]
    with pytest.warns(UserWarning, match="its step is known only at run time"):
        assert lowering.export(case.model, case.args).portable(VERSION)
