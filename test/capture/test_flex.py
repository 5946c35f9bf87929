"""`flex_attention` computes what eager does, and its usual forms are one attention kernel."""

import copy

import pytest
import torch
from torch import nn
from torch.export import Dim
from torch.nn.attention.flex_attention import (
    AuxRequest,
    BlockMask,
    and_masks,
    create_block_mask,
    flex_attention,
)

import lowering

pytestmark = pytest.mark.filterwarnings("ignore:flex_attention called without")

SLOPES = torch.tensor([0.5, 0.25, 0.125, 0.0625])
DOCUMENTS = torch.arange(400).view(2, 200) % 23 // 9
TABLE = torch.arange(4 * 2 * 400).view(4, 2, 400).sin()


def causal(b, h, i, j):
    return i >= j


def inputs(length, dtype=torch.float32):
    shapes = (2, 4, length, 8), (2, 2, length, 8), (2, 2, length, 6)
    return tuple(torch.randn(shape).to(dtype) for shape in shapes)


def attention(score_mod, mask_mod, **options):
    def model(q, k, v):
        mask = mask_mod and create_block_mask(mask_mod, 2, None, q.size(2), k.size(2), "cpu")
        return flex_attention(q, k, v, score_mod, mask, enable_gqa=True, **options)

    return model


def checked_kernels(model, *calls, eager=None, tolerance=1e-5, **options):
    """How many attention kernels and how many products the model has."""
    fast = lowering.compile(model, calls[0], **options)
    for call in calls:
        with torch.no_grad():
            expected = (eager or model)(*call)
        torch.testing.assert_close(fast(*call), expected, atol=tolerance, rtol=tolerance)
    return [sum(x.name.startswith(kind) for x in fast.kernels) for kind in ("attention", "matmul")]


FUSED = {
    "causal": attention(None, causal, scale=0.7),
    "window": attention(None, and_masks(causal, lambda b, h, i, j: i - j < 5)),
    "alibi": attention(lambda s, b, h, i, j: s + SLOPES[h] * (j - i), causal),
    "soft cap": attention(lambda s, b, h, i, j: 2 * torch.tanh(s / 2), causal),
    "documents": attention(None, lambda b, h, i, j: DOCUMENTS[b, i] == DOCUMENTS[b, j]),
    "blind rows": attention(None, lambda b, h, i, j: i > j + h),
    "table": attention(lambda s, b, h, i, j: s + TABLE[h][1][i - j + 200], None),
}


@pytest.mark.one_in(10)
@pytest.mark.parametrize("form", ["static", "dynamic", "bfloat16"])
@pytest.mark.parametrize("name", FUSED)
def test_one_kernel(name, form):
    calls, options = [inputs(20)], {}
    if form == "dynamic":
        calls += [inputs(1), inputs(131)]
        options = {"dynamic_shapes": ({2: Dim("length", min=1, max=200)},) * 3}
    elif form == "bfloat16":
        calls, options = [inputs(20, torch.bfloat16)], {"tolerance": 2e-2}
    assert checked_kernels(FUSED[name], *calls, **options) == [1, 0]


def test_any_score_mod_and_the_logsumexp():
    def score_mod(score, b, h, i, j):
        return score.relu() * (TABLE.mT[h, i] * TABLE.mT[b, j]).sum()

    def model(*given):
        attend = attention(score_mod, lambda b, h, i, j: i > j, return_aux=AuxRequest(lse=True))
        result, statistics = attend(*given)
        return result, statistics.lse

    checked_kernels(model, inputs(9))


