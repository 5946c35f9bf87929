"""Each vendor op has a body with the vendor's meaning, so a rewritten program must match eager."""

# ruff: noqa: E501

from functools import partial

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.export import Dim
from torch.testing import assert_close

import lowering
import lowering.capture.own_ops
from lowering.cli import main

torch.manual_seed(0)
IMAGE, ROWS, FEATURE, CHANNEL = (torch.randn(s) for s in [(2, 6, 4, 8), (2, 5, 8), 8, 6])
Q, K, V = (torch.randn(2, heads, length, 8) for heads, length in [(4, 3), (2, 5), (2, 5)])
MASK = torch.ones(3, 5, dtype=torch.bool).tril(-1)  # The first query sees no key.
HALVES = [x.bfloat16() for x in (Q, K, V)]
attend = partial(F.scaled_dot_product_attention, enable_gqa=True)
SCALE = pytest.approx(8**-0.5)
EPS = pytest.approx(1e-5)


def resize(mode, **options):
    return partial(F.interpolate, mode=mode, **options)


def bias_alone(x, bias):
    return F.layer_norm(x, [8], None, bias)


def groups(count):
    return lambda x, weight: F.group_norm(x, count, weight)


def general(**settings):
    """Version 2 of attention."""
    return lambda *tensors: torch.ops.lowering.attention(
        *tensors, scale=0.5, enable_gqa=True, **settings
    )


BIAS, LOWEST = torch.randn(4, 3, 5), torch.finfo(torch.bfloat16).min
ATTENTION, NEAREST = "scaled_dot_product_attention", "tfl.resize_nearest_neighbor"
MAPPED = [
    ("litert", partial(F.gelu, approximate="tanh"), [ROWS], "aten.gelu.default", {"approximate": "tanh"}),
    ("litert", nn.Softmax(2), [ROWS], "odml.softmax", {"axis": -1}),
    ("litert", resize("bilinear", scale_factor=1.5), [IMAGE], "odml.upsample_bilinear2d", {"size": [6, 12], "align_corners": False, "is_nchw_op": True}),
    ("litert", resize("nearest", scale_factor=3), [IMAGE], NEAREST, {"size": [12, 24], "is_nchw_op": True}),
    ("litert", resize("nearest-exact", size=6), [IMAGE], NEAREST, {"size": [6, 6], "is_nchw_op": True}),
    ("litert", nn.RMSNorm(8, 1e-5, False), [ROWS], "odml.rms_norm", {"epsilon": EPS}),
    ("litert", bias_alone, [ROWS, FEATURE], "odml.group_norm", {"num_groups": 1, "epsilon": EPS, "channel_axis": 2, "sub_type": 1}),
    ("litert", groups(3), [IMAGE, CHANNEL], "odml.group_norm", {"num_groups": 3, "epsilon": EPS, "channel_axis": 3, "sub_type": 0}),
    ("litert", attend, [Q, K, V, MASK], f"odml.{ATTENTION}", {"scale": SCALE}),
    ("litert", partial(attend, is_causal=True), [Q, K, V], f"odml.{ATTENTION}", {"scale": SCALE}),
    ("litert", general(is_causal=True), [Q, K, V, MASK, BIAS], f"odml.{ATTENTION}", {"scale": 0.5}),
    ("litert", general(softcap=2.0), [Q, K, V, torch.randn(3, 5), BIAS], f"odml.{ATTENTION}", {"scale": 0.5, "logit_cap": 2.0}),
    ("litert", general(masked_score=LOWEST), [Q, K, V, MASK], f"odml.{ATTENTION}", {"scale": 0.5}),
    ("tenstorrent", general(is_causal=True, rounds_scores=True), [*HALVES, MASK, BIAS.bfloat16()], f"tenstorrent.{ATTENTION}", {"is_causal": False, "scale": 0.5}),
    ("tenstorrent", partial(F.gelu, approximate="tanh"), [ROWS], "tenstorrent.gelu_tanh", {}),
    ("tenstorrent", bias_alone, [ROWS, FEATURE], "tenstorrent.layer_norm", {"normalized_shape": [8], "epsilon": EPS}),
    ("tenstorrent", nn.RMSNorm(8, 1e-5), [ROWS], "tenstorrent.rms_norm", {"normalized_shape": [8], "epsilon": EPS}),
    ("tenstorrent", groups(1), [IMAGE, CHANNEL], "tenstorrent.group_norm", {"num_groups": 1, "epsilon": EPS, "channel_dim": 1}),
    ("tenstorrent", attend, [*HALVES, MASK], f"tenstorrent.{ATTENTION}", {"is_causal": False, "scale": SCALE}),
]  # fmt: skip
DECLINED = [
    ("litert", resize("nearest", size=6), [IMAGE], "picks other pixels"),
    ("litert", resize("nearest-exact", scale_factor=1.7), [IMAGE], "picks other pixels"),
    ("litert", resize("bilinear", scale_factor=1.7), [IMAGE], "not the scale_factor"),
    ("litert", nn.Softmax(1), [ROWS], "along the last"),
    ("litert", F.gelu, [ROWS.bfloat16()], "computes in float32"),
    ("litert", nn.LayerNorm((5, 8)), [ROWS], "only the last dimension"),
    ("litert", groups(1), [IMAGE, CHANNEL], "one group for a layer norm"),
    ("litert", attend, [Q[0], K[0], V[0]], "batch, heads, length, width"),
    ("litert", attend, [Q, K[:, :1], V[:, :1]], "one key head"),
    ("litert", attend, [Q[:, :1], K[:, :1], V[:, :1]], "one key head"),
    ("litert", partial(attend, scale=0.0), [Q, K, V], "not positive"),
    ("litert", general(masked_score=-1e4), [Q, K, V, MASK], "too near 0"),
    ("litert", general(), [Q, K, V, MASK, BIAS, torch.randn(4, 1, 1)], "no sinks"),
    ("tenstorrent", general(softcap=2.0), HALVES, "no soft cap"),
    ("tenstorrent", nn.RMSNorm((5, 8)), [ROWS], "only the last dimension"),
    ("tenstorrent", nn.LayerNorm((5, 8)), [ROWS], "only the last dimension"),
    ("tenstorrent", attend, [Q, K, V], "computes in bfloat16"),
    ("tenstorrent", partial(attend, is_causal=True), HALVES, "as many queries as keys"),
]


