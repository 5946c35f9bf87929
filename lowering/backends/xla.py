"""The target `xla`: XLA's CPU client, as it comes in jaxlib."""

import numpy as np
import torch

from lowering import Backend, Claim, Program
from lowering.backends.arrays import PORTABLE_VERSION, from_numpy, to_numpy
from lowering.backends.interface import Runner

try:
    import jax
    import jax.extend
    from jaxlib import xla_client
except ImportError as error:
    raise ImportError(f"{error}; run `pip install 'torch-lowering[xla]'`") from error


class Xla(Backend):
    # XLA reads this one composite. It has no use for the others' names.
    claims = (Claim("xla.scaled_dot", versions=None),)

    def compile(self, program: Program) -> Runner:
        client = jax.extend.backend.get_backend("cpu")
        device = client.devices()[0]
        loaded = client.compile_and_load(
            program.portable(PORTABLE_VERSION),
            xla_client.DeviceList((device,)),
            xla_client.CompileOptions(),
        )

        def upload(tensor: torch.Tensor) -> jax.Array:
            with jax.enable_x64():
                return jax.device_put(to_numpy(tensor), device)

        weights = [upload(x) for x in program.weights.values()]

        def run(*inputs: torch.Tensor) -> list[torch.Tensor]:
            results = loaded.execute([*weights, *map(upload, inputs)])
            return [from_numpy(np.array(result)) for result in results]

        return run