class Layer(nn.Module):
    """Its last view needs eager's strides."""

    def __init__(self):
        super().__init__()
        self.project = nn.Linear(8, 24)
        self.slopes = nn.Parameter(torch.rand(2, 2))
        self.register_buffer("documents", torch.arange(9) // 4)

        def sees(b, h, i, j):
            return self.documents[i] == self.documents[j]

        self.mask = create_block_mask(sees, None, None, 9, 9, "cpu")

    def forward(self, x):
        def score_mod(score, b, h, i, j):
            return score + self.slopes[h, 1] * (j - i).float()

        q, k, v = self.project(x).view(2, 9, 3, 2, 4).permute(2, 0, 3, 1, 4)
        return flex_attention(q, k, v, score_mod, self.mask).transpose(1, 2).view(2, 9, 8)


@pytest.mark.one_in(3)
def test_a_mask_that_was_made_before():
    assert checked_kernels(Layer().eval(), (torch.randn(2, 9, 8),)) == [1, 1]


@pytest.mark.one_in(3)
def test_a_mask_follows_the_state_that_it_reads():
    class Shifting(Layer):
        def forward(self, x):
            self.documents.copy_(self.documents.roll(1))
            return super().forward(x)

    calls = [(torch.randn(2, 9, 8),)] * 3
    checked_kernels(Shifting().eval(), *calls)


@pytest.mark.one_in(3)
def test_a_program_that_was_exported_before():
    layer, x = Layer().eval(), torch.randn(2, 9, 8)
    with torch.no_grad():
        fast = lowering.compile(torch.export.export(layer, (x,)))
        torch.testing.assert_close(fast(x), layer(x))


def _with_tables(q):
    mask = create_block_mask(causal, None, None, 9, 9, "cpu", BLOCK_SIZE=4)
    return flex_attention(q, q, q, block_mask=mask), mask.kv_num_blocks, mask.as_tuple()[3]


def _with_only_tables(q):
    """Eager ignores them."""
    counts = torch.ones(1, 1, 3, dtype=torch.int32)
    blocks = torch.zeros(1, 1, 3, 3, dtype=torch.int32)
    return flex_attention(
        q, q, q, block_mask=BlockMask.from_kv_blocks(counts, blocks, BLOCK_SIZE=3)
    )


def _in_a_branch(q):
    def attend(q):
        return flex_attention(q, q * 2, q * 3, lambda s, b, h, i, j: s + TABLE[h, 0, j])

    return torch.cond(q.abs().sum() > 0, attend, lambda q: q.clone(), (q,))


def _under_autocast(q):
    with torch.autocast("cpu"):
        return flex_attention(q, q, q)


@pytest.mark.one_in(4)
@pytest.mark.parametrize("model", [_with_tables, _with_only_tables, _in_a_branch, _under_autocast])
def test_rarer_uses(model):
    checked_kernels(model, inputs(9)[:1], tolerance=2e-2 if model is _under_autocast else 1e-5)


@pytest.mark.one_in(4)
@pytest.mark.parametrize("family", ["Llama", "Gemma2"])
def test_transformers(family):
    import transformers

    sizes = {"hidden_size": 16, "intermediate_size": 16, "head_dim": 4, "sliding_window": 4}
    heads = {"num_attention_heads": 4, "num_key_value_heads": 2, "num_hidden_layers": 1}
    config = getattr(transformers, f"{family}Config")(
        vocab_size=9, use_cache=False, attn_implementation="flex_attention", **sizes, **heads
    )
    model = transformers.AutoModel.from_config(config).eval()
    # The library would have Inductor compile the other.
    eager = copy.deepcopy(model)
    eager.set_attn_implementation("eager")
    assert checked_kernels(model, (torch.randint(9, (2, 11)),), eager=eager)[0] == 1


@pytest.mark.one_in(3)
def test_verify():
    assert lowering.verify(Layer().eval(), (torch.randn(2, 9, 8),))


@pytest.mark.one_in(3)
@pytest.mark.filterwarnings("error:lowering. .* runs in eager")
def test_the_torch_compile_backend():
    layer, x = Layer().eval(), torch.randn(2, 9, 8)
    with torch.no_grad():
        torch.testing.assert_close(torch.compile(layer, backend="lowering")(x), layer(x))
