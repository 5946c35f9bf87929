"""Ops preserved by overload, packet or name."""

import warnings

import pytest
import torch
import torch.nn.functional as F
from preserving import bodies, checked, names, ramp
from torch import nn
from torch.export import Dim

import lowering
from lowering import DEFAULT_PRESERVE, Preserve

aten = torch.ops.aten
X = ramp(3, 4).sin()
BATCH = ({0: Dim.AUTO},)


def test_unused_result():
    def model(x):
        return x.topk(3, dim=0).indices + 1

    program = checked(model, (ramp(6, 2).sin(),), preserve=["topk"], compiled=True)
    assert names(program) == ["aten.topk.default"]
    assert "-> (tensor<3x2xf32>, tensor<3x2xi64>)" in str(program)


@pytest.mark.parametrize("largest", [True, False])
@pytest.mark.parametrize("k", [6, 65])
def test_topk_orders_nan_infinities_and_ties(k, largest):
    x = (ramp(2, k + 1) * 5 % 4).clone()
    x[0, 1], x[0, 3], x[0, 4], x[1, 2] = torch.nan, torch.inf, torch.nan, -torch.inf
    values, indices = lowering.compile(lambda x: tuple(x.topk(k, largest=largest)), (x,))(x)
    torch.testing.assert_close(values, x.topk(k, largest=largest).values, equal_nan=True)
    assert torch.equal(indices, x.sort(descending=largest, stable=True).indices[:, :k])


@pytest.mark.one_in(2)
@pytest.mark.parametrize(
    ("name", "settings"),
    [("max_pool2d_with_indices", ([3, 2], 2, 1, [2, 1], True)), ("adaptive_max_pool2d", ([3, 4],))],
)
def test_a_preserved_pool_has_its_indices_used_or_not(name, settings):
    def model(x):
        op = getattr(aten, name)
        return op(x, *settings)[0], op(-x, *settings)[1]

    x = ramp(1, 2, 7, 9) * 7 % 5
    x[0, 0, :3, :3], x[0, 1, 2, 1:4], x[0, 1, 4, 1] = torch.inf, torch.nan, torch.nan
    options = {"preserve": [name], "dynamic_shapes": ({3: Dim.AUTO},), "compiled": True}
    program = checked(model, (x,), (ramp(1, 2, 7, 11).sin(),), **options)
    assert names(program) == [f"aten.{name}.default"] * 2


def test_dynamic_composite():
    def model(x):
        return F.gelu(x).sum(1)

    options = {"preserve": [aten.gelu], "dynamic_shapes": BATCH, "compiled": True}
    assert names(checked(model, (ramp(3, 5),), (ramp(7, 5),), **options)) == ["aten.gelu.default"]


def test_keep_aliasing_op():
    def model(x):
        p, q = x.split([1, 3], dim=1)
        return p * q

    for preserve in (["split_with_sizes"], ["split"]):
        program = checked(model, (ramp(2, 4),), preserve=preserve, compiled=True)
        assert names(program) == ["aten.split_with_sizes.default"]


def write_through_view(x):
    y = x * 2
    y.flatten()[:2].add_(1)
    return y


OPS = {
    "aten.einsum.default": lambda x: torch.einsum("ab,cb->ac", x, x.cos()),
    "aten.chunk.default": lambda x: x.chunk(2, 1)[1],
    "aten.reshape.default": lambda x: x.t().reshape(2, x.shape[0], 2),
    "aten.flatten.using_ints": write_through_view,
    "aten.mish.default": lambda x: F.mish(x + 1, inplace=True),
    "aten.relu.default": lambda x: (x + 0.1).relu_(),
    "aten.contiguous.default": lambda x: x.t().contiguous(),
    "aten.dropout.default": lambda x: F.dropout(x, training=False),
    "aten.to.dtype": lambda x: x.to(torch.float64),
    "aten.index.Tensor": lambda x: x[:, torch.tensor([3, 0])],
    "aten.stack.default": lambda x: torch.stack([x, x, -x]),
    "aten.ones.default": lambda x: torch.ones(x.shape[0], 4) + x,
    "aten.tril.default": torch.no_grad()(lambda x: x.tril() * 2),
}


@pytest.mark.one_in(2)
@pytest.mark.parametrize("name", OPS)
def test_any_op_with_dynamic_shapes(name):
    model = OPS[name]
    program = checked(model, (X,), (ramp(5, 4),), preserve=[name], dynamic_shapes=BATCH)
    assert names(program) == [name]


def test_arguments_of_a_decomposed_op_have_their_schema_names():
    def model(x):
        return x.reshape(x.shape[0], 2, 2).to(torch.int32), x[:, torch.tensor([1])]

    program = checked(model, (X,), preserve=["reshape", "to", "index"], dynamic_shapes=BATCH)
    reshape, to, index = (composite.attributes for composite in program.composites)
    assert reshape == {"operand_names": ["self", "shape", "shape", "shape"]}
    assert to == {"operand_names": ["self"], "dtype": "int32", "copy": False, "non_blocking": False}
    assert index == {"operand_names": ["self", "indices"], "indices_positions": [1]}


def test_a_preserved_op_holds_those_that_it_decomposes_into():
    def model(x):
        return torch.special.softmax(torch.special.softmax(x, 1), 1)

    program = checked(model, (X,), preserve=[*DEFAULT_PRESERVE, "special_softmax"], compiled=True)
    assert names(program) == ["aten.special_softmax.default", "aten.softmax.int"] * 2
    assert bodies(program, "aten.special_softmax.default") == 1


@pytest.mark.parametrize(("op", "function"), [("softmax", F.softmax), ("glu", F.glu)])
def test_condition_chooses_calls(op, function):
    def model(x):
        return function(x, 0), function(x, 1)

    program = checked(model, (ramp(2, 4),), preserve=[Preserve(op, when=lambda n: n.args[1] == 1)])
    assert [composite.attributes["dim"] for composite in program.composites] == [1]


