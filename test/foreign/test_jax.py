"""JAX programs, as text and as portable artifacts, against JAX's own results."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch
from jax import lax
from torch.testing import assert_close

import lowering

pytestmark = pytest.mark.usefixtures("guarded")

_generator = np.random.default_rng(0)


def rand(*shape, dtype=np.float32):
    return _generator.standard_normal(shape).astype(dtype)


def ints(low, high, *shape, dtype=np.int32):
    return _generator.integers(low, high, shape).astype(dtype)


@functools.partial(lax.composite, name="acme.scaled_tanh", version=3)
def scaled_tanh(x, *, scale):
    return jnp.tanh(x) * scale


@functools.partial(lax.composite, name="aten.layer_norm.default", version=1)
def lookalike(x, weight, *, eps, normalized_shape):
    return x * weight


W1, W2, FILTER = rand(24, 40), rand(40, 8), rand(3, 3, 4, 8)
SPECIAL = np.array([np.nan, -np.inf, np.inf, -0.0, 0.0, 1.5, -2.5, 1.5, 0.5], np.float32)


def mlp(x):
    return jax.nn.softmax(jax.nn.gelu(x @ W1) @ W2)


def convnet(x):
    x = lax.conv_general_dilated(x, FILTER, (1, 1), "SAME", None, None, ("NHWC", "HWIO", "NHWC"))
    return lax.reduce_window(jax.nn.relu(x), -jnp.inf, lax.max, (1, 2, 2, 1), (1, 2, 2, 1), "VALID")


def collatz(n):
    def step(carry):
        n, count = carry
        return jnp.where(n % 2, 3 * n + 1, n // 2), count + 1

    return lax.while_loop(lambda carry: carry[0] != 1, step, (n, 0))[1]


def recurrence(xs):
    return lax.scan(lambda h, x: (y := jnp.tanh(h @ W1[:, :24] / 9 + x), y), xs[0], xs)


def add_pairs(a, b):
    return a[0] + b[0], a[1] + b[1]


def switch(i, x):
    return lax.switch(i, [jnp.sin, lambda x: scaled_tanh(x, scale=2.0), jnp.negative], x)


CASES = {
    "mlp": (mlp, rand(5, 24)),
    "reduce_no_dimension": (
        lambda x: (x.sum(()), x[0].max(), jax.vmap(jnp.mean)(x), jnp.unique(x.round(), size=4)),
        rand(6),
    ),
    "signs_of_zeros": (
        lambda x: (
            [1 / f(x[:, None], x) for f in (jnp.maximum, jnp.minimum)] + [lax.max(x[3], x[4])]
        ),
        SPECIAL,
    ),
    "window_larger_than_input": (
        lambda x: (lax.reduce_window(x, 0.0, lax.add, (5,), (1,), "VALID"), x + 1),
        rand(3),
    ),
    "gradient": (jax.grad(lambda x: mlp(x)[:, 0].sum()), rand(5, 24)),
    "convnet": (convnet, rand(2, 10, 12, 4)),
    "transposed_convolution": (
        lambda x: lax.conv_transpose(x, FILTER, (2, 2), "SAME"),
        rand(1, 5, 6, 4),
    ),
    "attention": (
        functools.partial(jax.nn.dot_product_attention, is_causal=True),
        *(rand(2, 7, 3, 8) for _ in range(3)),
    ),
    "composite": (lambda x: scaled_tanh(x, scale=2.5) + 1, rand(3, 5)),
    "lookalike": (
        functools.partial(lookalike, eps=1e-5, normalized_shape=np.array([5])),
        rand(3, 5),
        rand(5),
    ),
    "sort": (lambda x: (jnp.sort(x, 0), jnp.argsort(x, descending=True)), rand(6, 37)),
    "sort_special": (lambda x: (jnp.sort(x), jnp.argsort(x)), SPECIAL),
    "sort_by_two_keys": (
        lambda a, b, c: lax.sort((a, b, c), num_keys=2),
        *(ints(0, 3, 40), ints(0, 3, 40, dtype=np.uint8), rand(40)),
    ),
    "top_k": (lambda x: lax.top_k(x, 3), rand(4, 19)),
    "argmax": (lambda x, y: (x.argmax(0), x.argmin(), y.argmax()), rand(9, 21), SPECIAL),
    "scatter": (
        lambda x, i, y: (x.at[i].add(y), x.at[i].max(y), x.at[i[:1], 2].set(7.0)),
        *(rand(6, 5), np.array([1, 9, 1, -2, -40], np.int32), rand(5, 5)),
    ),
    "batched_scatter": (
        jax.vmap(lambda x, i: x.at[i].add(1.0)),
        *(rand(3, 8), ints(0, 10, 3, 4)),
    ),
    "gather": (
        lambda x, i: (x[i], x.at[i].get(mode="fill"), jnp.take_along_axis(x, i[:, None], 1)),
        *(rand(4, 5), np.array([3, 99, -1, -99], np.int32)),
    ),
    "dynamic_slice": (
        lambda x, i: lax.dynamic_update_slice(x, lax.dynamic_slice(x, (i, 1), (2, 3)), (0, i)),
        *(rand(5, 6), np.int32(9)),
    ),
    "while": (collatz, np.int32(27)),
    "batched_while": (jax.vmap(collatz), ints(1, 30, 5)),
    "scan": (recurrence, rand(6, 24)),
    "switch": (lambda i, x: [switch(j, x) for j in i], np.arange(-1, 4, dtype=np.int32), rand(4)),
    "cumulative": (lambda x: (x.cumsum(1), lax.cummax(x, 0), x.cumprod(0)), rand(4, 33)),
    "windows": (
        lambda x: [
            lax.reduce_window(x, -jnp.inf, jnp.logaddexp, (2, 3), (1, 2), "SAME"),
            lax.reduce_window((x, -x), (0.0, 0.0), add_pairs, (2, 2), (1, 1), "VALID"),
            lax.reduce_window(x, 0.0, lax.add, (2, 2), (1, 1), "VALID", (2, 1)),
        ],
        rand(4, 7),
    ),
    "bytes": (lambda x: lax.bitcast_convert_type(x, np.uint8), rand(3)),
    "random": (
        lambda seed: jax.random.normal(jax.random.key(seed), (3, 11)),
        np.uint32(5),
    ),
    "special_functions": (
        lambda x: (lax.erf(x), lax.lgamma(x), jnp.arcsinh(x), jnp.cbrt(x), jnp.arctan2(x, x + 1)),
        rand(37),
    ),
    "rounding": (
        lambda x: (jnp.round(x), lax.round(x), jnp.sign(x), jnp.clip(x, -1, 1), x % 2),
        SPECIAL,
    ),
    "reduce_precision": (lambda x: lax.reduce_precision(x, 5, 3), rand(20) * 1e4),
    "float_to_integer": (
        lambda x: [(x * 3e9).astype(t) for t in (np.int32, np.uint8, np.uint32, bool)],
        SPECIAL,
    ),
    "integers": (
        lambda a, b: (a // b, a % b, a << b, a >> b, lax.clz(a), lax.population_count(a), a**3),
        *(ints(-(2**31), 2**31, 50), ints(-2, 40, 50)),
    ),
    "unsigned": (
        lambda a, b: (a // b, a >> b, a.max(), a > b, a.astype(np.float32), a.cumsum()),
        *(ints(0, 2**32, 50, dtype=np.uint32), ints(0, 40, 50, dtype=np.uint32)),
    ),
    "bitcast": (lambda x: lax.bitcast_convert_type(x, np.int32) & 0xFFFF, rand(7)),
    "mixed_product": (
        lambda a, b: jnp.matmul(a, b, preferred_element_type=np.int32),
        *(ints(-128, 128, 5, 70, dtype=np.int8), ints(-128, 128, 70, 3, dtype=np.int8)),
    ),
    "bfloat16_weights": (
        lambda x: jnp.matmul(
            x.astype(jnp.bfloat16), W1.astype(jnp.bfloat16), preferred_element_type=np.float32
        ),
        ints(-9, 9, 5, 24).astype(np.float32),
    ),
    "resize": (lambda x: jax.image.resize(x, (9, 14), "bilinear"), rand(4, 6)),
    "movement": (
        lambda x: (jnp.pad(x, 2, "reflect"), jnp.tril(x), x[::-1, 1::2].T, jnp.roll(x, 2, 1)),
        rand(4, 6),
    ),
    "barrier": (lambda x, y: lax.optimization_barrier((x + 1, y)), rand(3), rand(2)),
    "empty": (
        lambda x: (x.sum(0), x.sum(1), x + 1, x.T @ x, jnp.sort(x), jnp.pad(x, 1)),
        rand(0, 3),
    ),
    "no_inputs": (lambda: (jnp.arange(5), W1),),
}


def tensors(arrays):
    return [torch.from_numpy(np.array(x)) for x in jax.tree.leaves(arrays)]


def assert_matches(fast, function, args):
    expected = tensors(function(*args))
    actual = jax.tree.leaves(fast(*tensors(args)))
    assert_close(actual, expected, rtol=1e-4, atol=1e-5, equal_nan=True)


@pytest.mark.outside
@pytest.mark.one_in(4)
@pytest.mark.parametrize("name", CASES)
def test_a_portable_artifact(name):
    function, *args = CASES[name]
    exported = jax.export.export(jitted := jax.jit(function))(*args)
    assert_matches(lowering.compile(exported.mlir_module_serialized), jitted, args)


@pytest.mark.parametrize("name", ["composite", "top_k", "special_functions", "scan"])
def test_text(name):
    function, *args = CASES[name]
    assert_matches(lowering.compile(jax.jit(function).lower(*args).as_text()), function, args)


def test_shardings_in_text_are_ignored():
    mesh = jax.sharding.Mesh(np.array(jax.devices()[:1]), ("rows",))
    rows, x = jax.sharding.NamedSharding(mesh, jax.P("rows")), rand(4, 2)
    function = jax.jit(lambda x: lax.with_sharding_constraint(x + 1, rows) * 2, in_shardings=rows)
    assert_matches(lowering.compile(function.lower(x).as_text(debug_info=True)), function, [x])
    with pytest.raises(lowering.FormatError, match="jax_use_shardy_partitioner"):
        lowering.compile(jax.export.export(function)(x).mlir_module_serialized)


def test_constants_become_weights_that_are_packed_once():
    fast = lowering.compile(jax.jit(mlp).lower(rand(5, 24)).as_text())
    assert not [kernel.name for kernel in fast.kernels if "pack" in kernel.name]
    fast.update_weights({"constant_0": torch.ones(24, 40), "constant_1": torch.zeros(40, 8)})
    assert_close(fast(torch.randn(5, 24)), torch.full((5, 8), 1 / 8))


def test_an_example_fixes_symbolic_sizes():
    def function(x, y):
        return jnp.tanh(x).reshape(-1) / x.shape[0], x + y

    spec = jax.ShapeDtypeStruct(jax.export.symbolic_shape("b, 4"), np.float32)
    artifact = jax.export.export(jax.jit(function))(spec, spec).mlir_module_serialized
    args = rand(3, 4), rand(3, 4)
    assert_matches(lowering.compile(artifact, tensors(args)), function, args)
    with pytest.raises(lowering.UnsupportedError, match=r"shape\[0\] \(= 5\).*'b' \(= 3\)"):
        lowering.compile(artifact, (torch.ones(3, 4), torch.ones(5, 4)))


@pytest.mark.parametrize(
    ("function", "words"),
    [
        (lambda x: jnp.linalg.cholesky(x[0, :, :, 0]), r"custom_call @lapack_spotrf"),
        (lambda x: x + lax.rng_uniform(0.0, 1.0, ()), "rng draws from a hidden state"),
        (lambda x: [jax.ffi.ffi_call("log", x, has_side_effect=True)(x), x][1], "custom_call @log"),
    ],
)
def test_an_unsupported_op_is_refused_by_name_and_line(function, words):
    text = jax.jit(function).lower(rand(1, 4, 4, 4)).as_text(debug_info=True)
    with pytest.raises(lowering.UnsupportedError, match=rf"test_jax\.py:\d+: .*{words}"):
        lowering.compile(text)
