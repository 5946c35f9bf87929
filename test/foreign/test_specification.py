"""The ops and types that our own front end never writes, against XLA.

Each test is one module, since starting the tools costs more than most cases do.
"""

import jax
import jax.numpy as jnp
import ml_dtypes
import numpy as np
import pytest
import torch
from jax import lax
from torch.testing import assert_close

import lowering
from lowering.stablehlo.numerics.small_floats import FORMATS

pytestmark = pytest.mark.usefixtures("guarded")

_generator = np.random.default_rng(0)


def rand(*shape):
    return _generator.standard_normal(shape).astype(np.float32)


def complexes(*shape):
    return rand(*shape) + 1j * rand(*shape)


def assert_matches(function, *args, platform="cpu", tolerance=1e-4):
    """`function` returns a dict. For a TPU, JAX writes ops in place of some custom calls."""
    jitted = jax.jit(function)
    text = jitted.trace(*args).lower(lowering_platforms=(platform,)).as_text()
    expected = jax.tree.map(lambda x: torch.from_numpy(np.array(x)), jitted(*args))
    actual = jax.tree.unflatten(jax.tree.structure(expected), lowering.compile(text)(*args))
    assert_close(actual, expected, rtol=tolerance, atol=tolerance, equal_nan=True)


def test_complex_numbers():
    def function(z, w, places):
        unary = (jnp.abs, jnp.expm1, jnp.log1p, jnp.sin, jnp.tan, lax.rsqrt, lax.sign)
        return {
            "unary": jnp.stack([f(z) for f in unary]),
            "binary": jnp.stack([z / w, z**w, lax.max(z, w), lax.atan2(z, w), z * (2 - 1j)]),
            "product": z @ w.T,
            "reductions": (z.sum(0), z.prod(1), z.cumprod(1)),
            "sort": lax.sort(z),
            "scatters": (z.at[places].add(w), z.at[places].multiply(w)),
            "loop": lax.fori_loop(0, 3, lambda _, x: x * w, z),
        }

    assert_matches(function, complexes(3, 5), complexes(3, 5), np.array([2, 7, 2], np.int32))


@pytest.mark.one_in(2)
@pytest.mark.parametrize("make", [rand, complexes])
def test_transforms_and_factorizations(make):
    def function(a, b):
        def solve(b, **how):
            return lax.linalg.triangular_solve(a + 4 * jnp.eye(5), b, **how)

        return {
            "transforms": (jnp.fft.ifft2(b), jnp.fft.rfft2(b.real), jnp.fft.irfft2(b, (5, 5))),
            "cholesky": jnp.linalg.cholesky(
                a @ a.conj().mT + jnp.array([[[1]], [[-9]]]) * jnp.eye(5)
            ),
            "left": solve(b, left_side=True, lower=True, transpose_a=True, conjugate_a=True),
            "right": solve(b.mT, unit_diagonal=True),
        }

    assert_matches(function, make(2, 5, 5), make(2, 5, 3), platform="tpu")


@pytest.mark.one_in(2)
def test_gradients_of_windows():
    def loss(x, weight):
        y = lax.conv_general_dilated(x, weight, (2, 1), "SAME", None, (1, 2), feature_group_count=2)
        return (
            lax.reduce_window(y, -jnp.inf, lax.max, (1, 1, 3, 2), (1, 1, 2, 1), "SAME") ** 2
        ).sum()

    def function(x, weight):
        return {
            "gradients": jax.grad(loss, (0, 1))(x, weight),
            "wide": lax.reduce_window(
                x, -jnp.inf, jnp.logaddexp, (1, 1, 7, 5), (1, 1, 1, 2), "SAME"
            ),
            "long": lax.cumlogsumexp(x.reshape(-1, 42), 1, reverse=True),
        }

    assert_matches(function, rand(2, 4, 7, 6).round(), rand(6, 2, 3, 2).round(), platform="tpu")


