"""Modules with dynamic sizes: one artifact for all sizes, which checks those of each call."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch
from jax import lax
from torch.testing import assert_close

import lowering

pytestmark = pytest.mark.usefixtures("guarded")


def exported(function, *shapes, constraints=()):
    scope = jax.export.SymbolicScope(constraints)
    specs = [
        jax.ShapeDtypeStruct(jax.export.symbolic_shape(shape, scope=scope), np.float32)
        for shape in shapes
    ]
    return jax.export.export(jax.jit(function))(*specs).mlir_module_serialized


def assert_matches(fast, function, *shapes):
    args = [torch.randn(shape) for shape in shapes]
    expected = jax.tree.leaves(jax.jit(function)(*(x.numpy() for x in args)))
    expected = tuple(torch.from_numpy(np.array(x)) for x in expected)
    assert_close(fast(*args), expected, rtol=1e-4, atol=1e-4)


def model(x, y, z):
    hidden, _ = lax.scan(lambda h, row: (jnp.tanh(h + row), h), x[0], y)
    return x.T @ y / x.shape[0], hidden, z.reshape(-1, 2).max(1), z[1:].cumsum()


@pytest.fixture(scope="module")
def program():
    return lowering.export(exported(model, "b, 4", "b, 4", "2*c,", constraints=["b <= 50"]))


def test_one_artifact_serves_all_sizes(program, tmp_path):
    lowering.compile(program).save(tmp_path / "artifact")
    fast = lowering.load(tmp_path / "artifact")
    for rows, length in [(1, 2), (19, 150)]:
        assert_matches(fast, model, (rows, 4), (rows, 4), (length,))


@pytest.mark.parametrize(
    ("shapes", "words"),
    [
        ([3, 5, 2], r"'arg1'.* to be 3 to agree with arg0\.shape\[0\] = 3, got 5"),
        ([3, 3, 7], r"'arg2'.* a multiple of 2, got 7"),
        ([0, 0, 2], r"'arg0'.* 1 to 50, got 0; .*>= 1 for dimension variable 'b'"),
        ([51, 51, 2], r"'arg0'.* 1 to 50, got 51; .*constraint b <= 50"),
    ],
)
def test_sizes_that_break_an_assertion_are_refused(program, shapes, words):
    x, y, z = shapes
    with pytest.raises(lowering.ArgumentError, match=words):
        program.signature.flatten([torch.ones(x, 4), torch.ones(y, 4), torch.ones(z)])


def pooled_loss(x, weight):
    y = lax.conv_general_dilated(x, weight, (1,), "SAME", feature_group_count=2)
    return (lax.reduce_window(y, 0.0, lax.add, (1, 1, 3), (1, 1, 2), "VALID") ** 2).mean()


FUNCTIONS = {
    "gradient": lambda x: jax.grad(pooled_loss, (0, 1))(x, jnp.arange(12.0).reshape(4, 1, 3) / 9),
    "ranking": lambda x: (lax.top_k(x, 2), lax.top_k(x, x.shape[2] - 1), x.argmax(2), x.sort()),
    "running": lambda x: (lax.cummax(x, 2, reverse=True), lax.cumlogsumexp(x, 0)),
    "random": lambda x: (
        jax.random.normal(jax.random.key(1), x.shape),
        jax.random.uniform(jax.random.key(1, impl="rbg"), x.shape),
    ),
    "indexing": lambda x: (
        jnp.take_along_axis(x, x.argsort(), 2),
        x.at[x.argmax(0)[0], 1].add(1.0),
        lax.dynamic_slice_in_dim(x, x.argmax(), x.shape[2] // 2, 2),
        jnp.pad(x[..., ::3], ((0, x.shape[2]), (0, 0), (1, 0))),
    ),
    "branches": lambda x: (
        lax.cond(x.sum() > 0, lambda: jnp.tile(x, 2), lambda: x.repeat(2, 2)),
        jax.nn.gelu(x, approximate=False) * 1j,
    ),
}


@pytest.mark.one_in(6)
@pytest.mark.parametrize("name", FUNCTIONS)
def test_a_polymorphic_function(name):
    function = FUNCTIONS[name]
    fast = lowering.compile(exported(function, "b, 2, n", constraints=["n >= 4"]))
    for shape in [(1, 2, 4), (5, 2, 37)]:
        assert_matches(fast, function, shape)


def test_sizes_that_only_the_ops_relate():
    V, S, N = "tensor<?xf32>", "tensor<i32>", "tensor<1xi32>"
    text = f"""func.func @main(%x: {V}, %y: {V}, %z: {V}, %n: {N}) -> ({V}, {V}) {{
      %both = stablehlo.concatenate %x, %y, dim = 0 : ({V}, {V}) -> {V}
      %sum = stablehlo.add %both, %z : {V}
      %steps = stablehlo.dynamic_iota %n, dim = 0 : ({N}) -> {V}
      %scaled = stablehlo.multiply %x, %steps : {V}
      %grown = stablehlo.while(%v = %scaled) : {V} cond {{
        %size = stablehlo.get_dimension_size %v, dim = 0 : ({V}) -> {S}
        %limit = stablehlo.constant dense<5> : {S}
        %more = stablehlo.compare LT, %size, %limit : ({S}, {S}) -> tensor<i1>
        stablehlo.return %more : tensor<i1>
      }} do {{
        %longer = stablehlo.concatenate %v, %y, dim = 0 : ({V}, {V}) -> {V}
        stablehlo.return %longer : {V}
      }}
      %huge = chlo.is_inf %sum : {V} -> tensor<?xi1>
      %kept = stablehlo.select %huge, %z, %sum : tensor<?xi1>, {V}
      return %kept, %grown : {V}, {V} }}"""
    fast, ones, two = lowering.compile(text), torch.ones, torch.tensor([2], dtype=torch.int32)
    results = fast(ones(2), ones(2) * 3, ones(4), two)
    assert [x.tolist() for x in results] == [[2, 2, 4, 4], [0, 1, 3, 3, 3, 3]]
    with pytest.raises(lowering.ArgumentError, match=r"add at <stablehlo>:3: .*sizes must agree"):
        fast(ones(2), ones(2), ones(5), two)
    with pytest.raises(lowering.CheckError, match=r"multiply at <stablehlo>:5: .*must agree"):
        fast(ones(2), ones(2), ones(4), two + 1)


def test_a_program_can_still_be_specialized(program):
    assert "?" not in str(program.specialize([(3, 4), (3, 4), (6,)]))


def test_a_custom_call_with_the_wrong_operands_is_refused():
    V = "tensor<?xf32>"
    text = f"""func.func @main(%x: {V}) -> {V} {{
      %y = stablehlo.custom_call @stablehlo.dynamic_reduce_window(%x) : ({V}) -> {V}
      return %y : {V} }}"""
    with pytest.raises(lowering.UnsupportedError, match=r":2: .*window: its operands"):
        lowering.export(text)