@pytest.mark.parametrize("options", [{"size": 7}, {"scale_factor": 2.0, "mode": "linear"}])
def test_a_default_composite_takes_a_size_that_is_a_sum(options):
    def model(x, y):
        joined = torch.cat([x, y], -1)
        return F.interpolate(joined, **options), F.group_norm(joined, 1)

    args, other = (ramp(1, 2, 5), ramp(1, 2, 3)), (ramp(1, 2, 8), ramp(1, 2, 2))
    program = checked(model, args, other, dynamic_shapes=[{2: Dim.AUTO}] * 2, compiled=True)
    assert len(program.composites) == 2


def test_a_size_that_no_operand_shows_becomes_an_operand():
    @lowering.composite("acme.scale")
    def scale(y):
        return y / sizes[0]

    def closing(x):
        sizes[:] = [x.shape[0]]
        return scale(x.sum(0))

    sizes = []
    program = checked(closing, (X,), (ramp(5, 4),), dynamic_shapes=BATCH, compiled=True)
    assert program.composites[0].attributes["operand_names"] == ["y", "captured_size"]


def test_the_given_program_is_left_alone():
    exported = torch.export.export(nn.Sequential(nn.Mish()), (X,))
    before = str(exported)
    assert len(lowering.export(exported, preserve=["mish", "0"]).composites) == 2
    assert str(exported) == before


def test_autocast_block_keeps_its_types():
    def model(x):
        with torch.autocast("cpu"):
            y = x @ x.t()
        return y, x @ x.t()

    program = checked(model, (ramp(2, 3),), preserve=["matmul"])
    assert [op.node for op in program.source_ops if op.composite] == ["matmul", "matmul_1"]


@pytest.mark.parametrize(
    ("preserve", "reason"),
    [
        (["aten.gelu.default"], "aten.gelu.default matched nothing: the exported graph has no"),
        ([nn.GELU], "class GELU matched nothing"),
        ([Preserve("sin", when=lambda _: False)], "its condition held for no call"),
        (["cos"], r"cos.default at .*test_preserve_ops.py:\d+ was not preserved: .*no tensor"),
    ],
)
def test_a_request_is_never_dropped_silently(preserve, reason):
    with pytest.warns(UserWarning, match=reason) as caught:
        program = lowering.export(lambda x: (x.cos(), x.sin())[1], (X,), preserve=preserve)
    assert program.notes == (str(caught[0].message),)
    assert caught[0].filename == __file__


@pytest.mark.parametrize(
    ("preserve", "message"),
    [
        (["aten.geul"], "nearest names are aten.gelu"),
        (["einsun"], "nearest names are aten.einsum"),
        (["blok.0"], "no op or module named 'blok.0'; the nearest names are block.0"),
        ("aten.gelu", "expected a list"),
        (aten.gelu, "expected a list"),
        ([F.gelu], "expected an op"),
        ([nn.GELU()], "an instance of GELU"),
        ([Preserve("gelu", when=True)], "must be a function"),
        ([Preserve("gelu", when=lambda node: node.args[5])], "condition .* failed.*IndexError"),
        ([Preserve("gelu", body=torch.sin)], "has a body already"),
        ([Preserve(nn.GELU)], "list their paths"),
    ],
)
def test_bad_entries_are_named(preserve, message):
    model = nn.Sequential()
    model.block = nn.Sequential(nn.GELU())
    with pytest.raises(lowering.ArgumentError, match=message):
        lowering.export(model, (X,), preserve=preserve)


def test_compile_warns_of_a_fast_kernel_that_a_list_leaves_out():
    def model(x):
        return F.interpolate(x.tanh(), scale_factor=2)

    args = (ramp(1, 1, 2, 2),)
    with pytest.warns(UserWarning, match="leaves out aten.upsample_nearest2d.vec") as caught:
        lowering.compile(model, args, preserve=["tanh"])
    assert caught[0].filename == __file__
    with warnings.catch_warnings():
        warnings.simplefilter("error", UserWarning)
        lowering.compile(model, args, preserve=[])
        lowering.compile(model, args, preserve=[*DEFAULT_PRESERVE, "tanh"])
        # A default that has no kernel loses nothing.
        lowering.compile(
            nn.Sequential(nn.BatchNorm2d(1), nn.Tanh()).eval(), args, preserve=["tanh"]
        )


def test_the_defaults_of_an_earlier_release_may_come_as_plain_strings():
    earlier = [str(op) for op in DEFAULT_PRESERVE if not op.endswith((".input", ".data"))]
    assert not lowering.export(torch.tanh, (X,), preserve=earlier).notes


def test_source_ops_tell_what_became_of_each():
    def model(x):
        return F.gelu(F.glu(x)).tanh().clone()

    ops = {op.node: op for op in lowering.export(model, (X,)).source_ops}
    assert {node: op.outcome for node, op in ops.items()} == {
        "glu": "decomposed",
        "gelu": "preserved",
        "tanh": "lowered",
        "clone": "removed",
    }
    assert "aten.sigmoid.default" in ops["glu"].into
    assert ops["glu"].rule.endswith(".glu")
    assert (ops["gelu"].inputs, ops["gelu"].nodes) == (("glu",), ("gelu",))
    assert (ops["gelu"].composite, ops["gelu"].file) == ("aten.gelu.default", __file__)


def test_a_refusal_lists_its_source_nodes():
    with pytest.raises(lowering.UnsupportedError) as caught:
        lowering.export(lambda x: torch.poisson(x.exp()), (X,))
    assert caught.value.ops == (("poisson", "aten.poisson.default", "it is random"),)