@pytest.mark.one_in(2)
@pytest.mark.parametrize("algorithm", ["RNG_THREE_FRY", "RNG_DEFAULT"])
def test_random_bits_are_xlas(algorithm):
    def function(state):
        how = getattr(lax.RandomAlgorithm, algorithm)
        kinds = [((3, 4), "uint32"), ((3, 5), "uint8"), ((), "uint16"), ((5,), "uint64")]
        return {dtype: lax.rng_bit_generator(state, shape, dtype, how) for shape, dtype in kinds}

    with jax.enable_x64():
        assert_matches(function, np.array([1, 2, 2**32 - 2, 2**32 - 1], np.uint32), tolerance=0)


SMALL_FLOATS = {name: getattr(ml_dtypes, f"float{name[1]}_{name[2:].lower()}") for name in FORMATS}


def test_every_small_float_and_every_tie_between_two():
    every = np.concatenate(
        [
            np.arange(2 ** ml_dtypes.finfo(x).bits, dtype=np.uint8).view(x).astype(np.float32)
            for x in SMALL_FLOATS.values()
        ]
    )
    ordered = np.unique(every[np.isfinite(every)])
    # A finer type's numbers are a coarser one's ties. The factors give the rest, and near misses.
    x = np.concatenate(
        [every, *(ordered * np.float32(f) for f in (1 + 2**-20, 1 - 2**-20, 33 / 32))]
    )
    x = x[~((abs(x) > 0) & (abs(x) < 2**-126))]
    wide = f"tensor<{x.size}xf32>"
    steps = [
        f"%{name} = stablehlo.convert %x : ({wide}) -> tensor<{x.size}x{name}>\n"
        f"%y{name} = stablehlo.convert %{name} : (tensor<{x.size}x{name}>) -> {wide}\n"
        for name in SMALL_FLOATS
    ]
    names, types = ", ".join(f"%y{x}" for x in SMALL_FLOATS), ", ".join([wide] * len(steps))
    text = (
        f"func.func @main(%x: {wide}) -> ({types}) {{ {''.join(steps)} return {names} : {types} }}"
    )
    for (name, dtype), actual in zip(SMALL_FLOATS.items(), lowering.compile(text)(x), strict=True):
        expected = x.astype(dtype).astype(np.float32)
        np.testing.assert_array_equal(actual, expected, name)
        assert (np.signbit(actual.numpy()) == np.signbit(expected))[
            (expected == 0) & (x == x)
        ].all(), name


def test_narrow_elements():
    def function(x, n):
        small, nibbles = x.astype(jnp.float8_e4m3fn), n.astype(jnp.int4)
        results = {
            "floats": (small * small[::-1] + small, small.max(0), (x * 9).astype(jnp.int4)),
            "product": jnp.matmul(small, small.T, preferred_element_type=np.float32),
            "integers": (nibbles * nibbles, lax.shift_right_logical(nibbles, nibbles[::-1] & 3)),
            "bytes": lax.bitcast_convert_type(nibbles, np.uint8),
            "words": lax.bitcast_convert_type(n.astype(np.uint16), np.int32),
            "precision": lax.reduce_precision(x * 200, 4, 2),
        }
        return jax.tree.map(lambda y: y.astype(np.float32), results)

    assert_matches(
        function, rand(8, 5), np.arange(-8, 8, dtype=np.int32).reshape(8, 2), tolerance=0
    )


