"""Each vendor op has a body with the vendor's meaning, so a rewritten program must match eager."""

# ruff: noqa: E501

import os
import subprocess
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.export import Dim
from torch.testing import assert_close

import lowering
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
    ("litert", F.gelu, [ROWS.double()], "computes in float32"),
    ("litert", nn.LayerNorm((5, 8)), [ROWS], "only the last dimension"),
    ("litert", groups(1), [IMAGE, CHANNEL], "one group for a layer norm"),
    ("litert", attend, [Q[0], K[0], V[0]], "batch, heads, length, width"),
    ("litert", attend, [Q, K[:, :1], V[:, :1]], "one key head"),
    ("litert", attend, [Q[:, :1], K[:, :1], V[:, :1]], "one key head"),
    ("litert", partial(attend, scale=0.0), [Q, K, V], "not positive"),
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


@pytest.mark.parametrize(("target", "model", "args", "name", "attributes"), MAPPED)
def test_a_mapping(target, model, args, name, attributes):
    program = rewritten(target, model, args)
    assert [(x.name, x.attributes) for x in program.composites] == [(name, attributes)]
    assert "f64" not in str(program).partition("composite_attributes")[2].partition("}")[0]
    program.portable("1.15.0")


@pytest.mark.parametrize(("target", "model", "args", "reason"), DECLINED)
def test_a_guard(target, model, args, reason):
    program = rewritten(target, model, args)
    assert not program.composites
    assert reason in program.explain().partition(f"the target '{target}' declines aten.")[2]


def heads_from_rows(*rows):
    """As a decoder has them, with a transpose for LiteRT's converter to fold."""
    query, key, value = (x.unflatten(2, (-1, 8)).transpose(1, 2) for x in rows)
    return attend(query, key, value, is_causal=True)


# Its converter refuses float64, which the body of a bilinear resize has too.
IN_FLOAT64 = ("computes in float32", "not the scale_factor")
ON_LITERT = [x[1:3] for x in MAPPED + DECLINED if x[0] == "litert" and x[3] not in IN_FLOAT64]
ON_LITERT += [
    (heads_from_rows, [torch.randn(batch, length, 8 * n) for n in (heads, key_heads, key_heads)])
    for batch in (1, 2)
    for length in (1, 5)
    for heads, key_heads in [(1, 1), (4, 1), (4, 2)]
]


@pytest.mark.skipif("LITERT_PYTHON" not in os.environ, reason="needs LiteRT; see docs/vendors.md")
@pytest.mark.parametrize(("model", "args"), ON_LITERT)
@torch.no_grad()
def test_on_literts_interpreter(model, args, tmp_path):
    program = lowering.export(model, args).for_target("litert")
    program.portable("1.15.0", tmp_path, embed_weights=True)
    np.savez(tmp_path / "arrays", *args, model(*args))
    command = [os.environ["LITERT_PYTHON"], "-P", Path(__file__).with_name("on_litert.py")]
    subprocess.run([*command, tmp_path / "model.mlirbc", tmp_path / "arrays.npz"], check=True)


def test_operands_are_in_the_vendors_layout():
    text = str(rewritten("litert", attend, [Q, K, V, MASK]))
    types = ", ".join(f"tensor<{x}xf32>" for x in ("2x3x4x8", "2x5x2x8", "2x5x2x8", "1x1x3x5"))
    assert f"({types}) -> tensor<2x3x4x8xf32>" in text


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
