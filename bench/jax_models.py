"""JAX models and their gradients, as StableHLO, beside XLA: `python -m bench.jax_models`."""

import argparse
import functools
import sys
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import torch
from jax import lax

import lowering
from bench.measure import relative_error, time_both

# Looser than for inference: a tie in a pool or a ReLU may fall either way, and turn a gradient.
TOLERANCE = 1e-3

_generator = np.random.default_rng(0)


def _random(*shape: int) -> np.ndarray:
    return _generator.standard_normal(shape, np.float32)


def _weight(*shape: int) -> np.ndarray:
    return _random(*shape) / np.float32(np.prod(shape[:-1]) ** 0.5)


def transformer(layers: Any, x: jax.Array) -> jax.Array:
    for project, merge, widen, narrow in layers:
        heads = (jax.nn.standardize(x) @ project).reshape(*x.shape[:2], 3, 4, -1)
        attended = jax.nn.dot_product_attention(*jnp.unstack(heads, axis=2), is_causal=True)
        x += attended.reshape(x.shape) @ merge
        x += jax.nn.gelu(jax.nn.standardize(x) @ widen) @ narrow
    return x


def convnet(weights: Any, x: jax.Array) -> jax.Array:
    *filters, classes = weights
    for one in filters:
        x = lax.conv_general_dilated(x, one, (1, 1), "SAME", None, None, ("NHWC", "HWIO", "NHWC"))
        x = lax.reduce_window(jax.nn.relu(x), -jnp.inf, lax.max, *[(1, 2, 2, 1)] * 2, "VALID")
    return x.mean((1, 2)) @ classes


def _models() -> dict[str, tuple[Callable[..., jax.Array], Any, np.ndarray]]:
    shapes = (256, 768), (256, 256), (256, 1024), (1024, 256)
    layers = [[_weight(*shape) for shape in shapes] for _ in range(4)]
    filters = [_weight(3, 3, *pair) for pair in ((3, 32), (32, 64), (64, 128))]
    return {
        "transformer": (transformer, layers, _random(4, 128, 256)),
        "convnet": (convnet, [*filters, _weight(128, 10)], _random(16, 64, 64, 3)),
    }


def _gradient(model: Callable[..., jax.Array]) -> Callable[..., Any]:
    return jax.grad(lambda weights, x: jnp.square(model(weights, x)).mean())


def _run(jitted: Any, *arguments: Any) -> Any:
    return jax.block_until_ready(jitted(*arguments))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("names", nargs="*", help="transformer or convnet (default: both)")
    options, models, is_wrong = parser.parse_args(), _models(), False
    if unknown := set(options.names) - models.keys():
        parser.error(f"no model is named {', '.join(unknown)}")
    print("| Model | Pass | XLA, ms | Ours, ms | Ours over XLA's | Error |\n" + "|---" * 6 + "|")
    for name in options.names or models:
        model, *arguments = models[name]
        tensors = [torch.from_numpy(x) for x in jax.tree.leaves(arguments)]
        for step, function in (("forward", model), ("gradient", _gradient(model))):
            jitted = jax.jit(function)
            xla = functools.partial(_run, jitted, *jax.device_put(arguments))
            fast = lowering.compile(jitted.lower(*arguments).as_text())
            ours = functools.partial(fast, *tensors)
            pairs = zip(jax.tree.leaves(ours()), jax.tree.leaves(xla()), strict=True)
            error = max(relative_error(a, torch.from_numpy(np.array(b))) for a, b in pairs)
            timing = time_both(xla, ours, options.rounds)
            cells = [f"{timing.eager_ms:.1f}", f"{timing.compiled_ms:.1f}", timing.spread]
            print(f"| {name} | {step} | {' | '.join(cells)} | {error:.0e} |", flush=True)
            is_wrong |= error > TOLERANCE
    return int(is_wrong)


if __name__ == "__main__":
    sys.exit(main())
