"""The target `xla`: XLA's CPU client, as it comes in jaxlib."""

import functools
import os

import numpy as np
import torch

from lowering import Backend, Program, UnsupportedError
from lowering.backends.interface import Runner
from lowering.calling.torch_tensors import from_numpy
from lowering.integrations.compilers.arrays import PORTABLE_VERSION, to_numpy

try:
    import jax
    import jax.extend
    from jaxlib import xla_client
except ImportError as error:
    raise ImportError(f"{error}; run `pip install 'torch-lowering[xla]'`") from error


@functools.cache
def _first_user() -> int:
    return os.getpid()


def _refuse_in_forked_child() -> None:
    if _first_user() != os.getpid():
        raise UnsupportedError(
            "the target 'xla' cannot be used after fork, since XLA's threads stay in the parent; "
            "start the process with multiprocessing's 'spawn' method"
        )


class Xla(Backend):
    def compile(self, program: Program) -> Runner:
        _refuse_in_forked_child()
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
            _refuse_in_forked_child()
            results = loaded.execute([*weights, *map(upload, inputs)])
            return [from_numpy(np.array(result)) for result in results]

        return run