def test_tuples_tokens_and_what_jax_never_writes():
    S, T, F, N = "tensor<f32>", "tensor<3xf32>", "tensor<3x1xf32>", "tensor<3x1xi32>"
    pair, one = f"tuple<{T}, tuple<{N}>>", "tensor<1xf32>"
    norm = "{epsilon = 0.5 : f32, feature_index = 1}"
    text = f"""func.func @main(%pair: {pair}, %token: !stablehlo.token)
        -> (tuple<{T}, {T}>, !stablehlo.token, {T}, {F}, {F}) {{
      %x = stablehlo.get_tuple_element %pair[0] : ({pair}) -> {T}
      %inner = stablehlo.get_tuple_element %pair[1] : ({pair}) -> tuple<{N}>
      %i = stablehlo.get_tuple_element %inner[0] : (tuple<{N}>) -> {N}
      %y, %z = "stablehlo.scatter"(%x, %x, %i, %x, %x) <{{
        scatter_dimension_numbers = #stablehlo.scatter<inserted_window_dims = [0],
          scatter_dims_to_operand_dims = [0], index_vector_dim = 1>}}> ({{
      ^bb0(%a: {S}, %b: {S}, %c: {S}, %d: {S}):
        %e = stablehlo.add %b, %d : {S}
        stablehlo.return %e, %a : {S}, {S}
      }}) : ({T}, {T}, {N}, {T}, {T}) -> ({T}, {T})
      %both = stablehlo.tuple %y, %z : tuple<{T}, {T}>
      %after = stablehlo.after_all %token : !stablehlo.token
      %mapped = "stablehlo.map"(%x, %y) <{{dimensions = array<i64: 0>}}> ({{
      ^bb0(%a: {S}, %b: {S}):
        %c = stablehlo.subtract %a, %b : {S}
        stablehlo.return %c : {S}
      }}) : ({T}, {T}) -> {T}
      %rows = stablehlo.reshape %x : ({T}) -> {F}
      %two = stablehlo.constant dense<2.0> : {one}
      %normal, %mean, %variance = "stablehlo.batch_norm_training"(%rows, %two, %two) {norm}
        : ({F}, {one}, {one}) -> ({F}, {one}, {one})
      %gradients:3 = "stablehlo.batch_norm_grad"(%rows, %two, %mean, %variance, %rows) {norm}
        : ({F}, {one}, {one}, {one}, {F}) -> ({F}, {one}, {one})
      return %both, %after, %mapped, %normal, %gradients#0
        : tuple<{T}, {T}>, !stablehlo.token, {T}, {F}, {F} }}"""
    x, places = torch.tensor([1.0, 2.0, 4.0]), torch.tensor([[1], [1], [3]], dtype=torch.int32)
    both, token, mapped, normal, gradient = lowering.compile(text)((x, (places,)), ())
    assert ([one.tolist() for one in both], token) == ([[1, 4, 4], [1, 3, 4]], ())
    assert mapped.tolist() == [0, -2, 0]
    rows, two = x[:, None].requires_grad_(), torch.tensor([2.0])
    expected = torch.nn.functional.batch_norm(rows, None, None, two, two, training=True, eps=0.5)
    assert_close((normal, gradient), (expected, *torch.autograd.grad(expected, rows, rows)))


def test_quantized_types():
    x_type = "tensor<2x3x!quant.uniform<i8:f32, 0.5:-28>>"
    w_type = "tensor<3x2x!quant.uniform<i8:f32:1, {0.25, 2.0}>>"
    y_type = "tensor<2x2x!quant.uniform<i8<-20:20>:f32, 1.5:-3>>"
    floats, dims = "tensor<2x3xf32>", "contracting_dims = [1] x [0]"
    text = f"""func.func @main(%x: {floats}) -> ({x_type}, {y_type}, tensor<2x2xf32>) {{
      %q = stablehlo.uniform_quantize %x : ({floats}) -> {x_type}
      %w = stablehlo.constant() {{value = dense<[[-8, 1], [7, 2], [3, -4]]> : tensor<3x2xi8>}}
        : () -> {w_type}
      %twice = stablehlo.add %q, %q : {x_type}
      %y = stablehlo.dot_general %q, %w, {dims} : ({x_type}, {w_type}) -> {y_type}
      %hybrid = stablehlo.dot_general %x, %w, {dims} : ({floats}, {w_type}) -> tensor<2x2xf32>
      return %twice, %y, %hybrid : {x_type}, {y_type}, tensor<2x2xf32> }}"""
    x = torch.tensor([[0.25, 0.75, -1.3], [-60.0, 3.0, 50.0]])
    steps = (x * 2).round().clamp(-100, 155)
    weight = torch.tensor([[-8, 1], [7, 2], [3, -4]]) * torch.tensor([0.25, 2])
    twice = (steps * 2 - 28).clamp(-128, 127).to(torch.int8)
    product = (steps / 2 @ weight / 1.5 - 3).round().clamp(-20, 20).to(torch.int8)
    assert_close(lowering.compile(text)(x), (twice, product, x @ weight))