def rewritten(target, model, args):
    program = lowering.export(model, args).for_target(target)
    tolerance = 2e-2 if args[0].dtype == torch.bfloat16 else 1e-5
    assert_close(lowering.compile(program)(*args), model(*args), rtol=tolerance, atol=tolerance)
    return program


@pytest.mark.one_in(2)
@pytest.mark.parametrize(("target", "model", "args", "name", "attributes"), MAPPED)
def test_a_mapping(target, model, args, name, attributes):
    program = rewritten(target, model, args)
    assert [(x.name, x.attributes) for x in program.composites] == [(name, attributes)]
    assert "f64" not in str(program).partition("composite_attributes")[2].partition("}")[0]
    program.portable("1.15.0")


@pytest.mark.one_in(2)
@pytest.mark.parametrize(("target", "model", "args", "reason"), DECLINED)
def test_a_guard(target, model, args, reason):
    program = rewritten(target, model, args)
    assert not program.composites
    assert reason in program.explain().partition(f"the target '{target}' declines aten.")[2]


def heads_from_rows(*rows):
    """As a decoder has them, with a transpose for LiteRT's converter to fold."""
    query, key, value = (x.unflatten(2, (-1, 8)).transpose(1, 2) for x in rows)
    return attend(query, key, value, is_causal=True)


ON_LITERT = [x[1:3] for x in MAPPED + DECLINED if x[0] == "litert"]
ON_LITERT += [
    (heads_from_rows, [torch.randn(batch, length, 8 * n) for n in (heads, key_heads, key_heads)])
    for batch in (1, 2)
    for length in (1, 5)
    for heads, key_heads in [(1, 1), (4, 1), (4, 2)]
]


@pytest.mark.outside
@pytest.mark.one_in(10)
@pytest.mark.parametrize(("model", "args"), ON_LITERT)
@torch.no_grad()
def test_on_literts_interpreter(model, args):
    """XNNPACK has kernels for some composites. Without it, their bodies run."""
    pytest.importorskip("litert_converter", reason="./dev test-outside installs it")
    program = lowering.export(model, args)
    tolerance = 2e-2 if args[0].dtype == torch.bfloat16 else 1e-4
    for target in ("litert", "litert-builtin"):
        actual = lowering.compile(program, target=target)(*args)
        assert_close(actual, model(*args), rtol=tolerance, atol=tolerance)


def test_a_rotary_embedding_is_declined():
    program = rewritten(
        "litert", lambda x: torch.ops.lowering.rotary(x, x.cos(), x.sin(), False), [Q]
    )
    assert "declines lowering.rotary" in program.explain()


def test_a_norm_by_hand_in_half_precision():
    def norm(x, weight):
        return weight * (x * (x.pow(2).mean(-1, keepdim=True) + 1e-5).rsqrt())

    args = [ROWS.bfloat16(), FEATURE.bfloat16()]
    assert [x.version for x in lowering.export(norm, args).composites] == [2]
    assert [x.name for x in rewritten("tenstorrent", norm, args).composites] == [
        "tenstorrent.rms_norm"
    ]


def test_only_litert_has_int64():
    program = lowering.export(F.embedding, (torch.tensor([1, 0]), ROWS[0]))
    assert "i64>" not in program.for_target("tenstorrent").text().replace("array<i64>", "")
    assert program.for_target("litert").signature.inputs[0].dtype == torch.int64


def test_operands_are_in_the_vendors_layout():
    text = str(rewritten("litert", attend, [Q, K, V, MASK]))
    types = ", ".join(f"tensor<{x}xf32>" for x in ("2x3x4x8", "2x5x2x8", "2x5x2x8", "1x1x3x5"))
    assert f"({types}) -> tensor<2x3x4x8xf32>" in text


@pytest.mark.one_in(2)
def test_inside_a_preserved_module_and_after_specializing(tmp_path, capsys):
    layer = nn.TransformerEncoderLayer(8, 2, 16, activation="gelu", batch_first=True).eval()
    preserve = [*lowering.DEFAULT_PRESERVE, nn.TransformerEncoderLayer]
    shapes = ({1: Dim.DYNAMIC},)
    program = lowering.export(
        nn.Sequential(layer, layer).eval(), (ROWS,), dynamic_shapes=shapes, preserve=preserve
    )
    program.save(tmp_path)
    assert main(["explain", str(tmp_path), "--target", "litert"]) == 0
    assert "specialize the program" in capsys.readouterr().out
    assert main(["export", str(tmp_path), "--target", "litert", "--shape", "input=2x5x8"]) == 0
    assert capsys.readouterr().out.count('composite "odml.group_norm"') == 4
    static = program.specialize([ROWS]).for_target("litert")
    assert "as odml.scaled_dot_product_attention" in static.explain()
    assert_close(lowering.compile(static)(ROWS), layer(layer(ROWS)))
